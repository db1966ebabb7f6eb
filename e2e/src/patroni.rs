//! A real Patroni cluster with its own etcd.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::Uid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::HOST;
use crate::s3::certify;
use crate::{Database, Instance, PATIENCE, eventually, given, require, signal};

const NOBODY: u32 = 65534;

/// Dropping it stops the cluster. As Stolon's, its superuser is not `postgres`.
pub struct Patroni {
    dir: TempDir,
    host: Ipv4Addr,
    /// etcd first.
    processes: Vec<Child>,
    nodes: Vec<Node>,
    /// The first leader's.
    pub port: u16,
    pub authority: String,
}

struct Node {
    name: String,
    pid: i32,
    api: SocketAddr,
    postgres: SocketAddr,
}

impl Patroni {
    pub const SUPERUSER: &str = "keeper";
    pub const REPLICATOR: &str = "stand by";
    /// Of every role. Patroni takes only ASCII.
    pub const PASSWORD: &str = "p@ss:w\\o%r d'";

    /// On the lab's own address.
    pub fn start(pg_bin: &Path, nodes: usize) -> Result<Self> {
        Self::start_on(HOST, pg_bin, nodes, &json!({"loop_wait": 1}))
    }

    /// `shared` is what Patroni calls its dynamic configuration.
    pub fn start_on(host: Ipv4Addr, pg_bin: &Path, nodes: usize, shared: &Value) -> Result<Self> {
        let dir = tempfile::tempdir_in("/var/tmp")?;
        let authority = certify(dir.path())?.certificate().to_owned();
        let key = dir.path().join("private.key");
        fs::set_permissions(&key, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        for own in [dir.path(), &key] {
            std::os::unix::fs::chown(own, other_user(), other_user())?;
        }
        let mut patroni =
            Self { dir, host, processes: Vec::new(), nodes: Vec::new(), port: 0, authority };

        let [store, peers] = patroni.free_addresses()?;
        let mut etcd = Command::new("etcd");
        etcd.args(
            ["--listen-client-urls", "--advertise-client-urls"]
                .map(|it| format!("{it}=http://{store}")),
        );
        patroni.spawn("etcd", etcd.arg(format!("--listen-peer-urls=http://{peers}")))?;
        for node in 0..nodes {
            patroni.add_node(&format!("node{node}"), pg_bin, store, shared)?;
            patroni.port = patroni.nodes[0].postgres.port();
            let streaming = "SELECT count(*) FROM pg_stat_replication WHERE application_name ~ '^node' \
                HAVING EXISTS (SELECT FROM pg_roles WHERE rolreplication AND NOT rolsuper)";
            let leader = patroni.database(Self::SUPERUSER, "postgres")?;
            eventually("Patroni", || require(leader.value(streaming)? == node.to_string()))
                .with_context(|| patroni.last_words())?;
        }
        Ok(patroni)
    }

    fn free_addresses(&self) -> Result<[SocketAddr; 2]> {
        let (one, other) = (TcpListener::bind((self.host, 0))?, TcpListener::bind((self.host, 0))?);
        Ok([one.local_addr()?, other.local_addr()?])
    }

    fn add_node(
        &mut self,
        name: &str,
        pg_bin: &Path,
        store: SocketAddr,
        shared: &Value,
    ) -> Result<()> {
        let ([api, postgres], dir) = (self.free_addresses()?, self.dir.path());
        let login = |name| json!({"username": name, "password": Self::PASSWORD});
        let settings = json!({
            "scope": "old", "name": name, "etcd3": {"host": store},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {"dcs": shared, "initdb": [{"encoding": "UTF8"}, {"locale": "C"}]},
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
        let pid = self.spawn(name, Command::new(given("PGKEEL_PATRONI")?).arg(file))?;
        self.nodes.push(Node { name: name.to_owned(), pid, api, postgres });
        Ok(())
    }

    fn spawn(&mut self, name: &str, command: &mut Command) -> Result<i32> {
        let log = File::create(self.dir.path().join(format!("{name}.log")))?;
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.dir.path());
        other_user().into_iter().for_each(|id| _ = command.uid(id).gid(id));
        let child = command.current_dir(&self.dir).stdout(log.try_clone()?).stderr(log).spawn()?;
        let pid = child.id().cast_signed();
        self.processes.push(child);
        Ok(pid)
    }

    /// On the first leader.
    pub fn database(&self, role: &str, name: &str) -> Result<Database> {
        self.database_among(&self.nodes[..1], role, name)
    }

    /// On whichever member takes writes.
    pub fn writable(&self, role: &str, name: &str) -> Result<Database> {
        self.database_among(&self.nodes, role, name)
    }

    fn database_among(&self, nodes: &[Node], role: &str, name: &str) -> Result<Database> {
        let hosts: Vec<_> = nodes.iter().map(|it| it.postgres.to_string()).collect();
        let uri = format!("postgresql://{}?sslmode=require", hosts.join(","));
        let mut database = Database::new(&uri, &self.authority)?;
        database.config.user(role).password(Self::PASSWORD).dbname(name);
        Ok(database)
    }

    /// Waits until all the others stream from the leader and are in its quorum, and returns it.
    pub fn await_quorum(&self) -> Result<Instance> {
        let attempt = || {
            let cluster: Value = serde_json::from_str(&self.nodes[0].ask("GET /cluster", "")?)?;
            let members = || cluster["members"].as_array().into_iter().flatten();
            let leader = members().find(|it| it["role"] == "leader").context("no leader")?;
            let fit = members().filter(|it| {
                it["role"] == "quorum_standby"
                    && it["state"] == "streaming"
                    && it["timeline"] == leader["timeline"]
            });
            ensure!(fit.count() + 1 == self.nodes.len(), "{cluster}");
            let node = self.nodes.iter().find(|it| leader["name"] == it.name).context("who?")?;
            // What the members say of themselves is up to a `loop_wait` old.
            let database =
                self.database_among(std::slice::from_ref(node), Self::SUPERUSER, "postgres")?;
            let live = "SELECT FROM pg_stat_replication WHERE sync_state = 'quorum'";
            require(database.query(live)?.len() + 1 == self.nodes.len())?;
            let lock = fs::read_to_string(self.dir.path().join(&node.name).join("postmaster.pid"))?;
            let postgres = lock.lines().next().unwrap_or_default().parse()?;
            let url = format!("postgresql://{}", node.postgres);
            Ok(Instance { name: node.name.clone(), agent: node.pid, postgres, url })
        };
        eventually("Patroni's quorum", attempt).with_context(|| self.last_words())
    }

    pub fn switch_over(&self, leader: &str) -> Result<()> {
        let other = self.nodes.iter().find(|it| it.name != leader).context("it is alone")?;
        let request = json!({"leader": leader, "candidate": other.name});
        other.ask("POST /switchover", &request.to_string()).map(drop)
    }

    fn last_words(&self) -> String {
        let tail = |node: &Node| {
            let log = fs::read_to_string(self.dir.path().join(format!("{}.log", node.name)));
            let lines: Vec<_> = log.iter().flat_map(|it| it.lines()).collect();
            lines[lines.len().saturating_sub(25)..].join("\n")
        };
        self.nodes.iter().map(tail).collect::<Vec<_>>().join("\n\n")
    }
}

impl Node {
    /// A request to its REST API.
    fn ask(&self, line: &str, body: &str) -> Result<String> {
        let (mut stream, mut reply) = (TcpStream::connect(self.api)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        write!(stream, "{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("Patroni's reply is cut short")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "Patroni refused {line}: {body}");
        Ok(body.to_owned())
    }
}

/// Postgres refuses to run as root.
fn other_user() -> Option<u32> {
    Uid::effective().is_root().then_some(NOBODY)
}

impl Drop for Patroni {
    fn drop(&mut self) {
        for mut process in self.processes.drain(..).rev() {
            signal(&[process.id().cast_signed()], Signal::SIGTERM);
            process.wait().ok();
        }
    }
}
