//! `cargo xtask bench failover`. Three instances with the defaults; each trial has a new cluster.

use std::time::Instant;

use anyhow::Result;
use nix::sys::signal::Signal::SIGKILL;
use pgkeel_e2e::lab::{Namespace, shop};
use pgkeel_e2e::{Database, Dev, eventually, require, signal};

use crate::writers::write_through;
use crate::{memory, report};

pub fn on_the_lab() -> Result<()> {
    report("Primary's node cut off, through shop-rw", "s", Some(6.0), node_cut)
}

pub fn on_this_machine() -> Result<()> {
    report(
        "Postgres killed, 1 GB of WAL since its checkpoint",
        "s",
        Some(1.5),
        killed_after_much_wal,
    )?;
    report("dev up, from nothing to ready", "s", Some(5.0), start_up)?;
    report("Agent's resident memory", "MiB", Some(15.0), agent_memory)
}

fn pause(database: &Database, fault: impl FnOnce() -> Result<()>) -> Result<f64> {
    Ok(write_through(database, fault)?.longest_pause.as_secs_f64())
}

fn killed_after_much_wal() -> Result<f64> {
    let dev = Dev::up("-c max_wal_size=8GB -c checkpoint_timeout=1h")?;
    let database = dev.database()?;
    database.query("CREATE TABLE filler (n int, text text)")?;
    let since_checkpoint = "SELECT pg_current_wal_lsn() - redo_lsn FROM pg_control_checkpoint()";
    while database.value(since_checkpoint)?.parse::<u64>()? < 1 << 30 {
        database.query(
            "INSERT INTO filler SELECT n, repeat('x', 1000) FROM generate_series(1, 50000) n",
        )?;
    }
    let primary = dev.status()?.primary()?;
    pause(&database, || {
        signal(&[primary.postgres], SIGKILL);
        Ok(())
    })
}

fn start_up() -> Result<f64> {
    let began = Instant::now();
    let _dev = Dev::up("")?;
    Ok(began.elapsed().as_secs_f64())
}

/// The highest peak among the three agents, after a failover under load.
fn agent_memory() -> Result<f64> {
    let dev = Dev::up("")?;
    let before = dev.status()?;
    pause(&dev.database()?, || {
        signal(&[before.primary()?.postgres], SIGKILL);
        Ok(())
    })?;
    let status = dev.await_ready()?;
    let mut highest: f64 = 0.0;
    for instance in [status.with_role("primary"), status.with_role("standby")].concat() {
        highest = highest.max(memory(instance.agent, "VmHWM")?);
    }
    Ok(highest)
}

fn node_cut() -> Result<f64> {
    let mut namespace = Namespace::exclusive("bench")?;
    let primary = namespace.deploy(&shop(serde_json::json!({})))?.primary()?.name;
    let (node, database) = (namespace.node_of(&primary)?, namespace.read_write()?);
    let pause = pause(&database, || namespace.cut(&node))?;
    namespace.heal(&node)?;
    eventually("another primary", || require(namespace.await_ready()?.primary()?.name != primary))?;
    Ok(pause)
}
