//! `cargo xtask bench`: the figures in `docs/performance.md`.

mod backup;
mod failover;
mod inject;
mod overhead;
mod proxy;
mod race;
mod saturation;
mod scale;
mod status;
mod writers;

use anyhow::{Context, Result, bail};

const TRIALS: usize = 5;

fn main() -> Result<()> {
    println!("{:<50} {:>10} {:>16} {:>9}", "", "median", "range", "at most");
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "failover" => failover::on_this_machine(),
        "failover-lab" => failover::on_the_lab(),
        "inject-lab" => inject::on_the_lab(),
        "patroni" => race::on_this_machine(),
        "overhead" => overhead::on_this_machine(),
        "saturation" => saturation::on_this_machine(),
        "proxy" => proxy::on_this_machine(),
        "backup-lab" => backup::on_the_lab(),
        "scale" => scale::on_this_machine(),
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

/// Round by round, since the machine's speed drifts.
fn ratios(these: &[f64], others: &[f64]) -> Vec<f64> {
    these.iter().zip(others).map(|(this, other)| this / other).collect()
}

/// All of a benchmark's parts, or the one that `PGKEEL_PART` names.
fn chosen<T, const N: usize>(parts: [(&str, T); N]) -> Result<Vec<(&str, T)>> {
    let Ok(only) = std::env::var("PGKEEL_PART") else { return Ok(parts.into()) };
    let names = parts.each_ref().map(|(name, _)| *name);
    anyhow::ensure!(names.contains(&only.as_str()), "PGKEEL_PART must be one of {names:?}");
    Ok(parts.into_iter().filter(|(name, _)| *name == only).collect())
}

/// A count that the environment may override.
fn setting(variable: &str, default: usize) -> Result<usize> {
    let Ok(text) = std::env::var(variable) else { return Ok(default) };
    let count = text.parse().ok().filter(|it| *it > 0);
    count.with_context(|| format!("{variable} must be a whole number above 0, not {text:?}"))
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
