//! The command line.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use pgkeel_api::BackupType;
use pgkeel_election::Durability;
use pgkeel_telemetry::log::Log;
use tracing::Level;

/// PostgreSQL on Kubernetes: failover in seconds, with no lost commit.
#[derive(Parser)]
#[command(name = "pgkeel", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How much to log: error, warn, info or debug
    #[arg(long, global = true, env = "PGKEEL_LOG", value_name = "LEVEL", hide_short_help = true)]
    log: Option<Level>,
    /// [default: json for a server, but text on a terminal and under `dev up`]
    #[arg(
        long,
        global = true,
        env = "PGKEEL_LOG_FORMAT",
        value_name = "FORMAT",
        hide_short_help = true
    )]
    log_format: Option<Output>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a cluster on this machine, with no Kubernetes
    #[command(subcommand)]
    Dev(DevCommand),
    /// Show a cluster's instances, and what it waits for
    Status(Status),
    /// Open psql as the superuser, on the primary or a standby
    Psql(crate::psql::Options),
    /// Show the logs of a cluster's instances as one
    Logs(crate::logs::Options),
    /// Try our pods in a namespace, and check neighbours, permissions, storage and certificates
    Doctor(crate::doctor::Options),
    /// Print the scrape settings, alerts and dashboard for Prometheus and Grafana
    Monitoring(crate::monitoring::Options),
    /// Move the primary to a standby, losing nothing
    Switchover(Switchover),
    /// Promote an instance without proof that it has every commit
    Failover(Failover),
    /// Replace a cluster's pods one by one, with a switchover, applying whatever waits
    Restart(Restart),
    /// Take a backup now
    Backup(Backup),
    /// List a cluster's backups, and the moments that can be restored
    Backups(Backups),
    /// Make a new cluster from a cluster's backups
    Restore(Restore),
    /// End a physical import: stop following its source, and take writes
    Promote(crate::promote::Promote),
    /// Print the manifests that install the operator, for `kubectl apply --server-side -f -`
    Install(Install),
    /// Print what removes the operator and keeps every cluster, for `kubectl delete -f -`
    Uninstall,
    /// Write the Helm chart, which installs the same
    Chart(crate::install::Chart),
    /// Print a shell's completion script
    Completions(crate::completions::Completions),
    /// Turn another operator's cluster into a PostgresCluster, and list what was not carried over
    Convert(crate::convert::Convert),
    /// Print the pods and workloads in some files as the webhook would change them
    Inject(Inject),
    /// Run the operator
    #[command(hide = true)]
    Operator(Install),
    /// Connect a pod to its database; an access's sidecar
    #[command(hide = true)]
    Proxy(Proxy),
    /// Connect clients that have no sidecar
    #[command(hide = true)]
    Gateway(Gateway),
    /// Wait until something in this pod listens; a sidecar's probe
    #[command(hide = true)]
    Await(Await),
    /// End a Job's sidecars when its work is done
    #[command(hide = true)]
    Steward(InPod),
    /// Supervise one Postgres; the first process of an instance's container
    #[command(hide = true)]
    Agent(Agent),
    /// Copy this program into a pod; an instance's init container
    #[command(hide = true)]
    CopyAgent { into: PathBuf },
    /// Back up, restore or verify; the entrypoint of a Job
    #[command(hide = true)]
    Job,
    /// Serve a volume repository
    #[command(hide = true)]
    Repository {
        #[arg(long)]
        bundle: PathBuf,
        #[arg(long)]
        scratch: PathBuf,
    },
    /// Postgres's archive_command
    #[command(hide = true, name = pgkeel_agent::ARCHIVE_COMMAND)]
    AwaitArchived { run: PathBuf, file: String },
    /// Postgres's restore_command
    #[command(hide = true)]
    FetchWal { config: PathBuf, newest: String, name: String, into: String },
    /// What pgBackRest takes for ssh
    #[command(skip)]
    Tunnel { bundle: PathBuf, arguments: Vec<String> },
}

#[derive(Subcommand)]
pub enum DevCommand {
    /// Run a cluster and a proxy in the foreground, on loopback. The data is kept
    Up(DevUp),
    #[command(hide = true)]
    Proxy(DevProxy),
}

#[derive(Args)]
pub struct DevUp {
    /// Where the data and the logs go
    #[arg(long, default_value = "pgkeel-dev")]
    pub dir: PathBuf,
    /// How many instances, 1 to 9 [default: as last time, or 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=9))]
    pub instances: Option<u8>,
    /// The proxy's port; 0 takes any free one
    #[arg(long, default_value_t = 5432)]
    pub port: u16,
    /// The folder of Postgres's programs [default: as last time, or the first found]
    #[arg(long, value_name = "DIR")]
    pub pg_bin: Option<PathBuf>,
    /// Required, Preferred or Async [default: as last time, or Required from 3 instances]
    #[arg(long, value_name = "D", value_parser = parse_durability)]
    pub durability: Option<Durability>,
    /// How long the primary may be silent before it is replaced
    #[arg(long, default_value = "3s", value_name = "TIME", value_parser = parse_detect_after)]
    pub detect_after: Duration,
    /// A Postgres setting; may be repeated
    #[arg(short = 'c', long = "parameter", value_name = "NAME=VALUE", value_parser = parse_parameter)]
    pub parameters: Vec<(String, String)>,
}

#[derive(Args)]
pub struct DevProxy {
    #[arg(long)]
    pub dir: PathBuf,
    #[arg(long)]
    pub port: u16,
    #[arg(long)]
    pub metrics_port: Option<u16>,
    #[arg(long)]
    pub user: Option<String>,
}

/// Which cluster a command is about.
#[derive(Args)]
pub struct Target {
    /// The PostgresCluster's name
    #[arg(required_unless_present = "dir")]
    pub cluster: Option<String>,
    /// Its namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long)]
    pub context: Option<String>,
    /// A `dev up` cluster's folder, in place of a name
    #[arg(long, conflicts_with_all = ["namespace", "context"])]
    pub dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub target: Target,
    /// Go on: redraw a terminal, and give a pipe each change
    #[arg(short, long)]
    pub watch: bool,
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct Switchover {
    #[command(flatten)]
    pub target: Target,
    /// The standby that is to take over [default: the first that streams]
    #[arg(long, value_name = "INSTANCE")]
    pub to: Option<String>,
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct Failover {
    #[command(flatten)]
    pub target: Target,
    /// The instance to promote
    #[arg(long, value_name = "INSTANCE")]
    pub to: String,
    /// Accept that acknowledged commits may be lost. For a safe move, use `switchover`
    #[arg(long, required = true)]
    pub force: bool,
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct Restart {
    #[command(flatten)]
    pub target: Target,
    /// Return at once, and not when the last pod is back
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    pub target: Target,
    /// Full, Differential or Incremental
    #[arg(long = "type", value_name = "TYPE", default_value = "Full", value_parser = parse_backup_type)]
    pub kind: BackupType,
    /// [default: the cluster's first]
    #[arg(long, value_name = "NAME")]
    pub repository: Option<String>,
    /// The PostgresBackup's name [default: the cluster's, and five letters]
    #[arg(long)]
    pub name: Option<String>,
    /// Return at once, and not when the backup has ended
    #[arg(long)]
    pub no_wait: bool,
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct Backups {
    #[command(flatten)]
    pub target: Target,
    #[arg(short, long, default_value = "text")]
    pub output: Output,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    pub target: Target,
    /// The new cluster's name. It gets the same spec, with repositories of its own
    #[arg(long = "as", value_name = "NEW")]
    pub new: String,
    /// The moment to restore, with its zone, such as "2026-01-02 03:04:05+01:00" [default: the latest]
    #[arg(long, group = "until", value_parser = pgkeel_api::parse_time)]
    pub time: Option<jiff::Timestamp>,
    /// The WAL position to restore
    #[arg(long, group = "until")]
    pub lsn: Option<pgkeel_election::Lsn>,
    /// The backup to restore as it ended, by its label or name
    #[arg(long, group = "until")]
    pub backup: Option<String>,
    /// [default: the cluster's first]
    #[arg(long, value_name = "NAME")]
    pub repository: Option<String>,
    /// Print the new cluster's manifest, and make nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return at once, and not when the new cluster is ready
    #[arg(long)]
    pub no_wait: bool,
}

#[derive(Args)]
pub struct Install {
    /// The operator's image, which holds this program as /pgkeel
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub image: String,
    /// Also serve AuthProxyWorkload, in place of Google's Cloud SQL Proxy Operator
    #[arg(long)]
    pub cloud_sql: bool,
}

impl From<Install> for pgkeel_operator::Install {
    fn from(Install { image, cloud_sql }: Install) -> Self {
        Self { image, serves_cloud_sql: cloud_sql }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub struct Inject {
    /// YAML or JSON with the pods, workloads, PostgresAccesses and AuthProxyWorkloads; - for
    /// standard input. Each may have 16 MiB and 64 levels of nesting
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    pub files: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default")]
    pub namespace: String,
    /// The operator's image, which the proxy runs from
    #[arg(long, default_value = concat!("pgkeel:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// As on a Kubernetes that lacks native sidecars
    #[arg(long)]
    pub no_native_sidecars: bool,
    #[arg(short, long, default_value = "yaml")]
    pub output: Format,
}

/// A container that the webhook has added.
#[derive(Args)]
pub struct InPod {
    #[arg(long)]
    pub name: String,
}

#[derive(Args)]
pub struct Proxy {
    #[command(flatten)]
    pub pod: InPod,
    #[arg(long, value_name = "FILE")]
    pub pass: PathBuf,
    #[arg(long)]
    pub port: u16,
    #[arg(long, value_parser = parse_time)]
    pub shutdown_delay: Duration,
    #[arg(long)]
    pub metrics_port: Option<u16>,
}

#[derive(Args)]
pub struct Gateway {
    #[arg(long, value_name = "FILE")]
    pub pass: PathBuf,
    /// [default: every one]
    #[arg(long)]
    pub address: Option<std::net::IpAddr>,
    #[arg(long)]
    pub port: u16,
    #[arg(long = "peer", value_name = "HOST:PORT")]
    pub peers: Vec<String>,
    #[arg(long)]
    pub metrics_port: Option<u16>,
}

#[derive(Args)]
pub struct Await {
    #[arg(long)]
    pub port: u16,
    #[arg(long)]
    pub path: Option<String>,
}

#[derive(Args)]
pub struct Agent {
    #[arg(long)]
    pub name: String,
    #[arg(long, value_name = "FILE")]
    pub bundle: PathBuf,
    #[arg(long, value_name = "DIR")]
    pub volume: PathBuf,
    #[arg(long, value_name = "DIR")]
    pub wal_volume: Option<PathBuf>,
    #[arg(long, value_name = "BYTES", env = "PGKEEL_MEMORY")]
    pub memory: Option<u64>,
    #[arg(long, value_name = "BYTES", env = "PGKEEL_MEMORY_LIMIT")]
    pub memory_limit: Option<u64>,
    #[arg(long, value_name = "DIR")]
    pub run: PathBuf,
    #[arg(long, value_name = "DIR")]
    pub pg_bin: Option<PathBuf>,
    /// Keep the record in this folder
    #[arg(long, value_name = "DIR", required_unless_present = "cluster")]
    pub record: Option<PathBuf>,
    /// Keep the record in this cluster's Lease, in the pod's namespace
    #[arg(long, conflicts_with = "record")]
    pub cluster: Option<String>,
    /// [default: 9187 in a pod]
    #[arg(long, env = "PGKEEL_METRICS_PORT")]
    pub metrics_port: Option<u16>,
    /// Become this user, given as UID:GID
    #[arg(long)]
    pub user: Option<String>,
}

impl Cli {
    /// pgBackRest runs this program with the arguments that it would give to ssh.
    pub fn read() -> Self {
        let arguments: Vec<_> =
            std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
        match std::env::var_os(pgkeel_backup::tunnel::BUNDLE_VARIABLE) {
            Some(bundle) if arguments.first().is_some_and(|it| it == "-o") => Self {
                command: Command::Tunnel { bundle: bundle.into(), arguments },
                log: None,
                log_format: None,
            },
            _ => Self::parse(),
        }
    }

    /// Servers log what they do. For the other commands, a library's log would only be noise.
    pub fn log(&self) -> Log {
        let (role, is_under_dev_up) = match &self.command {
            Command::Agent(agent) => (Some("agent"), agent.record.is_some()),
            Command::Dev(DevCommand::Proxy(_)) => (Some("proxy"), true),
            Command::Operator(_) => (Some("operator"), false),
            Command::Proxy(_) => (Some("proxy"), false),
            Command::Gateway(_) => (Some("gateway"), false),
            Command::Steward(_) => (Some("steward"), false),
            Command::Job | Command::FetchWal { .. } => (Some("job"), false),
            Command::Repository { .. } => (Some("repository"), false),
            _ => (None, false),
        };
        let is_for_people = is_under_dev_up || std::io::stderr().is_terminal();
        Log {
            role: role.unwrap_or("pgkeel"),
            level: self.log.or(role.map(|_| Level::INFO)).into(),
            is_json: role.is_some()
                && self.log_format.map_or(!is_for_people, |it| it == Output::Json),
        }
    }
}

fn parse_durability(text: &str) -> Result<Durability, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "required" => Ok(Durability::Required),
        "preferred" => Ok(Durability::Preferred),
        "async" => Ok(Durability::Async),
        _ => Err("choose Required, Preferred or Async"),
    }
}

fn parse_backup_type(text: &str) -> Result<BackupType, &'static str> {
    let is_it = |kind: &BackupType| {
        [format!("{kind:?}").as_str(), kind.short()].iter().any(|it| it.eq_ignore_ascii_case(text))
    };
    [BackupType::Full, BackupType::Differential, BackupType::Incremental]
        .into_iter()
        .find(is_it)
        .ok_or("choose Full, Differential or Incremental")
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    pgkeel_api::parse_duration(text).ok_or("give a time such as 20s")
}

fn parse_detect_after(text: &str) -> Result<Duration, &'static str> {
    let parsed = pgkeel_api::parse_duration(text);
    parsed
        .filter(|it| pgkeel_bundle::DETECT_AFTER.contains(it))
        .ok_or("give a time from 500ms to 10m, such as 3s")
}

fn parse_parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    pgkeel_bundle::parameters::refusal(name).map_or(Ok((name.to_owned(), value.to_owned())), Err)
}
