//! Our proxy or PgBouncer, in front of the same cluster.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGHUP, SIGKILL};
use nix::unistd::{Uid, User};
use pgkeel_e2e::{Database, Dev, Instance, eventually, given, require, signal};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ours,
    PgBouncer,
}

pub struct Relay<'a> {
    pub dev: &'a Dev,
    pub url: String,
    pub pid: i32,
    pgbouncer: Option<(Child, TempDir)>,
}

impl<'a> Relay<'a> {
    /// A new process, so that no trial inherits another's memory or server connections.
    pub fn start(dev: &'a Dev, kind: Kind) -> Result<Self> {
        let relay = if kind == Kind::Ours { Self::ours(dev)? } else { Self::pgbouncer(dev)? };
        eventually("a first query", || relay.database()?.query("SELECT"))?;
        Ok(relay)
    }

    fn ours(dev: &'a Dev) -> Result<Self> {
        let pid = || anyhow::Ok(serde_json::from_value(dev.await_ready()?.0["proxyPid"].take())?);
        let old: i32 = pid()?;
        signal(&[old], SIGKILL);
        eventually("another proxy", || require(pid()? != old))?;
        Ok(Self { dev, url: dev.status()?.text("url").to_owned(), pid: pid()?, pgbouncer: None })
    }

    /// Plain text from the client and TLS to the server, as ours. Its SCRAM is too slow for a crowd.
    fn pgbouncer(dev: &'a Dev) -> Result<Self> {
        let (status, ours, dir) = (dev.await_ready()?, dev.database()?.config, TempDir::new()?);
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let password = str::from_utf8(ours.get_password().context("no password")?)?;
        fs::write(dir.path().join("users"), format!("\"app\" \"{password}\"\n"))?;
        let authority = dev.dir.join(status.text("primary")).join("run/ca.crt");
        fs::write(dir.path().join("ca.crt"), fs::read(authority)?)?;
        let settings = format!(
            "%include server.ini\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = md5\nauth_file = users\n\
             pool_mode = session\nmax_client_conn = 1000\ndefault_pool_size = 1000\n\
             server_tls_sslmode = verify-ca\nserver_tls_ca_file = ca.crt\nserver_login_retry = 0\n\
             log_connections = 0\nlog_disconnections = 0\n"
        );
        fs::write(dir.path().join("pgbouncer.ini"), settings)?;
        write_server(dev, &dir, &status.primary()?)?;

        let mut command = Command::new(given("PGKEEL_PGBOUNCER")?);
        command.arg("pgbouncer.ini").current_dir(dir.path()).stderr(Stdio::null());
        fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        // It refuses to run as root.
        if Uid::effective().is_root() {
            let nobody = User::from_name("nobody")?.context("there is no user nobody")?;
            chown(&dir, Some(nobody.uid.as_raw()), None)?;
            command.args(["--user", "nobody"]);
        }
        let child = command.spawn()?;
        let url = status.text("url");
        let url = url.replace(&format!(":{}/", ours.get_ports()[0]), &format!(":{port}/"));
        Ok(Self { dev, url, pid: child.id().cast_signed(), pgbouncer: Some((child, dir)) })
    }

    /// PgBouncer cannot follow the primary. At its best, it is told the next one beforehand.
    pub fn foretell(&self, successor: &Instance) -> Result<()> {
        if let Some((_, dir)) = &self.pgbouncer {
            write_server(self.dev, dir, successor)?;
            signal(&[self.pid], SIGHUP);
        }
        Ok(())
    }

    pub fn database(&self) -> Result<Database> {
        self.dev.database_at(&self.url)
    }

    pub fn pgbench(&self, words: &str) -> Command {
        let mut command = Command::new(self.dev.pg_bin.join("pgbench"));
        command.args(words.split_whitespace()).arg(&self.url).current_dir(self.dev.scratch());
        command
    }

    /// Runs `work`, and returns the seconds of CPU that the relay's threads spent meanwhile.
    pub fn cpu_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        let spent = || -> Result<f64> {
            let thread = |dir: std::io::Result<fs::DirEntry>| -> Result<f64> {
                let times = fs::read_to_string(dir?.path().join("schedstat"))?;
                Ok(times.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
            };
            fs::read_dir(format!("/proc/{}/task", self.pid))?.map(thread).sum()
        };
        let before = spent()?;
        let outcome = work()?;
        Ok((spent()? - before, outcome))
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.pgbouncer {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

fn write_server(dev: &Dev, dir: &TempDir, server: &Instance) -> Result<()> {
    let port = dev.database_at(&server.url)?.config.get_ports()[0];
    let line = format!("[databases]\napp = host=127.0.0.1 port={port}\n");
    Ok(fs::write(dir.path().join("server.ini"), line)?)
}
