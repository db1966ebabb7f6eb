//! Playing one round: its operation and its faults, side by side.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::faults::{Damage, Scene};
use super::history::{Event, History, Trial};
use super::plan::{Fault, Operation, Peer, Process, Round, Strike, Victim, Way};
use super::{processes, stage};
use crate::lab::Namespace;
use crate::{eventually, mentions, output, require};

const ISOLATE_PRIMARY: Fault = Fault::Partition(Victim::Primary, Peer::Everyone, Way::Both);
/// Long enough for a wrong election to be held and won.
const TEMPTATION: Duration = Duration::from_secs(4);
/// For the process that shows an operation to be under way.
const CUE_LIMIT: Duration = Duration::from_secs(30);

/// Returns when every fault is over.
pub fn play(round: &Round, ns: &Namespace, scene: &Scene, history: &History) -> Result<()> {
    let trial = match round {
        Round::Storm { .. } => Trial::Nothing,
        Round::Blackout { .. } => Trial::NoClientFails,
        Round::NoQuorum => Trial::NobodyIsPromoted,
        Round::LostPrimary => Trial::AnotherTakesWrites,
    };
    history.note(Event::Began { trial });
    let _in_force = match round {
        Round::Storm { during, strikes } => storm(*during, strikes, ns, scene, history)?,
        Round::Blackout { strikes } => storm(None, strikes, ns, scene, history)?,
        Round::NoQuorum => without_quorum(ns, scene, history)?,
        Round::LostPrimary => vec![depose(scene, history)?],
    };
    history.note(Event::Healed);
    Ok(())
}

fn storm(
    during: Option<Operation>,
    strikes: &[Strike],
    ns: &Namespace,
    scene: &Scene,
    history: &History,
) -> Result<Vec<Damage>> {
    let mut held_up = None;
    let mut switchover = None;
    match during {
        Some(Operation::Switchover) => switchover = Some(ns.pgkeel("switchover")?),
        Some(Operation::Scale(instances)) => stage::change(ns, json!({"instances": instances}))?,
        Some(Operation::Roll) => {
            let annotations = json!({"test/rolled-at": history.now().to_string()});
            stage::change(ns, json!({"podTemplate": {"metadata": {"annotations": annotations}}}))?;
        }
        Some(Operation::Backup) => {
            stage::ask_for_backup(ns, &format!("at-{:.0}", history.now()))?;
            cue(scene, "pgkeel job")?;
        }
        Some(Operation::Rewind) => {
            drop(depose(scene, history)?);
            // It would be over before the first fault.
            held_up = Some(Damage::freeze(cue(scene, "pg_rewind")?));
        }
        None => {}
    }
    thread::scope(|scope| {
        scope.spawn(|| switchover.as_mut().map(output));
        scope.spawn(|| held_up.take().inspect(|_| sleep(Duration::from_secs(2))).map(drop));
        for &Strike { after, lasts, fault } in strikes {
            scope.spawn(move || {
                sleep(after);
                let began = Instant::now();
                if let Ok(_in_force) = inflict(scene, history, fault, lasts) {
                    sleep(lasts.saturating_sub(began.elapsed()));
                }
            });
        }
    });
    Ok(Vec::new())
}

/// Only a fault that took effect enters the history.
fn inflict(scene: &Scene, history: &History, fault: Fault, lasts: Duration) -> Result<Damage> {
    let (at, primary) = (history.now(), scene.name(Victim::Primary));
    let span = if lasts.is_zero() { String::new() } else { format!(" for {lasts:.1?}") };
    let fault_words = format!("{fault:?}{span}, with {primary} as the primary");
    let damage = scene.inflict(fault, lasts);
    match &damage {
        Ok(_) => println!("{at:7.1}   {fault_words}"),
        Err(why) => println!("{at:7.1}   not done: {fault:?}: {why:#}"),
    }
    damage.inspect(|_| history.note(Event::Struck { fault: fault_words }))
}

/// Cuts the primary off until another takes writes. If none does, the checker will say so.
fn depose(scene: &Scene, history: &History) -> Result<Damage> {
    let before = scene.clients.newest().timeline;
    let damage = inflict(scene, history, ISOLATE_PRIMARY, Duration::ZERO)?;
    eventually("a new primary", || require(scene.clients.newest().timeline > before)).ok();
    Ok(damage)
}

fn without_quorum(ns: &Namespace, scene: &Scene, history: &History) -> Result<Vec<Damage>> {
    let (gone, left) = ([Victim::Standby(0), Victim::Primary], scene.name(Victim::Standby(1)));
    let mut missing = gone.map(|it| scene.name(it)).to_vec();
    missing.sort();
    let freeze = |it| inflict(scene, history, Fault::Freeze(Process::WholePod(it)), Duration::ZERO);
    let in_force = gone.into_iter().map(freeze).collect::<Result<_>>()?;
    let mut status = String::new();
    let is_explained = || {
        status = ns.status()?.text("message").to_owned();
        mentions(&status, &[&missing.join(", ")])
    };
    eventually("status to name them", is_explained).ok();
    sleep(TEMPTATION);
    let is_promoted = ns.exec(&left, "psql -XAtc 'SELECT pg_is_in_recovery()'")?.trim() == "f";
    history.note(Event::Witnessed { missing, is_promoted, status });
    Ok(in_force)
}

/// Waits for a process that has `words` in its command line.
fn cue(scene: &Scene, words: &str) -> Result<Vec<i32>> {
    let began = Instant::now();
    while began.elapsed() < CUE_LIMIT {
        let found = processes::within(&scene.pods(|_| true)?, |line| line.contains(words));
        if !found.is_empty() {
            return Ok(found);
        }
        sleep(Duration::from_millis(20));
    }
    println!("          no {words} was seen");
    Ok(Vec::new())
}
