//! `cargo xtask bench overhead`: what the agents cost, at rest and under pgbench.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use pgkeel_e2e::{Dev, output, signal};

use crate::{TRIALS, chosen, print, ratios};

type Part = fn(&Dev, &[i32]) -> Result<()>;

const PARTS: [(&str, Part); 3] = [
    ("rest", at_rest),
    ("reads", |dev, agents| under_load(dev, agents, "pgbench -S", "-S", 8)),
    ("writes", |dev, agents| under_load(dev, agents, "pgbench, TPC-B", "", 16)),
];
/// An agent looks often after any change, and ever less for this long.
const SETTLING: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_secs(30);
const WARM_UP_SECONDS: usize = 2;
/// Whether the agents run, second by second. In this order a drift favours neither side.
const TURNS: [bool; 4] = [true, false, false, true];

pub fn on_this_machine() -> Result<()> {
    let (parts, dev) = (chosen(PARTS)?, Dev::up("")?);
    let before = dev.status()?;
    let instances = [before.with_role("primary"), before.with_role("standby")].concat();
    let agents: Vec<_> = instances.iter().map(|it| it.agent).collect();
    parts.into_iter().try_for_each(|(name, part)| part(&dev, &agents).context(name))?;
    ensure!(dev.await_ready()?.epoch() == before.epoch(), "there was a failover meanwhile");
    Ok(())
}

fn at_rest(dev: &Dev, agents: &[i32]) -> Result<()> {
    let look = || {
        let serial = dev.record()?["serial"].as_f64().context("the record has no serial")?;
        anyhow::Ok((serial, agents.iter().map(cpu_seconds).collect::<Result<Vec<_>>>()?))
    };
    std::thread::sleep(SETTLING);
    let before = look()?;
    std::thread::sleep(REST);
    let after = look()?;
    let share = |(from, to): (&f64, &f64)| (to - from) / REST.as_secs_f64() * 100.0;
    let shares: Vec<_> = before.1.iter().zip(&after.1).map(share).collect();
    print("At rest: the primary's agent, of a core", "%", Some(0.5), shares[..1].to_vec());
    print("At rest: a standby's agent, of a core", "%", Some(0.5), shares[1..].to_vec());
    print("At rest: writes of the record", "", Some(0.0), vec![after.0 - before.0]);
    Ok(())
}

/// Of all its threads, those that have ended too.
fn cpu_seconds(pid: &i32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    fields.skip(11).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}

/// Freezing the agents leaves the very same servers with none, and lets the turns be short.
fn under_load(dev: &Dev, agents: &[i32], name: &str, words: &str, seconds: usize) -> Result<()> {
    output(&mut pgbench(dev, "--initialize --quiet --scale 4")?)?;
    let length = WARM_UP_SECONDS + TRIALS * seconds + 1;
    let words = format!("-n -M prepared -c 4 -j 2 --progress 1 -T {length} {words}");
    let mut child = pgbench(dev, &words)?.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stderr.take().context("no output")?).lines();
    // `progress: 3.0 s, 2145.9 tps, ...`
    let rate = |line: String| line.strip_prefix("progress: ")?.split(' ').nth(2)?.parse().ok();
    let mut rates = lines.map_while(Result::ok).filter_map(rate);

    rates.nth(WARM_UP_SECONDS - 1);
    let [mut without, mut with] = [[0.0; TRIALS]; 2];
    for (second, runs) in (0..TRIALS * seconds).zip(TURNS.into_iter().cycle()) {
        signal(agents, if runs { SIGCONT } else { SIGSTOP });
        let (side, rate) = (if runs { &mut with } else { &mut without }, rates.next());
        side[second / seconds] += rate.unwrap_or(f64::NAN) / 1e3 / (seconds / 2) as f64;
    }
    signal(agents, SIGCONT);
    ensure!(child.wait()?.success(), "pgbench failed");

    let costs = ratios(&with, &without).iter().map(|share| (1.0 - share) * 100.0).collect();
    print(&format!("{name}, transactions"), "k/s", None, with.into());
    print("  with no agents", "k/s", None, without.into());
    print("  the agents' cost", "%", Some(3.0), costs);
    Ok(())
}

/// Straight to the primary.
pub fn pgbench(dev: &Dev, words: &str) -> Result<Command> {
    let mut command = Command::new(dev.pg_bin.join("pgbench"));
    command.args(words.split_whitespace()).arg(dev.status()?.primary()?.url);
    Ok(command)
}
