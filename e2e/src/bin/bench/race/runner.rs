//! One cluster of three, ours or Patroni's, and what is done to it.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use pgkeel_e2e::patroni::Patroni;
use pgkeel_e2e::{Audit, Database, Dev, Instance, given, output, signal};
use serde_json::{Value, json};

use super::{Event, phases};
use crate::writers::{cheapen_logins, write_through};

pub struct Runner {
    pub name: &'static str,
    cluster: Cluster,
    database: Database,
}

enum Cluster {
    Ours(Dev),
    Patroni { patroni: Patroni, loop_wait: Duration },
}

pub struct Trial {
    pub audit: Audit,
    /// Of ours only.
    pub phases: Option<phases::Lengths>,
}

impl Runner {
    pub fn ours(name: &'static str, flags: &str) -> Result<Self> {
        let dev = Dev::up(flags)?;
        Self::ready(name, dev.database()?, Cluster::Ours(dev))
    }

    pub fn patroni(name: &'static str, mut settings: Value) -> Result<Self> {
        let loop_wait = Duration::from_secs(settings["loop_wait"].as_u64().unwrap_or(10));
        settings["synchronous_mode"] = "quorum".into();
        // Only so that the old leader comes back for the next round.
        settings["postgresql"] =
            json!({"use_pg_rewind": true, "remove_data_directory_on_rewind_failure": true});
        let pg_bin = given("PGKEEL_PG_BIN")?;
        let patroni = Patroni::start_on(Ipv4Addr::LOCALHOST, &pg_bin, 3, &settings)?;
        let admin = patroni.database(Patroni::SUPERUSER, "postgres")?;
        admin.query(&format!("CREATE ROLE app LOGIN PASSWORD $${}$$", Patroni::PASSWORD))?;
        admin.query("GRANT CREATE ON SCHEMA public TO app")?;
        let database = patroni.writable("app", "postgres")?;
        Self::ready(name, database, Cluster::Patroni { patroni, loop_wait })
    }

    fn ready(name: &'static str, database: Database, cluster: Cluster) -> Result<Self> {
        let runner = Self { name, cluster, database };
        runner.await_whole()?;
        cheapen_logins(&runner.database)?;
        Ok(runner)
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.cluster, Cluster::Ours(_))
    }

    /// Returns once the cluster is whole again.
    pub fn run(&self, event: Event) -> Result<Trial> {
        if let (Cluster::Patroni { loop_wait, .. }, Event::Frozen | Event::Killed) =
            (&self.cluster, event)
        {
            // Or the turns could fall in step with its loop.
            std::thread::sleep(loop_wait.mul_f64(fastrand::f64()));
        }
        let primary = self.await_whole()?;
        let mut frozen = Vec::new();
        let audit = write_through(&self.database, || {
            match (event, &self.cluster) {
                (Event::Frozen, _) => {
                    // The parents first, so that no child is missed.
                    signal(&[primary.agent, primary.postgres], SIGSTOP);
                    frozen = primary.all_processes();
                    signal(&frozen, SIGSTOP);
                }
                (Event::Killed, _) => signal(&[primary.postgres], SIGKILL),
                (_, Cluster::Ours(dev)) => _ = output(&mut dev.command("switchover")?)?,
                (_, Cluster::Patroni { patroni, .. }) => patroni.switch_over(&primary.name)?,
            }
            Ok(())
        });
        signal(&frozen, SIGCONT);
        let audit = audit?;
        self.await_whole()?;
        let phases = match &self.cluster {
            Cluster::Ours(dev) => Some(phases::of(dev, &audit)?),
            Cluster::Patroni { .. } => None,
        };
        Ok(Trial { audit, phases })
    }

    /// Returns the primary.
    fn await_whole(&self) -> Result<Instance> {
        match &self.cluster {
            Cluster::Ours(dev) => dev.await_ready()?.primary(),
            Cluster::Patroni { patroni, .. } => patroni.await_quorum(),
        }
    }
}
