//! `pgkeel-simulator FIRST [COUNT]` runs seeds on every core. A single seed is traced.

use std::process::ExitCode;
use std::thread;

use pgkeel_simulator::{Totals, run};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok(&[seed]) => (seed, 1),
        Ok(&[first, count]) => (first, count),
        _ => {
            eprintln!("usage: pgkeel-simulator FIRST_SEED [COUNT]");
            return ExitCode::from(2);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (mut totals, mut violations) = (Totals::default(), 0);
    thread::scope(|scope| {
        let (results, received) = std::sync::mpsc::sync_channel(cores);
        for core in 0..cores {
            let results = results.clone();
            let seeds = (first..first.saturating_add(count)).skip(core).step_by(cores);
            scope.spawn(move || {
                seeds
                    .map(|seed| (seed, run(seed, None, count == 1)))
                    .try_for_each(|it| results.send(it))
            });
        }
        drop(results);
        for (seed, result) in received {
            match result {
                Ok(run) => totals += run,
                Err(violation) => {
                    println!("seed {seed}: {violation}");
                    violations += 1;
                }
            }
        }
    });
    println!("{count} seeds, {violations} violations; {totals:?}");
    if violations == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
