//! `cargo xtask bench status`: how long `pgkeel status` takes, from its start to its end.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use pgkeel_e2e::lab::{Namespace, shop};
use pgkeel_e2e::{Dev, output};
use serde_json::json;

use crate::print;

const RUNS: usize = 50;

pub fn on_this_machine() -> Result<()> {
    let dev = Dev::up("")?;
    time("status, with --dir", dev.command("status")?)
}

pub fn on_the_lab() -> Result<()> {
    let ns = Namespace::exclusive("bench")?;
    ns.deploy(&shop(json!({})))?;
    time("status, on Kubernetes", ns.pgkeel("status")?)
}

fn time(name: &str, mut command: Command) -> Result<()> {
    let mut once = || {
        let began = Instant::now();
        let screen = output(&mut command)?;
        let took = began.elapsed().as_secs_f64();
        // Only an agent knows its disk, so a run that left one out does not count.
        ensure!(screen.matches("% of ").count() == 3, "{screen}");
        Ok(took * 1000.0)
    };
    print(name, "ms", Some(300.0), (0..RUNS).map(|_| once()).collect::<Result<_>>()?);
    Ok(())
}
