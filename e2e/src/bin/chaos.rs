//! `cargo xtask chaos`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pgkeel_e2e::{chaos, given};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (seed, faults) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["check", history] => {
            let verdict = chaos::check(Path::new(history))?;
            println!("{verdict}");
            ensure!(verdict.broken.is_empty(), "a guarantee was broken");
            return Ok(());
        }
        [] => ("1", "300"),
        [seed] => (seed, "300"),
        [seed, faults] => (seed, faults),
        _ => bail!("usage: cargo xtask chaos [SEED [FAULTS]], or cargo xtask chaos check HISTORY"),
    };
    let seed = seed.parse().with_context(|| format!("the seed {seed:?} is not a whole number"))?;
    let faults = faults.parse().with_context(|| format!("{faults:?} is not a number of faults"))?;
    chaos::run(chaos::plan::rounds(seed), faults, &given("PGKEEL_CHAOS_DIR")?)
}
