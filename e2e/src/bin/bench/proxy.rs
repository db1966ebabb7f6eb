//! `cargo xtask bench proxy`: ours and PgBouncer in session mode, in turns, on one cluster.

mod crowd;
mod relay;

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pgkeel_e2e::{Dev, Ledger, given, output};

use crate::writers::cheapen_logins;
use crate::{TRIALS, chosen, memory, print, ratios};
use crowd::Crowd;
use relay::{Kind, Relay};

type Part = fn(&Dev) -> Result<()>;

const PARTS: [(&str, Part); 4] =
    [("crowd", crowded), ("rate", rate), ("copy", copy), ("connects", connects)];
const CROWDS: usize = 3;
const CONNECTS: usize = 10_000;

pub fn on_this_machine() -> Result<()> {
    let parts = chosen(PARTS)?;
    let version = output(Command::new(given("PGKEEL_PGBOUNCER")?).arg("--version"))?;
    println!("Beside {}", version.lines().next().unwrap_or_default());
    let dev = Dev::up("-c max_connections=600")?;
    cheapen_logins(&dev.database()?)?;
    parts.into_iter().try_for_each(|(name, part)| part(&dev).context(name))
}

/// One row's figures: ours, then PgBouncer's.
type Figures = [Vec<f64>; 2];

/// Each trial gives a figure for each of `N` rows. The two take turns at going first.
fn in_turns<const N: usize>(
    dev: &Dev,
    rounds: usize,
    trial: impl Fn(&Relay, Kind) -> Result<[f64; N]>,
) -> Result<[Figures; N]> {
    let mut rows = std::array::from_fn(|_| Figures::default());
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            let kind = [Kind::Ours, Kind::PgBouncer][side];
            let figures = trial(&Relay::start(dev, kind)?, kind)?;
            rows.iter_mut().zip(figures).for_each(|(row, figure)| row[side].push(figure));
        }
    }
    Ok(rows)
}

fn print_both(name: &str, unit: &str, target: Option<f64>, [ours, theirs]: Figures) {
    print(name, unit, target, ours);
    print("  PgBouncer", unit, None, theirs);
}

fn print_cost(name: &str, unit: &str, share: f64, figures: Figures) {
    let shares = ratios(&figures[0], &figures[1]);
    print_both(name, unit, None, figures);
    print("  ours over PgBouncer's", "", Some(share), shares);
}

/// The four writers' longest pause, and their errors.
fn switch_over(relay: &Relay) -> Result<[f64; 2]> {
    let successor = relay.dev.await_ready()?.with_role("standby").pop().context("no standby")?;
    let database = relay.database()?;
    let ledger = Ledger::start(&database)?;
    relay.foretell(&successor)?;
    output(relay.dev.command("switchover")?.args(["--to", &successor.name]))?;
    let audit = ledger.verify(&database)?;
    Ok([audit.longest_pause.as_secs_f64(), audit.errors as f64])
}

/// Opening the sessions takes longest, so they serve for the memory too.
fn crowded(dev: &Dev) -> Result<()> {
    let [idle, each, pauses, errors, [waits, _]] = in_turns(dev, CROWDS, |relay, kind| {
        let idle = memory(relay.pid, "VmRSS")?;
        let crowd = Crowd::gather(relay)?;
        let each = (memory(relay.pid, "VmRSS")? - idle) * 1024.0 / crowd::SIZE as f64;
        let [pause, errors] = switch_over(relay)?;
        if kind == Kind::PgBouncer {
            // Its sessions have all been closed.
            return Ok([idle, each, pause, errors, f64::INFINITY]);
        }
        // So that each of them asks again.
        std::thread::sleep(Duration::from_secs(1));
        Ok([idle, each, pause, errors, crowd.longest_wait(relay)?])
    })?;
    print_both("Switchover, 4 writers among 500 open sessions", "s", Some(2.0), pauses);
    print_both("The writers' errors", "", Some(0.0), errors);
    print("The longest wait of any of the 500", "s", Some(2.0), waits);
    print_both("Resident memory, idle", "MiB", Some(8.0), idle);
    print_both("For each idle session", "KiB", Some(32.0), each);
    Ok(())
}

fn rate(dev: &Dev) -> Result<()> {
    output(&mut Relay::start(dev, Kind::Ours)?.pgbench("--initialize --quiet"))?;
    for clients in [1, 16] {
        let [rates, costs] = in_turns(dev, TRIALS, |relay, _| {
            let run = |length: &str| {
                let words = format!("-n -S -M prepared -c {clients} -j 2 {length}");
                relay.cpu_during(|| output(&mut relay.pgbench(&words)))
            };
            // The first fills PgBouncer's pool. The second shows what the logins cost.
            let (_, (logins, _), (cpu, report)) = (run("-t 1")?, run("-t 1")?, run("-T 2")?);
            let count = figure_after(&report, "actually processed: ")?;
            Ok([figure_after(&report, "tps = ")? / 1e3, (cpu - logins) * 1e6 / count])
        })?;
        let shares = ratios(&rates[1], &rates[0]);
        print_both(&format!("pgbench -S -c {clients}, transactions"), "k/s", None, rates);
        print("  PgBouncer's over ours", "", Some(1.0), shares);
        print_cost("CPU per transaction", "µs", 0.9, costs);
    }
    Ok(())
}

fn figure_after(report: &str, label: &str) -> Result<f64> {
    let (_, rest) = report.split_once(label).with_context(|| format!("no {label} in {report}"))?;
    Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
}

fn copy(dev: &Dev) -> Result<()> {
    const ROWS: u32 = 250_000;
    let sql = format!("COPY (SELECT repeat('x', 999) FROM generate_series(1, {ROWS})) TO STDOUT");
    let [costs] = in_turns(dev, TRIALS, |relay, _| {
        let mut psql = Command::new(dev.pg_bin.join("psql"));
        psql.args([&relay.url, "-Xc", &sql]).stdout(Stdio::null());
        let (cpu, status) = relay.cpu_during(|| Ok(psql.status()?))?;
        ensure!(status.success(), "psql failed");
        Ok([cpu * 1e6 / f64::from(ROWS)])
    })?;
    print_cost("CPU per GB of COPY TO, 1 kB rows", "s", 0.5, costs);
    Ok(())
}

fn connects(dev: &Dev) -> Result<()> {
    std::fs::write(dev.scratch().join("set.sql"), "SET app.tenant = 'acme'")?;
    let [growth] = in_turns(dev, 1, |relay, _| {
        let after = |connects: usize| {
            let words =
                format!("-n --connect -M prepared -f set.sql -c 4 -j 4 -t {}", connects / 4);
            output(&mut relay.pgbench(&words))?;
            memory(relay.pid, "VmRSS")
        };
        let warm = after(200)?;
        Ok([after(CONNECTS)? - warm])
    })?;
    // A leak of 27 bytes a session would miss it.
    print_both("Growth over 10,000 connects", "MiB", Some(0.25), growth);
    Ok(())
}
