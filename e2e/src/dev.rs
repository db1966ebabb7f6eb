//! A `pgkeel dev up` cluster in a folder of its own.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Database, eventually, given, output, pgkeel, require};

/// Dropping it stops the cluster and deletes its folder.
pub struct Dev {
    pub dir: PathBuf,
    /// Set this to run it as somebody else.
    pub uid: Option<u32>,
    pub program: PathBuf,
    pub pg_bin: PathBuf,
    pub logs_json: bool,
    port: u16,
    child: Option<Child>,
    scratch: TempDir,
}

/// What `pgkeel status -o json` prints.
#[derive(Clone, Debug)]
pub struct Status(pub Value);

/// One of its `instances`.
#[derive(Clone, Debug)]
pub struct Instance {
    pub name: String,
    pub agent: i32,
    pub postgres: i32,
    pub url: String,
}

impl Status {
    pub fn of(command: &mut Command) -> Result<Self> {
        Ok(Self(serde_json::from_str(&output(command.args(["-o", "json"]))?)?))
    }

    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    pub fn epoch(&self) -> u64 {
        self.0["epoch"].as_u64().unwrap_or_default()
    }

    pub fn if_ready(self) -> Result<Self> {
        ensure!(self.0["ready"] == true, "not ready: {}", self.text("message"));
        Ok(self)
    }

    /// The instances in `role`.
    pub fn with_role(&self, role: &str) -> Vec<Instance> {
        let instance = |it: &Value| {
            let text = |field: &str| it[field].as_str().unwrap_or_default().to_owned();
            let pid = |field: &str| {
                it[field].as_i64().and_then(|pid| pid.try_into().ok()).unwrap_or_default()
            };
            Instance {
                name: text("name"),
                agent: pid("agentPid"),
                postgres: pid("postgresPid"),
                url: text("url"),
            }
        };
        self.0["instances"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["role"] == role)
            .map(instance)
            .collect()
    }

    pub fn primary(&self) -> Result<Instance> {
        self.with_role("primary").pop().context("there is no primary")
    }
}

impl Instance {
    /// Postgres's first process and its children.
    pub fn postgres_processes(&self) -> Vec<i32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.postgres))
            .unwrap_or_default();
        std::iter::once(self.postgres)
            .chain(children.split_whitespace().filter_map(|it| it.parse().ok()))
            .collect()
    }

    /// Those of them whose title has `words` in it.
    pub fn processes_titled(&self, words: &str) -> Vec<i32> {
        let title =
            |pid: &i32| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        self.postgres_processes().into_iter().filter(|pid| title(pid).contains(words)).collect()
    }

    /// Everything that runs on its "host".
    pub fn all_processes(&self) -> Vec<i32> {
        [vec![self.agent], self.postgres_processes()].concat()
    }
}

/// Signals processes of a cluster that the caller started. One that has gone is no error.
pub fn signal(pids: &[i32], signal: Signal) {
    for pid in pids.iter().filter(|pid| **pid > 1) {
        kill(Pid::from_raw(*pid), signal).ok();
    }
}

impl Dev {
    /// A folder, with nothing started yet. Under root, Postgres's user cannot reach it by its path.
    pub fn new() -> Result<Self> {
        let scratch = tempfile::Builder::new()
            .prefix("pgkeel-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let (program, pg_bin) = (given("PGKEEL")?, given("PGKEEL_PG_BIN")?);
        Ok(Self {
            dir: scratch.path().join("a cluster"),
            uid: None,
            program,
            pg_bin,
            logs_json: false,
            port: 0,
            child: None,
            scratch,
        })
    }

    /// A ready cluster, started with these further flags.
    pub fn up(flags: &str) -> Result<Self> {
        let mut dev = Self::new()?;
        dev.start(flags)?;
        Ok(dev)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn start(&mut self, flags: &str) -> Result<Status> {
        let log = File::create(self.scratch().join("output"))?;
        let mut command = Command::new(&self.program);
        command.args(["dev", "up", "--port", &self.port.to_string(), "--dir"]).arg(&self.dir);
        command.arg("--pg-bin").arg(&self.pg_bin).args(flags.split_whitespace());
        command.envs(self.logs_json.then_some(("PGKEEL_LOG_FORMAT", "json")));
        self.uid.into_iter().for_each(|uid| _ = command.uid(uid).gid(uid));
        self.child = Some(command.process_group(0).stdout(log.try_clone()?).stderr(log).spawn()?);
        let has_ended = |dev: &mut Self| {
            dev.child.as_mut().is_some_and(|it| !matches!(it.try_wait(), Ok(None)))
        };
        eventually("dev up to speak", || {
            require(self.printed().contains("Starting") || has_ended(self))
        })?;
        ensure!(!has_ended(self), "dev up ended: {}", self.printed());
        let status = self.await_ready()?;
        self.port = self.database()?.config.get_ports()[0];
        Ok(status)
    }

    /// Signals its process group, as a terminal does at Ctrl-C, and waits for it to end.
    pub fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        let mut child = self.child.take().context("it is not running")?;
        kill(Pid::from_raw(-child.id().cast_signed()), signal)?;
        Ok(child.wait()?)
    }

    /// What `dev up` has printed.
    pub fn printed(&self) -> String {
        fs::read_to_string(self.scratch().join("output")).unwrap_or_default()
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(format!("logs/{name}.log"))).unwrap_or_default()
    }

    /// A command about this cluster.
    pub fn command(&self, words: &str) -> Result<Command> {
        let mut command = pgkeel(words)?;
        command.arg("--dir").arg(&self.dir);
        Ok(command)
    }

    pub fn status(&self) -> Result<Status> {
        Status::of(&mut self.command("status")?)
    }

    pub fn await_ready(&self) -> Result<Status> {
        eventually("the cluster to be ready", || self.status()?.if_ready())
            .with_context(|| self.last_words())
    }

    /// Waits until a later epoch than `before`'s takes writes.
    pub fn await_failover(&self, before: &Status) -> Result<Status> {
        let failed_over = || {
            let status = self.status()?;
            ensure!(
                status.epoch() > before.epoch() && status.0["available"] == true,
                "{}",
                status.text("message")
            );
            Ok(status)
        };
        eventually("a failover", failed_over).with_context(|| self.last_words())
    }

    /// Through the proxy.
    pub fn database(&self) -> Result<Database> {
        self.database_at(self.status()?.text("url"))
    }

    pub fn database_at(&self, url: &str) -> Result<Database> {
        let bundle: Value =
            serde_json::from_slice(&fs::read(self.dir.join("shared/bundle.json"))?)?;
        Database::new(url, bundle["certificates"]["authority"].as_str().unwrap_or_default())
    }

    pub fn volume(&self, instance: &str) -> PathBuf {
        self.dir.join(instance).join("volume")
    }

    pub fn record_file(&self) -> PathBuf {
        self.dir.join("shared/record/record.json")
    }

    pub fn record(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.record_file())?)?)
    }

    fn last_words(&self) -> String {
        let tail = |name: &str| {
            let log = self.log(name);
            log.lines().skip(log.lines().count().saturating_sub(25)).collect::<Vec<_>>().join("\n")
        };
        format!("{}\n{}", self.printed(), ["dev-0", "dev-1", "dev-2"].map(tail).join("\n\n"))
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        self.stop(Signal::SIGINT).ok();
    }
}
