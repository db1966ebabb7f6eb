//! The commands that go with the manual.

use anyhow::{Context, Result};

use crate::dist;
use crate::lab::{self, Lab};
use crate::shell::{cargo, command, run, target};

pub fn demo(only: &[&str]) -> Result<()> {
    lab::can_run().context("this demo cannot run here; `cargo xtask demo` needs no lab")?;
    run(&mut cargo("build --workspace --locked --bin demo"))?;
    let mut demo = command(target().join("debug/demo"), "--kubernetes");
    Lab::open()?.run(demo.args(only).env("PGKEEL", dist()?))
}

/// The test that finds drift also mends it, so that this program need not link the types.
pub fn reference() -> Result<()> {
    run(cargo("test --quiet --workspace --locked --test reference").env("PGKEEL_REWRITE", "1"))
}
