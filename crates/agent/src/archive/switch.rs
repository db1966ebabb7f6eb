//! Ending the current WAL segment, so that no commit waits long to be archived.
//!
//! Postgres's `archive_timeout` would do that too. Doing it here also tells up to which moment the
//! archive is complete, which on an idle database is long after its last commit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use pgkeel_election::Lsn;
use tokio::time::sleep;

use crate::instance::Instance;

/// Every commit before `at` is in the WAL before `lsn`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Switch {
    pub lsn: Lsn,
    pub at: Option<Timestamp>,
    /// Which transactions had ended by then.
    snapshot: String,
    /// Counts the requests to try every repository again, now.
    pub pokes: u64,
}

pub async fn keep_switching(instance: Arc<Instance>) {
    loop {
        let seconds =
            instance.bundle().settings.backups.as_ref().map_or(60, |it| it.archive_timeout_seconds);
        sleep(Duration::from_secs(seconds.max(1))).await;
        if let Err(cause) = switch(&instance, false).await {
            tracing::debug!("cannot end the WAL segment: {cause:#}");
        }
    }
}

/// On request there is a commit first, so that a restore to any earlier moment finds where to stop.
pub async fn switch(instance: &Instance, is_requested: bool) -> Result<()> {
    let (session, at) = (instance.session().await?, Timestamp::now());
    if is_requested {
        session.commit_nothing().await?;
    }
    let snapshot = session.snapshot().await?;
    let is_idle = instance.archiver.switch.borrow().snapshot == snapshot;
    let lsn = if is_idle { Lsn(0) } else { session.switch_wal().await? };
    instance.archiver.switch.send_modify(|last| {
        (last.lsn, last.at, last.snapshot) = (last.lsn.max(lsn), last.at.max(Some(at)), snapshot);
        last.pokes += u64::from(is_requested);
    });
    instance
        .archiver
        .archive
        .send_modify(|archive| archive.switched_at = archive.switched_at.max(lsn));
    Ok(())
}
