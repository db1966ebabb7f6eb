//! Overlapping faults on the lab, with real Postgres. docs/reliability.md describes a run.
//!
//! ```text
//! seed ──> plan ──> round ──> faults ──> the lab <── clients
//!                     └──────> history <───────────────┘
//!                                 └──> check
//! ```

mod check;
mod clients;
mod faults;
mod history;
pub mod plan;
mod processes;
mod round;
mod stage;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::Namespace;
use crate::{eventually, require};
pub use check::Verdict;
use clients::{Clients, Route};
use faults::Scene;
use history::{Event, History};
use plan::{Operation, Round};

/// How many rounds back a record is rolled.
const ROLL_BACK: usize = 2;

/// Plays `rounds` until `faults` have taken effect, and then shows that the checker can fail, by
/// the same steps under `Async`. The histories and the logs are left in `dir`.
pub fn run(rounds: impl IntoIterator<Item = Round>, faults: usize, dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir)?;
    let mut ns = Namespace::exclusive("chaos")?;
    let routes = stage::set(&mut ns)?;

    let verdict = act(&ns, &routes, rounds, faults, &dir.join("required.jsonl"));
    stage::keep_evidence(&ns, dir)?;
    let verdict = verdict?;
    println!("\nRequired: {verdict}\n");
    ensure!(verdict.broken.is_empty(), "{verdict}\nThe history and logs are in {}", dir.display());

    stage::change(&ns, json!({"durability": "Async"}))?;
    eventually("commits not to wait", || require(ns.status()?.0["acknowledgements"] == 0))?;
    let verdict = act(&ns, &routes, [Round::LostPrimary], 1, &dir.join("async.jsonl"))?;
    println!("\nAsync, which is expected to lose commits: {verdict}");
    ensure!(verdict.lost() > 0, "the checker saw no loss under Async, so it proves nothing");
    Ok(())
}

pub fn check(history: &Path) -> Result<Verdict> {
    Ok(check::check(&history::read(history)?))
}

fn act(
    ns: &Namespace,
    routes: &[Route],
    rounds: impl IntoIterator<Item = Round>,
    faults: usize,
    file: &Path,
) -> Result<Verdict> {
    ns.await_ready()?;
    eventually("the table", || routes[0].database.query(clients::TABLE))?;
    let history = Arc::new(History::create(file)?);
    let clients = Clients::start(routes, history.clone());
    clients.await_all()?;
    if let Err(why) = endure(ns, clients, &history, rounds, faults) {
        history.note(Event::GaveUp { why: format!("{why:#}") });
    }
    check(file)
}

fn endure(
    ns: &Namespace,
    clients: Clients,
    history: &History,
    rounds: impl IntoIterator<Item = Round>,
    faults: usize,
) -> Result<()> {
    let (mut records, mut has_backups) = (Vec::new(), false);
    for round in rounds {
        let (pods, primary) = (ns.pod_uids()?, clients.newest().instance);
        // The last round brings the cluster back to three.
        if history.faults() >= faults && pods.len() == 3 {
            break;
        }
        records.push(stage::record(ns)?);
        let scene = Scene {
            namespace: &ns.name,
            clients: &clients,
            first_primary: primary,
            instances: pods.into_keys().collect(),
            volumes: stage::volumes(ns)?,
            old_record: &records[records.len().saturating_sub(ROLL_BACK + 1)],
        };
        println!("{:7.1} {round}, after {} faults", history.now(), history.faults());
        has_backups |= matches!(round, Round::Storm { during: Some(Operation::Backup), .. });
        round::play(&round, ns, &scene, history)?;
        recover(ns, &clients)?;
        history.note(Event::Recovered);
    }
    if has_backups {
        stage::take_backup(ns)?;
    }
    stage::audit(ns, clients.stop()?)?.into_iter().for_each(|holds| history.note(holds));
    Ok(())
}

/// Conditions lag behind a fault, so the clients' word comes first and last.
fn recover(ns: &Namespace, clients: &Clients) -> Result<()> {
    clients.await_all()?;
    ns.await_ready()?;
    eventually("every pod to be ready", || stage::is_at_rest(ns))?;
    clients.await_all()
}
