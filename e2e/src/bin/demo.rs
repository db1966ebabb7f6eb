//! `cargo xtask demo`.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal::SIGKILL;
use pgkeel_e2e::{Dev, Ledger, output, signal};

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => on_this_machine(),
        [_kubernetes, only @ ..] => pgkeel_e2e::failures::show(only),
    }
}

fn on_this_machine() -> Result<()> {
    println!("Starting three instances and a proxy, as `pgkeel dev up` does.");
    let dev = Dev::up("")?;
    println!("Four clients insert through the proxy, and note each commit that is acknowledged.\n");

    let mut lost = event(&dev, "Switchover", || output(&mut dev.command("switchover")?).map(drop))?;
    lost += event(&dev, "Primary killed", || {
        let before = dev.status()?;
        signal(&[before.primary()?.postgres], SIGKILL);
        dev.await_failover(&before).map(drop)
    })?;

    let status = output(&mut dev.command("status")?)?;
    let shown: Vec<_> = status.lines().filter(|line| !line.starts_with("URL")).collect();
    println!(
        "\n{}\n\nThe cluster is now removed. To keep one: cargo run --bin pgkeel -- dev up",
        shown.join("\n")
    );
    ensure!(lost == 0, "{lost} acknowledged commits were lost");
    Ok(())
}

/// Writes through `fault`, prints what was measured, and returns how many commits were lost.
fn event(dev: &Dev, name: &str, fault: impl FnOnce() -> Result<()>) -> Result<usize> {
    let (database, from) = (dev.database()?, dev.await_ready()?.primary()?.name);
    let ledger = Ledger::start(&database)?;
    fault()?;
    ledger.await_writes()?;
    let to = dev.await_ready()?.primary()?.name;
    let audit = ledger.audit(&database)?;
    println!(
        "{name:<15} {from} -> {to}   pause {:.2} s   {} errors   {} commits acknowledged, {} lost",
        audit.longest_pause.as_secs_f64(),
        audit.errors,
        audit.acknowledged,
        audit.lost,
    );
    Ok(audit.lost)
}
