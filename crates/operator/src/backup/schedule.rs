//! Turning schedules into `PostgresBackup`s. The resources themselves remember what has been done.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kube::ResourceExt;
use pgkeel_api::names::{MANAGED_BY, SCHEDULE_LABEL, SCHEDULED_FOR};
use pgkeel_api::{
    BackupSpec, BackupType, Backups, LocalCluster, PostgresBackup, names, parse_schedule,
};

use super::{Facts, Plan};

/// How many ended resources are kept for each schedule.
const KEPT: usize = 5;

/// The last time that a schedule names up to `at`, and the first after it.
pub fn around(
    spec: &Backups,
    schedule: &str,
    at: Timestamp,
) -> Result<(Timestamp, Timestamp), String> {
    let zone = spec
        .time_zone
        .as_deref()
        .map_or(Ok(TimeZone::UTC), TimeZone::get)
        .map_err(|cause| cause.to_string())?;
    let (cron, at) = (
        parse_schedule(schedule)?,
        Timestamp::from_second(at.as_second()).unwrap_or(at).to_zoned(zone),
    );
    let found = cron
        .find_previous_occurrence(&at, true)
        .and_then(|last| Ok((last, cron.find_next_occurrence(&at, false)?)));
    let (last, next) =
        found.map_err(|_| format!("the schedule {schedule:?} names no day that exists"))?;
    Ok((last.timestamp(), next.timestamp()))
}

pub fn plan(facts: &Facts, spec: &Backups, plan: &mut Plan) {
    let born = facts.seen.cluster.creation_timestamp().map(|it| it.0).unwrap_or_default();
    for repository in &spec.repositories {
        for (nth, (kind, schedule)) in repository.schedules.each().enumerate() {
            let Ok((last, next)) = around(spec, schedule, facts.now) else { continue };
            plan.look_again(next.duration_since(facts.now).unsigned_abs());
            let series = names::shortened(
                &format!("{}-{}-{}", facts.seen.name(), repository.name, kind.short()),
                50,
            );
            let of_series = facts
                .jobs
                .backups
                .iter()
                .filter(|it| it.labels().get(SCHEDULE_LABEL) == Some(&series));
            let (ended, open): (Vec<_>, Vec<_>) =
                of_series.partition(|it| it.status.as_ref().is_some_and(|it| it.run.has_ended()));
            plan.old_backups.extend(ended.iter().rev().skip(KEPT).map(|it| it.name_any()));

            // A new cluster gets one backup at once, and missed times get one between them.
            let due = if nth == 0 { last.max(born) } else { last };
            let done = ended
                .iter()
                .filter_map(|it| it.annotations().get(SCHEDULED_FOR)?.parse::<Timestamp>().ok())
                .max();
            if facts.is_available && open.is_empty() && due >= born && done < Some(due) {
                plan.new_backups.push(scheduled(facts, &series, &repository.name, kind, due));
            }
        }
    }
}

fn scheduled(
    facts: &Facts,
    series: &str,
    repository: &str,
    kind: BackupType,
    due: Timestamp,
) -> PostgresBackup {
    let cluster = LocalCluster { name: facts.seen.name().to_owned() };
    let spec = BackupSpec {
        cluster,
        repository_name: Some(repository.to_owned()),
        kind: Some(kind),
        deadline: None,
    };
    // It has no owner, so that it outlives the cluster as its backup does.
    let mut backup =
        PostgresBackup::new(&format!("{series}-{}", due.strftime("%y%m%d%H%M%S")), spec);
    backup.labels_mut().extend(
        [(SCHEDULE_LABEL, series), MANAGED_BY]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    backup.annotations_mut().insert(SCHEDULED_FOR.to_owned(), due.to_string());
    backup
}
