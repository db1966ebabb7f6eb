//! What a restore and an import have in common: one Job at a time fills the first volume of a new
//! cluster, and its instances are made only when that has ended.

use jiff::SignedDuration;
use pgkeel_api::{Phase, Problem, RestoreStatus, Run, names};
use pgkeel_backup::Failure;
use pgkeel_backup::job::{Done, Work};
use pgkeel_bundle::instance_name;
use serde_json::json;

use super::{Facts, job, run};
use crate::cluster::instances_with_volumes;

const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(10);

/// One of the two ways.
pub struct Filling {
    /// Such as `restore`, `Restore` and `restored`.
    pub words: [&'static str; 3],
    /// The reasons for not being ready: while it goes on, and once it has failed.
    pub reasons: [&'static str; 2],
    pub most_attempts: i32,
}

impl Filling {
    /// Whether there is still something to do. A cluster that has data of its own is left as it is.
    pub fn is_wanted(&self, facts: &Facts, status: &mut RestoreStatus) -> bool {
        let (seen, first) = (facts.seen, instance_name(facts.seen.name(), 0));
        if seen.cluster.is_restored() {
            return false;
        }
        let is_empty =
            seen.awaits_restore() && instances_with_volumes(seen).iter().all(|it| *it == first);
        if !is_empty {
            self.skip(facts, status);
        }
        is_empty
    }

    fn skip(&self, facts: &Facts, status: &mut RestoreStatus) {
        let [_, verb, done] = self.words;
        let why = format!(
            "nothing was {done}, because the cluster's volumes already hold data, and it runs on that. \
             {verb} under another name, or delete the cluster and its data volumes first"
        );
        run::end(&mut status.run, Err(&why), facts.now);
        status.skipped = true;
    }

    /// Begins an attempt, and returns the order for its Job, which has no repository yet.
    pub fn begin<'a>(
        &self,
        facts: &Facts<'a>,
        status: &mut RestoreStatus,
        work: Work,
    ) -> job::Order<'a> {
        let (cluster, prefix) = (&facts.seen.cluster, [facts.seen.name(), self.words[0]].join("-"));
        let name = job::name(&prefix, &status.intent, status.run.attempts + 1);
        run::begin(&mut status.run, name.clone(), facts.now);
        job::Order {
            name,
            owner: job::owner("PostgresCluster", &cluster.metadata),
            work,
            image: &cluster.spec.image,
            repository: None,
            has_server: false,
            data: Some(json!({"persistentVolumeClaim": {"claimName": claim(facts)}})),
        }
    }

    /// Takes in the result of a Job.
    pub fn end(&self, facts: &Facts, status: &mut RestoreStatus, result: Result<Done, Failure>) {
        match result {
            Ok(done) if done.backup.is_none() => self.skip(facts, status),
            Ok(done) => run::end(&mut status.run, Ok(&done.message), facts.now),
            Err(failure) => {
                run::end(&mut status.run, Err(&failure.message), facts.now);
                if !failure.is_lasting && status.run.attempts < self.most_attempts {
                    status.run.phase = Phase::Pending;
                }
            }
        }
    }

    /// Why the cluster is not ready.
    pub fn problem(&self, run: &Run, progress: Option<i32>) -> Problem {
        let ([noun, ..], [going, failed], message) = (self.words, self.reasons, &run.message);
        let progress = progress.map(|it| format!(" {it}% is copied.")).unwrap_or_default();
        match run.phase {
            Phase::Failed => Problem::new(failed, format!("The {noun} failed. {message}")),
            _ => Problem::new(going, format!("{going}. {message}{progress}")),
        }
    }
}

/// A change to what was `asked` always starts it again. One to the `rest` spares a running Job,
/// whose source may go away meanwhile. Both are hashes.
pub fn start_over_if_changed(status: &mut RestoreStatus, asked: &str, rest: &str) {
    let intent = format!("{asked}-{rest}");
    let goes_on = status.run.phase == Phase::Running && status.intent.starts_with(asked);
    if status.intent != intent && !goes_on {
        *status = RestoreStatus { intent, ..RestoreStatus::default() };
    }
}

pub fn may_begin(facts: &Facts, run: &Run) -> bool {
    let ended = run.completion_time.as_ref();
    ended.is_none_or(|it| facts.now.duration_since(it.0) >= RETRY_AFTER)
        && !run::is_any_stopping(facts)
}

pub fn claim(facts: &Facts) -> String {
    names::volume(&instance_name(facts.seen.name(), 0))
}
