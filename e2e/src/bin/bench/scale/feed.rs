//! One cluster's route feed, with real proxies. Each is a process that follows all three agents.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pgkeel_e2e::apps::text;
use pgkeel_e2e::{Dev, eventually, output};
use serde_json::Value;

use super::{Process, steps};
use crate::{TRIALS, memory, print};

/// Started at once, so that their handshakes do not outlast a proxy's patience.
const BATCH: usize = 100;

pub fn with_proxies() -> Result<()> {
    let dev = Dev::up("")?;
    let path = dev.scratch().join("proxies.log");
    let log = File::options().create(true).append(true).open(&path)?;
    let mut proxies = Vec::new();
    for count in steps(&[200, 2000]) {
        while proxies.len() < count {
            for _ in 0..BATCH {
                let mut proxy = dev.command("dev proxy --port 0")?;
                proxy.env("PGKEEL_LOG_FORMAT", "json").stderr(log.try_clone()?);
                proxies.push(Process(proxy.spawn()?));
            }
            heard(&path, dev.status()?.epoch(), BATCH)?;
            log.set_len(0)?;
        }
        let (mut spreads, mut wholes) = (Vec::new(), Vec::new());
        for _ in 0..TRIALS {
            dev.await_ready()?;
            let asked = Timestamp::now();
            output(&mut dev.command("switchover")?)?;
            let (first, last) = heard(&path, dev.status()?.epoch(), count)?;
            spreads.push(last.duration_since(first).as_millis_f64());
            wholes.push(last.duration_since(asked).as_millis_f64());
            log.set_len(0)?;
        }
        let say = |what: &str| format!("{count} proxies: {what}");
        print(&say("a new route, first to last"), "ms", None, spreads);
        print(&say("a switchover, to the last"), "ms", None, wholes);
        let status = dev.await_ready()?;
        let agents = [status.with_role("primary"), status.with_role("standby")].concat();
        let peaks = agents.iter().map(|it| memory(it.agent, "VmHWM")).collect::<Result<_>>()?;
        print(&say("an agent's peak memory"), "MiB", None, peaks);
    }
    Ok(())
}

/// When the first and the last of `count` proxies logged that the primary of `epoch` serves.
fn heard(log: &Path, epoch: u64, count: usize) -> Result<(Timestamp, Timestamp)> {
    let (epoch, serving) = (format!(r#""epoch":{epoch},"#), r#""state":"Serving""#);
    let lines = eventually("every proxy to have the route", || {
        let all = fs::read_to_string(log)?;
        let lines = all.lines().filter(|it| it.contains(serving) && it.contains(&epoch));
        let lines: Vec<_> = lines.map(str::to_owned).collect();
        ensure!(lines.len() >= count, "{} have it, after {:?}", lines.len(), all.lines().last());
        Ok(lines)
    })?;
    let time = |line: &String| Ok(text(&serde_json::from_str::<Value>(line)?["time"]).parse()?);
    let times = lines.iter().map(time).collect::<Result<Vec<Timestamp>>>()?;
    times.iter().min().copied().zip(times.iter().max().copied()).context("there is no proxy")
}
