//! `cargo xtask bench patroni`: ours and Patroni, in turns, through the same events.

mod chart;
mod orphans;
mod phases;
mod runner;

use anyhow::{Context, Result, anyhow};
use pgkeel_e2e::given;
use serde_json::json;

use crate::{chosen, print, ratios, setting};
use runner::{Runner, Trial};

const ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Frozen,
    Killed,
    Switchover,
}

const EVENTS: [(&str, Event); 3] =
    [("frozen", Event::Frozen), ("killed", Event::Killed), ("switchover", Event::Switchover)];

impl Event {
    fn title(self) -> &'static str {
        match self {
            Self::Frozen => "Primary's host frozen",
            Self::Killed => "Postgres killed",
            Self::Switchover => "Switchover",
        }
    }
}

/// One cluster's trials of one event.
struct Lane {
    name: &'static str,
    is_ours: bool,
    trials: Vec<Trial>,
}

impl Lane {
    fn pauses(&self) -> Vec<f64> {
        self.trials.iter().map(|it| it.audit.longest_pause.as_secs_f64()).collect()
    }
}

pub fn on_this_machine() -> Result<()> {
    let (events, rounds) = (chosen(EVENTS)?, setting("PGKEEL_ROUNDS", ROUNDS)?);
    orphans::adopt()?;
    let starts: [fn() -> Result<Runner>; 4] = [
        || Runner::ours("pgkeel, defaults", ""),
        || Runner::ours("pgkeel, detectAfter 1s", "--detect-after 1s"),
        || Runner::patroni("Patroni, defaults", json!({})),
        || {
            // It raises a lower `ttl` or `loop_wait` to these.
            let settings = json!({"ttl": 20, "loop_wait": 1, "retry_timeout": 3});
            Runner::patroni("Patroni, fastest", settings)
        },
    ];
    let runners = at_once(&starts, |start| start())?;

    let mut results = Vec::new();
    for (name, event) in events {
        // `detectAfter` matters only when the primary falls silent.
        let is_in = |(index, _): &(usize, _)| *index != 1 || event == Event::Frozen;
        let field: Vec<_> = runners.iter().enumerate().filter(is_in).map(|(_, it)| it).collect();
        let lanes = race(&field, event, rounds).context(name)?;
        print_event(event, &lanes);
        results.push((event.title(), lanes));
    }
    if results.len() == EVENTS.len() && rounds >= ROUNDS {
        let file = given("PGKEEL_CHART")?;
        std::fs::write(&file, chart::draw(&results))?;
        println!("Wrote {}", file.display());
    }
    Ok(())
}

/// A turn begins only when every cluster is whole and idle again.
fn race(field: &[&Runner], event: Event, rounds: usize) -> Result<Vec<Lane>> {
    let (ours, theirs): (Vec<&Runner>, _) = field.iter().partition(|it| it.is_ours());
    let lane = |it: &&Runner| Lane { name: it.name, is_ours: it.is_ours(), trials: Vec::new() };
    let mut lanes: Vec<_> = ours.iter().chain(&theirs).map(lane).collect();
    let run = |runner: &&Runner| runner.run(event).context(runner.name);
    for _ in 0..rounds {
        let mut trials = ours.iter().map(run).collect::<Result<Vec<_>>>()?;
        trials.extend(match event {
            // They only wait for their leases to end, which is at different times.
            Event::Frozen => at_once(&theirs, run)?,
            _ => theirs.iter().map(run).collect::<Result<_>>()?,
        });
        lanes.iter_mut().zip(trials).for_each(|(lane, trial)| lane.trials.push(trial));
    }
    Ok(lanes)
}

fn at_once<T: Sync, U: Send>(all: &[T], work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = all.iter().map(|it| scope.spawn(|| work(it))).collect();
        threads.into_iter().map(|it| it.join().map_err(|_| anyhow!("a thread panicked"))?).collect()
    })
}

fn print_event(event: Event, lanes: &[Lane]) {
    // For our pauses, and for ours over Patroni's. Each in the order of the lanes.
    let (limits, shares): (&[f64], &[f64]) = match event {
        Event::Frozen => (&[3.6, 1.6], &[1.0 / 7.0]),
        Event::Killed => (&[], &[]),
        Event::Switchover => (&[0.5], &[0.25, 0.25]),
    };
    println!("{}", event.title());
    for (index, lane) in lanes.iter().enumerate() {
        print(&format!("  {}", lane.name), "s", limits.get(index).copied(), lane.pauses());
        if event == Event::Switchover {
            let errors = lane.trials.iter().map(|it| it.audit.errors as f64);
            print("    errors in all", "", lane.is_ours.then_some(0.0), vec![errors.sum()]);
        }
    }
    for (index, lane) in lanes.iter().filter(|it| !it.is_ours).enumerate() {
        let figures = ratios(&lanes[0].pauses(), &lane.pauses());
        print(&format!("  ours over {}", lane.name), "", shares.get(index).copied(), figures);
    }
    for (index, (name, _)) in phases::ALL.iter().enumerate() {
        let figures = lanes[0].trials.iter().filter_map(|it| Some(it.phases?[index]));
        print(&format!("  ours: {name}"), "ms", None, figures.collect());
    }
}
