//! A new cluster's import. As with a restore, its instances are made only when that has ended.

use std::time::Duration;

use jiff::SignedDuration;
use kube::ResourceExt;
use pgkeel_api::{Import, ImportMethod, Phase, Problem, RestoreStatus, Run, names};
use pgkeel_backup::job::Work;
use pgkeel_bundle::instance_name;
use pgkeel_link::digest;
use serde_json::json;

use super::run::{self, Standing};
use super::{Facts, Plan, job};
use crate::cluster::{import, instances_with_volumes};

/// A copy may follow its source for weeks, and each eviction is an attempt.
const MOST_ATTEMPTS: i32 = 20;
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(10);
const DUMP_LIMIT: Duration = Duration::from_hours(7 * 24);

pub fn plan(facts: &Facts, plan: &mut Plan) {
    let (seen, cluster) = (facts.seen, &facts.seen.cluster);
    let Some(spec) = &cluster.spec.import else { return };
    let mut status = cluster.status.as_ref().and_then(|it| it.import.clone()).unwrap_or_default();
    let first = instance_name(seen.name(), 0);
    if cluster.is_restored() {
        // It is read only once.
    } else if !seen.awaits_restore() || instances_with_volumes(seen).iter().any(|it| *it != first) {
        skip(facts, &mut status);
    } else {
        advance(facts, spec, &mut status, plan);
        let Run { phase, message, progress, .. } = &status.run;
        let progress = progress.filter(|it| *it < 100).map(|it| format!(" {it}% is copied."));
        plan.restoring = Some(match phase {
            Phase::Failed => Problem::new("ImportFailed", format!("The import failed. {message}")),
            _ => Problem::new(
                "Importing",
                format!("Importing. {message}{}", progress.unwrap_or_default()),
            ),
        });
    }
    plan.import = Some(status);
}

fn skip(facts: &Facts, status: &mut RestoreStatus) {
    let why = "nothing was imported, because the cluster's volumes already hold data, and it runs on that. \
               Import under another name, or delete the cluster and its data volumes first";
    run::end(&mut status.run, Err(why), facts.now);
    status.skipped = true;
}

fn advance(facts: &Facts, spec: &Import, status: &mut RestoreStatus, plan: &mut Plan) {
    let cluster = &facts.seen.cluster;
    let given = facts.bundle.and_then(|it| Some((it, &it.settings.import.as_ref()?.origin)));
    // The token is there so that the hash gives no hold for guessing the password.
    let credentials = given.map(|(bundle, origin)| (origin, &bundle.settings.gateway_token));
    let asked = digest(&json!([spec, cluster.spec.image]).to_string());
    let rest = json!([cluster.uid(), credentials, cluster.spec.parameters, cluster.spec.storage]);
    let intent = format!("{asked}-{}", digest(&rest.to_string()));
    let goes_on = status.run.phase == Phase::Running && status.intent.starts_with(&asked);
    if status.intent != intent && !goes_on {
        *status = RestoreStatus { intent, ..RestoreStatus::default() };
    }
    let has_rested = |run: &Run| {
        run.completion_time.as_ref().is_none_or(|it| facts.now.duration_since(it.0) >= RETRY_AFTER)
    };
    match (status.run.phase, import(facts.seen)) {
        (Phase::Running, _) => follow(facts, spec, status, plan),
        (Phase::Pending, Some(Err(problem))) => {
            run::end(&mut status.run, Err(&problem.message), facts.now)
        }
        (Phase::Pending, _)
            if given.is_some() && has_rested(&status.run) && !run::is_any_stopping(facts) =>
        {
            begin(facts, spec, status, plan);
        }
        _ => {}
    }
}

fn begin(facts: &Facts, spec: &Import, status: &mut RestoreStatus, plan: &mut Plan) {
    let (seen, attempt) = (facts.seen, status.run.attempts + 1);
    let name = job::name(&format!("{}-import", seen.name()), &status.intent, attempt);
    run::begin(&mut status.run, name.clone(), facts.now);
    let claim = names::volume(&instance_name(seen.name(), 0));
    let order = job::Order {
        name,
        owner: job::owner("PostgresCluster", &seen.cluster.metadata),
        work: match spec.method {
            ImportMethod::Physical => Work::Follow { slot: spec.slot.clone() },
            ImportMethod::Dump => Work::Dump { databases: spec.databases.clone() },
        },
        image: &seen.cluster.spec.image,
        repository: None,
        has_server: false,
        data: Some(json!({"persistentVolumeClaim": {"claimName": claim}})),
    };
    plan.new_jobs.push(job::build(facts, order));
}

fn follow(facts: &Facts, spec: &Import, status: &mut RestoreStatus, plan: &mut Plan) {
    let is_late =
        spec.method == ImportMethod::Dump && run::is_past(&status.run, DUMP_LIMIT, facts.now);
    match run::follow(&mut status.run, facts) {
        Standing::Working if is_late => {
            run::end(&mut status.run, Err(&run::too_late(DUMP_LIMIT)), facts.now)
        }
        // It learns of a promotion from the bundle.
        Standing::Working => {
            let job = status.run.job.as_ref().and_then(|it| facts.jobs.all.get(it));
            plan.refresh = job.zip(facts.bundle).and_then(|(job, bundle)| {
                let is_new = job.bundle_revision.as_ref() != Some(&bundle.revision);
                Some((job.pod.clone().filter(|_| is_new)?, bundle.revision.clone()))
            });
        }
        Standing::Ended(Ok(done)) if done.backup.is_none() => skip(facts, status),
        Standing::Ended(Ok(done)) => run::end(&mut status.run, Ok(&done.message), facts.now),
        Standing::Ended(Err(failure)) => {
            run::end(&mut status.run, Err(&failure.message), facts.now);
            if !failure.is_lasting && status.run.attempts < MOST_ATTEMPTS {
                status.run.phase = Phase::Pending;
            }
        }
    }
}
