//! A minute of `cargo xtask chaos`.

use pgkeel_e2e::chaos::{self, plan};

#[test]
fn alone_the_guarantees_hold_and_the_checker_catches_async() -> anyhow::Result<()> {
    let dir = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("chaos");
    chaos::run(plan::sample(1), usize::MAX, &dir)
}
