//! A real Patroni cluster with its own etcd, on the lab's own address.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::lab::HOST;
use crate::s3::{certify, free_address};
use crate::{Database, eventually, given, require, signal};

const NOBODY: u32 = 65534;

/// Dropping it stops the cluster. As Stolon's, its superuser is not `postgres`.
pub struct Patroni {
    dir: TempDir,
    /// etcd first.
    processes: Vec<Child>,
    /// The leader's.
    pub port: u16,
    pub authority: String,
}

impl Patroni {
    pub const SUPERUSER: &str = "keeper";
    pub const REPLICATOR: &str = "stand by";
    /// Of every role. Patroni takes only ASCII.
    pub const PASSWORD: &str = "p@ss:w\\o%r d'";

    pub fn start(pg_bin: &Path, nodes: usize) -> Result<Self> {
        let dir = tempfile::tempdir_in("/var/tmp")?;
        let authority = certify(dir.path())?.certificate().to_owned();
        let key = dir.path().join("private.key");
        fs::set_permissions(&key, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        for own in [dir.path(), &key] {
            std::os::unix::fs::chown(own, Some(NOBODY), Some(NOBODY))?;
        }
        let mut patroni = Self { dir, processes: Vec::new(), port: 0, authority };

        let (store, peers) = (free_address()?, format!("http://{}", free_address()?));
        let mut etcd = Command::new("etcd");
        etcd.args(
            ["--listen-client-urls", "--advertise-client-urls"]
                .map(|it| format!("{it}=http://{store}")),
        );
        patroni.spawn("etcd", etcd.args(["--listen-peer-urls", &peers]))?;
        for node in 0..nodes {
            let port = patroni.add_node(&format!("node{node}"), pg_bin, &store)?;
            patroni.port = if node == 0 { port } else { patroni.port };
            let streaming = "SELECT count(*) FROM pg_stat_replication WHERE application_name ~ '^node' \
                HAVING EXISTS (SELECT FROM pg_roles WHERE rolreplication AND NOT rolsuper)";
            let leader = patroni.database(Self::SUPERUSER, "postgres")?;
            eventually("Patroni", || require(leader.value(streaming)? == node.to_string()))
                .with_context(|| {
                    fs::read_to_string(patroni.dir.path().join(format!("node{node}.log")))
                        .unwrap_or_default()
                })?;
        }
        Ok(patroni)
    }

    fn add_node(&mut self, name: &str, pg_bin: &Path, store: &str) -> Result<u16> {
        let (api, postgres, dir) = (free_address()?, free_address()?, self.dir.path());
        let login = |name| json!({"username": name, "password": Self::PASSWORD});
        let settings = json!({
            "scope": "old", "name": name, "etcd3": {"host": store},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {"dcs": {"loop_wait": 1}, "initdb": [{"encoding": "UTF8"}, {"locale": "C"}]},
            "postgresql": {
                "listen": postgres, "connect_address": postgres, "bin_dir": pg_bin,
                "data_dir": dir.join(name), "pgpass": dir.join(format!("{name}.pgpass")),
                "basebackup": [{"checkpoint": "fast"}],
                "authentication": {"superuser": login(Self::SUPERUSER), "replication": login(Self::REPLICATOR)},
                "pg_hba": ["hostssl all,replication all all scram-sha-256"],
                "parameters": {
                    "ssl": "on", "ssl_cert_file": dir.join("public.crt"), "ssl_key_file": dir.join("private.key"),
                    "unix_socket_directories": dir,
                },
            },
        });
        let file = dir.join(format!("{name}.yaml"));
        fs::write(&file, settings.to_string())?;
        self.spawn(name, Command::new(given("PGKEEL_PATRONI")?).arg(file))?;
        Ok(postgres.parse::<std::net::SocketAddr>()?.port())
    }

    fn spawn(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let log = File::create(self.dir.path().join(format!("{name}.log")))?;
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.dir.path());
        command.uid(NOBODY).gid(NOBODY).current_dir(self.dir.path());
        self.processes.push(command.stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    /// On the leader.
    pub fn database(&self, role: &str, name: &str) -> Result<Database> {
        let uri = format!("postgresql://{HOST}:{}?sslmode=require", self.port);
        let mut database = Database::new(&uri, &self.authority)?;
        database.config.user(role).password(Self::PASSWORD).dbname(name);
        Ok(database)
    }
}

impl Drop for Patroni {
    fn drop(&mut self) {
        for mut process in self.processes.drain(..).rev() {
            signal(&[process.id().cast_signed()], Signal::SIGTERM);
            process.wait().ok();
        }
    }
}
