//! Many open sessions, each with settings and a prepared statement that it uses once a second.

use std::fs;
use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal::SIGALRM;
use pgkeel_e2e::{eventually, require, signal};

use super::relay::Relay;

pub const SIZE: usize = 500;
const ERRORS: &str = "crowd.errors";
const SCRIPT: &str = "\\if :fresh\nSET work_mem = '7MB';\nSET app.tenant = 'acme';\n\\set fresh 0\n\
                      \\endif\nSELECT current_setting('app.tenant');\n";

pub struct Crowd(Child);

impl Crowd {
    pub fn gather(relay: &Relay) -> Result<Self> {
        fs::write(relay.dev.scratch().join("crowd.sql"), SCRIPT)?;
        let mut pgbench = relay.pgbench(&format!(
            "-n -M prepared -c {SIZE} -j 4 --rate {SIZE} -T 600 -D fresh=1 -f crowd.sql --log"
        ));
        let errors = fs::File::create(relay.dev.scratch().join(ERRORS))?;
        let mut crowd = Self(pgbench.stdout(Stdio::null()).stderr(errors).spawn()?);
        let server = relay.dev.database_at(&relay.dev.status()?.primary()?.url)?;
        let settled = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT current_s%'";
        eventually("the crowd", || {
            require(crowd.0.try_wait()?.is_some() || server.value(settled)? == SIZE.to_string())
        })?;
        ensure!(crowd.0.try_wait()?.is_none(), complaint(relay));
        Ok(crowd)
    }

    /// The longest that any of them has waited for an answer, in seconds. None may have failed.
    pub fn longest_wait(mut self, relay: &Relay) -> Result<f64> {
        // This tells pgbench that its time is up.
        signal(&[self.0.id().cast_signed()], SIGALRM);
        ensure!(self.0.wait()?.success(), complaint(relay));
        let (log, mut longest) = (format!("pgbench_log.{}", self.0.id()), 0.0_f64);
        for thread in ["", ".1", ".2", ".3"] {
            let lines = fs::read_to_string(relay.dev.scratch().join(format!("{log}{thread}")))?;
            // Client, turn and microseconds. The first turn may have waited for others' logins.
            for line in lines.lines().map(|line| line.split(' ').collect::<Vec<_>>()) {
                if let [_, turn, waited, ..] = line[..]
                    && turn.parse::<u32>()? > 1
                {
                    longest = longest.max(waited.parse::<f64>()? / 1e6);
                }
            }
        }
        Ok(longest)
    }
}

fn complaint(relay: &Relay) -> String {
    let errors = fs::read_to_string(relay.dev.scratch().join(ERRORS)).unwrap_or_default();
    format!("pgbench printed {} lines of errors: {errors:.600}", errors.lines().count())
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
