//! Importing a running Postgres. Like a restore, it leaves data for the first instance.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pgkeel_bundle::{Bundle, Promotion};
use pgkeel_postgres::control::Control;
use pgkeel_postgres::import::{Follower, Head, Importer, Replayed};
use pgkeel_postgres::process::Runner;
use pgkeel_postgres::programs::Programs;
use tokio::time::sleep;

use super::restore::{RESTORED_DIR, existing_data, remove};
use super::{Done, NETWORK_LIMIT, STANDING, Task, tell, tell_progress};
use crate::Failure;

const WORK_DIR: &str = "importing";
const EVERY: Duration = Duration::from_secs(1);
/// The operator sees only the end of the log, and Postgres writes there too.
const RETELL_EVERY: Duration = Duration::from_secs(30);
/// How long the source must have committed nothing for its applications to count as stopped.
const QUIET: Duration = Duration::from_secs(3);
/// The source has more, and none of it comes: it has recycled that WAL, or left our timeline.
const STALL_LIMIT: Duration = Duration::from_secs(300);
const CLOSE_BYTES: u64 = 16 << 20;

pub async fn dump(task: &Task, bundle: &Bundle, asked: &[String]) -> Result<Done, Failure> {
    if let Some(left_alone) = existing_data(task) {
        return Ok(left_alone);
    }
    let (importer, entry) = (importer(task, bundle)?, asked.first().map_or("postgres", |it| it));
    let (theirs, ours) =
        (await_source(&importer, Some(entry)).await?, importer.runner.programs.major);
    if theirs > ours {
        return Err(Failure::lasting(format!(
            "the source is Postgres {theirs}, and the image has {ours}; use an image of {theirs} or later"
        )));
    }
    let databases =
        if asked.is_empty() { importer.databases(entry).await? } else { asked.to_vec() };
    remove(&task.volume.join(WORK_DIR))?;
    fs::create_dir_all(&importer.data)?;
    let tell_database = |nth: usize| {
        tell_progress((nth * 100 / databases.len()) as u8);
        tell(format_args!("{STANDING}copying the database {:?}", databases[nth]));
    };
    let has_passwords = importer.dump(&databases, tell_database).await.map_err(|cause| {
        let message = format!("{cause:#}");
        let is_cut = ["connection", "SSL"].iter().any(|it| message.contains(it));
        if is_cut { Failure::passing(message) } else { Failure::lasting(message) }
    })?;
    let caveat = if has_passwords {
        ""
    } else {
        ". The source gave no passwords, so only declared roles have one"
    };
    finish(
        task,
        &importer,
        format!("copied the roles and {databases:?} from Postgres {theirs}{caveat}"),
    )
}

pub async fn follow(task: &Task, bundle: &Bundle, slot: Option<&str>) -> Result<Done, Failure> {
    if let Some(left_alone) = existing_data(task) {
        return Ok(left_alone);
    }
    let importer = importer(task, bundle)?;
    // A pod that was evicted goes on with the copy that it had made.
    let copied = Control::read(&importer.data).ok().map(|it| it.system_id);
    if copied.is_none() || importer.head().await.is_ok_and(|it| Some(it.system_id) != copied) {
        copy(task, &importer, slot).await?;
    }
    let follower = importer.follow(slot).await?;
    let message = tokio::select! {
        message = await_promotion(task, &importer, &follower) => message?,
        why = follower.ended() => return Err(Failure::lasting(format!("Postgres cannot run on the copy: {why}"))),
    };
    tell(format_args!("{STANDING}promoting the copy"));
    follower.promote().await?;
    finish(task, &importer, message)
}

async fn copy(task: &Task, importer: &Importer<'_>, slot: Option<&str>) -> Result<(), Failure> {
    let (theirs, ours) = (await_source(importer, None).await?, importer.runner.programs.major);
    if theirs != ours {
        return Err(Failure::lasting(format!(
            "the source is Postgres {theirs}, and the image has {ours}; use an image of {theirs}, or method Dump"
        )));
    }
    let draft = importer.data.with_file_name("copying");
    remove(&task.volume.join(WORK_DIR))?;
    tell(format_args!("{STANDING}copying the source's files"));
    importer.copy_files(&draft, slot, tell_progress).await?;
    if fs::read_dir(draft.join("pg_tblspc"))?.next().is_some() {
        return Err(Failure::lasting(
            "the source has tablespaces; use method Dump, which merges them",
        ));
    }
    Ok(fs::rename(draft, &importer.data)?)
}

/// Returns what the copy holds, once it is to be promoted.
async fn await_promotion(
    task: &Task,
    importer: &Importer<'_>,
    follower: &Follower<'_>,
) -> Result<String, Failure> {
    let (mut commits, mut wal, mut told) =
        (Steady::new(None), Steady::new(None), Steady::new(String::new()));
    loop {
        let promotion = Bundle::read(&task.bundle)?.settings.import.and_then(|it| it.promotion);
        let (head, replayed) = (importer.head().await, follower.replayed().await);
        let quiet_for = commits.track(replayed.as_ref().ok().map(|it| it.last_commit.clone()));
        let both = head.as_ref().ok().zip(replayed.as_ref().ok());
        let apart = both.filter(|(head, it)| {
            head.flushed.timeline != it.end.timeline
                || head.flushed.lsn.ahead_of(it.end.lsn) > CLOSE_BYTES
        });
        let is_stalled = wal.track(apart.map(|(_, it)| it.end)) > STALL_LIMIT && apart.is_some();
        if is_stalled || both.is_some_and(|(head, it)| head.system_id != it.system_id) {
            fs::rename(&importer.data, importer.data.with_file_name("stale"))?;
            return Err(Failure::passing(
                "the source no longer has the WAL that the copy needs; if that recurs, give spec.import a slot",
            ));
        }
        match judge(promotion, &head, &replayed, quiet_for >= QUIET) {
            Ok(message) => return Ok(message),
            Err(standing) => {
                if told.value != standing || told.since.elapsed() > RETELL_EVERY {
                    tell(format_args!("{STANDING}{standing}"));
                    told = Steady::new(standing);
                }
            }
        }
        sleep(EVERY).await;
    }
}

/// What the copy holds if it is to be promoted now, or else what it waits for.
fn judge(
    promotion: Option<Promotion>,
    head: &Result<Head>,
    replayed: &Result<Replayed>,
    is_quiet: bool,
) -> Result<String, String> {
    let replayed =
        replayed.as_ref().map_err(|cause| format!("replaying the copy's WAL ({cause})"))?;
    if promotion == Some(Promotion::Now) {
        return Ok(format!(
            "promoted by force, at {} or later; the source may have more",
            replayed.end.lsn
        ));
    }
    let head = head.as_ref().map_err(|cause| {
        format!("waiting for the source, which does not answer; if it is gone for good, run `pgkeel promote --force` ({cause})")
    })?;
    let behind = head.flushed.lsn.ahead_of(replayed.end.lsn);
    let is_level = (head.system_id, head.flushed) == (replayed.system_id, replayed.end);
    Err(match promotion {
        _ if behind > CLOSE_BYTES => {
            format!("following the source, and {} MiB behind", behind >> 20)
        }
        _ if head.flushed.timeline != replayed.end.timeline => {
            "following the source to its new timeline".into()
        }
        None => {
            "following the source, and caught up. Stop its applications, and run `pgkeel promote`"
                .into()
        }
        Some(_) if head.is_standby => {
            "waiting, since the source is a standby; import from its primary".into()
        }
        Some(_) if is_level && is_quiet && !replayed.has_open_writes => {
            return Ok(format!(
                "promoted with every commit of the source, up to {}",
                replayed.end.lsn
            ));
        }
        Some(_) => "waiting for the source to stop taking writes; stop its applications".into(),
    })
}

/// How long something has stayed the same.
struct Steady<T> {
    value: T,
    since: Instant,
}

impl<T: PartialEq> Steady<T> {
    fn new(value: T) -> Self {
        Self { value, since: Instant::now() }
    }

    fn track(&mut self, value: T) -> Duration {
        if value != self.value {
            *self = Self::new(value);
        }
        self.since.elapsed()
    }
}

fn importer<'a>(task: &Task, bundle: &'a Bundle) -> Result<Importer<'a>> {
    let importer = Importer {
        runner: Runner::new(Programs::find(None)?, &task.volume)?,
        origin: &bundle.settings.import.as_ref().context("the bundle names no source")?.origin,
        data: task.volume.join(WORK_DIR).join("data"),
        run_dir: task.scratch.join("postgres"),
        parameters: &bundle.settings.parameters,
    };
    importer.write_credentials().map(|()| importer)
}

/// Returns its major version. A mesh's proxy may start after us, so only a refusal ends the wait.
async fn await_source(importer: &Importer<'_>, database: Option<&str>) -> Result<u32, Failure> {
    let began = Instant::now();
    loop {
        let cause = match importer.major(database).await {
            Ok(major) => return Ok(major),
            Err(cause) => format!("{cause:#}"),
        };
        let refusals = [
            "authentication",
            "pg_hba.conf",
            "permission",
            "must be",
            "does not exist",
            "certificate",
            "support SSL",
            "no password",
        ];
        if refusals.iter().any(|it| cause.contains(it)) {
            return Err(Failure::lasting(format!(
                "the source refuses the login; check spec.import.from: {cause}"
            )));
        }
        if began.elapsed() > NETWORK_LIMIT {
            return Err(Failure::passing(format!("the source does not answer: {cause}")));
        }
        tell(format_args!("{STANDING}waiting for the source: {cause}"));
        sleep(EVERY * 2).await;
    }
}

fn finish(task: &Task, importer: &Importer, message: String) -> Result<Done, Failure> {
    remove(&task.volume.join(RESTORED_DIR))?;
    fs::rename(&importer.data, task.volume.join(RESTORED_DIR))?;
    fs::File::open(&task.volume)?.sync_all()?;
    remove(&task.volume.join(WORK_DIR)).ok();
    Ok(Done { backup: Some(importer.origin.host.clone()), message })
}

#[cfg(test)]
mod tests {
    use pgkeel_election::{Lsn, Position};

    use super::*;

    #[test]
    fn only_force_promotes_a_copy_that_may_lack_a_commit() {
        let at = |timeline, lsn| Position { timeline, lsn: Lsn(lsn) };
        let level = Head { system_id: 1, flushed: at(1, 7), is_standby: false };
        let head = |lsn| Ok(Head { flushed: at(1, lsn), ..level });
        let copy = |has_open_writes| {
            Ok(Replayed { system_id: 1, end: at(1, 7), last_commit: None, has_open_writes })
        };
        let (asked, gone) = (Some(Promotion::WhenComplete), || Err(anyhow::anyhow!("gone")));
        assert!(judge(asked, &head(7), &copy(false), true).is_ok());
        assert!(judge(None, &head(7), &copy(false), true).is_err());
        for other in [
            Head { flushed: at(1, 8), ..level },
            Head { flushed: at(1, 6), ..level },
            Head { flushed: at(2, 7), ..level },
            Head { system_id: 2, ..level },
            Head { is_standby: true, ..level },
        ] {
            assert!(judge(asked, &Ok(other), &copy(false), true).is_err(), "{other:?}");
        }
        assert!(judge(asked, &head(7), &copy(true), true).is_err());
        assert!(judge(asked, &head(7), &copy(false), false).is_err());
        assert!(judge(asked, &gone(), &copy(false), true).is_err());
        assert!(judge(Some(Promotion::Now), &gone(), &copy(true), false).is_ok());
    }
}
