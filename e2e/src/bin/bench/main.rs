//! `cargo xtask bench`: the figures in `docs/performance.md`.

mod backup;
mod failover;
mod inject;
mod proxy;
mod status;

use anyhow::{Context, Result, bail};

const TRIALS: usize = 5;

fn main() -> Result<()> {
    println!("{:<50} {:>10} {:>16} {:>9}", "", "median", "range", "at most");
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "failover" => failover::on_this_machine(),
        "failover-lab" => failover::on_the_lab(),
        "inject-lab" => inject::on_the_lab(),
        "proxy" => proxy::on_this_machine(),
        "backup-lab" => backup::on_the_lab(),
        "status" => status::on_this_machine(),
        "status-lab" => status::on_the_lab(),
        other => bail!("there is no benchmark {other:?}"),
    }
}

fn report(
    name: &str,
    unit: &str,
    target: Option<f64>,
    mut trial: impl FnMut() -> Result<f64>,
) -> Result<()> {
    let figures =
        (0..TRIALS).map(|_| trial()).collect::<Result<Vec<_>>>().context(name.to_owned())?;
    print(name, unit, target, figures);
    Ok(())
}

fn print(name: &str, unit: &str, target: Option<f64>, mut figures: Vec<f64>) {
    let median = quantile(&mut figures, 0.5);
    let range = format!("{:.2} to {:.2}", quantile(&mut figures, 0.0), quantile(&mut figures, 1.0));
    let verdict = target
        .map(|target| format!("{target:9.2}  {}", if median <= target { "met" } else { "MISSED" }));
    println!("{name:<50} {median:6.2} {unit:<3} {range:>16} {}", verdict.unwrap_or_default());
}

fn quantile(figures: &mut [f64], share: f64) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[((figures.len() - 1) as f64 * share).round() as usize]
}

/// A line of `/proc/PID/status`, in MiB.
fn memory(pid: impl std::fmt::Display, field: &str) -> Result<f64> {
    let facts = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = facts.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? / 1024.0)
}
