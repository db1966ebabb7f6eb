//! Watching the volume: that the data is still there, and that a primary could flush WAL to it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use pgkeel_election::Lsn;
use tokio::time::{sleep, timeout};

use crate::instance::{Instance, State, Trouble};

const EVERY: Duration = Duration::from_secs(1);
/// A busy disk can take seconds over one flush, and a failover would not make it less busy.
const SHORTEST_STALL: Duration = Duration::from_secs(5);

pub async fn watch(instance: Arc<Instance>) {
    let flushed = |state: &State| state.primary()?.vitals.as_ref().map(|vitals| vitals.flushed);
    let (mut worked_at, mut last_flushed): (_, Option<Lsn>) = (Duration::ZERO, None);
    let mut check = Box::pin(check(&instance));
    loop {
        let finished = timeout(EVERY, &mut check).await;
        let now_flushed = instance.read(flushed);
        if finished == Ok(true) || std::mem::replace(&mut last_flushed, now_flushed) != now_flushed
        {
            worked_at = instance.clock.now();
        }
        let limit = (instance.bundle().settings.detect_after() * 2).max(SHORTEST_STALL);
        let stalled = instance.clock.since(worked_at) >= limit;
        if instance.read(|state| state.primary().is_some_and(|primary| primary.stalled != stalled))
        {
            tracing::warn!(stalled, "the volume's state has changed");
            instance
                .update(|state| _ = state.primary_mut().map(|primary| primary.stalled = stalled));
        }
        if finished.is_ok() {
            sleep(EVERY).await;
            check = Box::pin(self::check(&instance));
        }
    }
}

/// True unless this is a primary and a flush failed.
async fn check(instance: &Arc<Instance>) -> bool {
    instance.report(Trouble::Read, instance.change_data(|_| Ok(())).await);
    let (is_primary, lost) = instance.read(|state| {
        (state.primary().is_some(), state.postmaster.is_some() && state.data.id().is_none())
    });
    if lost {
        // With its files deleted but open, Postgres would go on acknowledging commits.
        tracing::error!("the data has vanished from under Postgres");
        instance.signal_postgres(Signal::SIGKILL);
    }
    let looked = instance.on_volume(move |volume| {
        let failed = is_primary
            && volume.flush_a_byte().is_err_and(|it| it.kind() != ErrorKind::StorageFull);
        Ok((!failed, volume.has_record()))
    });
    let (flushes, has_record) = looked.await.unwrap_or((false, true));
    if !has_record && instance.read(|state| state.saved.is_some()) {
        instance.update(|state| state.saved = None);
    }
    flushes
}
