//! A new cluster's restore. Its instances are made only when that has ended.

use jiff::SignedDuration;
use kube::ResourceExt;
use pgkeel_api::{Phase, Problem, Restore, RestoreStatus, names, parse_time};
use pgkeel_backup::catalog::Target;
use pgkeel_backup::job::Work;
use pgkeel_bundle::instance_name;
use pgkeel_link::digest;
use serde_json::json;

use super::run::{self, Standing};
use super::{Facts, Plan, job};
use crate::cluster::{has_older_volume, instances_with_volumes, source};

const MOST_ATTEMPTS: i32 = 5;
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(10);

pub fn plan(facts: &Facts, plan: &mut Plan) {
    let cluster = &facts.seen.cluster;
    let Some(spec) = &cluster.spec.restore else { return };
    let mut status = cluster.status.as_ref().and_then(|it| it.restore.clone()).unwrap_or_default();
    let first = instance_name(facts.seen.name(), 0);
    if cluster.is_restored() {
        plan.restore = Some(status);
        return;
    }
    if !facts.seen.awaits_restore()
        || instances_with_volumes(facts.seen).iter().any(|it| *it != first)
    {
        skip(facts, &mut status);
    } else {
        advance(facts, spec, &mut status, plan);
        let progress =
            status.run.progress.map(|it| format!(" {it}% is copied.")).unwrap_or_default();
        plan.restoring = Some(match status.run.phase {
            Phase::Failed => {
                Problem::new("RestoreFailed", format!("The restore failed. {}", status.run.message))
            }
            _ => Problem::new("Restoring", format!("Restoring. {}{progress}", status.run.message)),
        });
    }
    plan.restore = Some(status);
}

fn skip(facts: &Facts, status: &mut RestoreStatus) {
    let why = "nothing was restored, because the cluster's volumes already hold data, and it runs on that. \
               Restore under another name, or delete the cluster and its data volumes first";
    run::end(&mut status.run, Err(why), facts.now);
    status.skipped = true;
}

fn target(spec: &Restore) -> Result<Target, String> {
    Ok(match (&spec.time, &spec.lsn, &spec.backup) {
        (Some(time), ..) => Target::Time(parse_time(time)?),
        (_, Some(lsn), _) => Target::Lsn(lsn.parse()?),
        (.., Some(name)) => Target::Backup(name.clone()),
        _ => Target::End,
    })
}

fn advance(facts: &Facts, spec: &Restore, status: &mut RestoreStatus, plan: &mut Plan) {
    let cluster = &facts.seen.cluster;
    // The bundle has the credentials, and its revision gives no hold for guessing them.
    let given = facts.bundle.and_then(|it| it.settings.restore.as_ref());
    let salt = facts.bundle.map(|it| &it.certificates.replicator);
    let custom = cluster.spec.backups.as_ref().map(|it| &it.job);
    let intent = digest(
        &json!([
            cluster.uid(),
            spec,
            cluster.spec.image,
            custom,
            given.map(|it| &it.repository),
            salt
        ])
        .to_string(),
    );
    // Once it runs, only a change to the spec starts it again. Its source may go away meanwhile.
    let asked = digest(&json!([spec, cluster.spec.image]).to_string());
    let intent = format!("{asked}-{intent}");
    if status.intent != intent
        && !(status.run.phase == Phase::Running && status.intent.starts_with(&asked))
    {
        *status = RestoreStatus { intent, ..RestoreStatus::default() };
    }
    match status.run.phase {
        Phase::Running => match run::follow(&mut status.run, facts) {
            Standing::Working if run::is_past(&status.run, spec.deadline(), facts.now) => {
                run::end(&mut status.run, Err(&run::too_late(spec.deadline())), facts.now)
            }
            Standing::Working => {}
            Standing::Ended(Ok(done)) if done.backup.is_none() => skip(facts, status),
            Standing::Ended(Ok(done)) => run::end(&mut status.run, Ok(&done.message), facts.now),
            Standing::Ended(Err(failure)) => {
                run::end(&mut status.run, Err(&failure.message), facts.now);
                if !failure.is_lasting && status.run.attempts < MOST_ATTEMPTS {
                    status.run.phase = Phase::Pending;
                }
            }
        },
        Phase::Pending => {
            let has_rested = status
                .run
                .completion_time
                .as_ref()
                .is_none_or(|it| facts.now.duration_since(it.0) >= RETRY_AFTER);
            match (target(spec), source(facts.seen), given) {
                (Err(why), ..) | (_, Some(Err(Problem { message: why, .. })), _) => {
                    run::end(&mut status.run, Err(&why), facts.now)
                }
                (Ok(target), _, Some(source)) if has_rested && !run::is_any_stopping(facts) => {
                    if let Some(why) = &source.repository.problem {
                        return run::end(&mut status.run, Err(why), facts.now);
                    }
                    let name = job::name(
                        &format!("{}-restore", facts.seen.name()),
                        &status.intent,
                        status.run.attempts + 1,
                    );
                    run::begin(&mut status.run, name.clone(), facts.now);
                    let claim = names::volume(&instance_name(facts.seen.name(), 0));
                    // An older volume may be where no pod can mount the repository's too.
                    let looks_first = status.run.attempts == 1
                        && source.repository.volume.is_some()
                        && has_older_volume(facts.seen, &claim);
                    plan.new_jobs.push(job::build(
                        facts,
                        job::Order {
                            name,
                            owner: job::owner("PostgresCluster", &cluster.metadata),
                            work: if looks_first { Work::Look } else { Work::Restore(target) },
                            image: &cluster.spec.image,
                            repository: Some(&source.repository),
                            has_server: source.cluster.is_some(),
                            data: Some(json!({"persistentVolumeClaim": {"claimName": claim}})),
                        },
                    ));
                }
                _ => {}
            }
        }
        Phase::Completed | Phase::Failed => {}
    }
}
