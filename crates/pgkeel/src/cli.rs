//! The list of commands and roles, and how each of them logs.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use pgkeel_telemetry::log::Log;
use tracing::Level;

use crate::arguments::{Install, Output};
use crate::commands::{
    backup, completions, convert, dev, doctor, failover, inject, install, logs, monitoring,
    promote, psql, restart, status,
};
use crate::roles::{agent, dev_proxy, gateway, repository, sidecar};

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
    Status(status::Options),
    /// Open psql as the superuser, on the primary or a standby
    Psql(psql::Options),
    /// Show the logs of a cluster's instances as one
    Logs(logs::Options),
    /// Try our pods in a namespace, and check neighbours, permissions, storage and certificates
    Doctor(doctor::Options),
    /// Print the scrape settings, alerts and dashboard for Prometheus and Grafana
    Monitoring(monitoring::Options),
    /// Move the primary to a standby, losing nothing
    Switchover(failover::Switchover),
    /// Promote an instance without proof that it has every commit
    Failover(failover::Failover),
    /// Replace a cluster's pods one by one, with a switchover, applying whatever waits
    Restart(restart::Options),
    /// Take a backup now
    Backup(backup::take::Options),
    /// List a cluster's backups, and the moments that can be restored
    Backups(backup::list::Options),
    /// Make a new cluster from a cluster's backups
    Restore(backup::restore::Options),
    /// End a physical import: stop following its source, and take writes
    Promote(promote::Options),
    /// Print the manifests that install the operator, for `kubectl apply --server-side -f -`
    Install(Install),
    /// Print what removes the operator and keeps every cluster, for `kubectl delete -f -`
    Uninstall,
    /// Write the Helm chart, which installs the same
    Chart(install::Chart),
    /// Print a shell's completion script
    Completions(completions::Options),
    /// Turn another operator's cluster into a PostgresCluster, and list what was not carried over
    Convert(convert::Options),
    /// Print the pods and workloads in some files as the webhook would change them
    Inject(inject::Options),
    /// Run the operator
    #[command(hide = true)]
    Operator(Install),
    /// Connect a pod to its database; an access's sidecar
    #[command(hide = true)]
    Proxy(sidecar::Sidecar),
    /// Connect clients that have no sidecar
    #[command(hide = true)]
    Gateway(gateway::Options),
    /// Wait until something in this pod listens; a sidecar's probe
    #[command(hide = true)]
    Await(sidecar::Await),
    /// End a Job's sidecars when its work is done
    #[command(hide = true)]
    Steward(sidecar::InPod),
    /// Supervise one Postgres; the first process of an instance's container
    #[command(hide = true)]
    Agent(agent::Options),
    /// Copy this program into a pod; an instance's init container
    #[command(hide = true)]
    CopyAgent { into: PathBuf },
    /// Back up, restore or verify; the entrypoint of a Job
    #[command(hide = true)]
    Job,
    /// Serve a volume repository
    #[command(hide = true)]
    Repository(repository::Options),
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
    Up(dev::Options),
    #[command(hide = true)]
    Proxy(dev_proxy::Options),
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
            Command::Agent(agent) => (Some("agent"), agent.is_under_dev_up()),
            Command::Dev(DevCommand::Proxy(_)) => (Some("proxy"), true),
            Command::Operator(_) => (Some("operator"), false),
            Command::Proxy(_) => (Some("proxy"), false),
            Command::Gateway(_) => (Some("gateway"), false),
            Command::Steward(_) => (Some("steward"), false),
            Command::Job | Command::FetchWal { .. } => (Some("job"), false),
            Command::Repository(_) => (Some("repository"), false),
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
