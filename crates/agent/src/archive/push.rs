//! Keeping one repository supplied with WAL. Each has its own task, so one's outage delays no other.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use pgkeel_backup::agents::Progress;
use pgkeel_backup::catalog::{Catalog, Marker};
use pgkeel_backup::segment::{Line, history_file};
use pgkeel_backup::{Failure, PgBackRest};
use pgkeel_bundle::Repository;
use pgkeel_election::{Id, Lsn};
use pgkeel_postgres::control::Control;
use tokio::time::{Instant, sleep, timeout};

use super::safe_end;
use crate::instance::Instance;

/// Segments in flight at once.
const AT_ONCE: u64 = 4;
/// After this many, the rest of the work gets a turn.
const BATCH: u64 = 64;
const LIST_EVERY: Duration = Duration::from_secs(300);
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
const LATER_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// pgBackRest's code for a segment that it has already, with other bytes.
const ALREADY_THERE: i32 = 45;

struct Pusher<'a> {
    instance: &'a Arc<Instance>,
    name: &'a str,
    line: &'a Line,
    pgbackrest: PgBackRest,
    catalog: Catalog,
    marker: Marker,
    /// The first segment that is not known to be there.
    next: u64,
    /// Those before this are probably there, and are pushed only to be sure.
    new_from: u64,
}

pub async fn keep_pushing(
    instance: Arc<Instance>,
    repository: Repository,
    line: Line,
    incarnation: Id,
) {
    let (mut switches, mut delay) = (instance.archiver.switch.subscribe(), Duration::ZERO);
    // A poke cuts short one attempt, which may be in a long back-off of pgBackRest's own.
    let mut has_failed = false;
    // An outage is reported soon, and a server that is only slow then gets more time.
    let mut patience = FIRST_PATIENCE;
    loop {
        let (pokes, began) = (switches.borrow().pokes, Instant::now());
        let opened = tokio::select! {
            opened = Pusher::open(&instance, &repository, &line, incarnation, patience) => opened,
            _ = switches.wait_for(|it| it.pokes != pokes), if has_failed => {
                has_failed = false;
                continue;
            }
        };
        let failure = match opened {
            Ok(mut pusher) => pusher.run().await,
            Err(failure) => failure,
        };
        patience = if failure.is_timeout() { LATER_PATIENCE } else { FIRST_PATIENCE };
        note(&instance, &repository.name, |progress| {
            if progress.failure.is_none() {
                tracing::warn!(repository = repository.name, "cannot archive: {failure}");
            }
            progress.failure = Some(failure);
        });
        has_failed = true;
        let last = if began.elapsed() > LONGEST_RETRY * 6 { Duration::ZERO } else { delay };
        delay = (last * 2).clamp(Duration::from_millis(500), LONGEST_RETRY);
        timeout(delay, switches.wait_for(|it| it.pokes != pokes)).await.ok();
    }
}

/// The oldest segment that can have been in flight beside the one before `new_from`, and have failed.
fn look_back_to(new_from: u64) -> u64 {
    new_from.saturating_sub(AT_ONCE)
}

fn note(instance: &Instance, repository: &str, change: impl FnOnce(&mut Progress)) {
    instance.archiver.archive.send_modify(|it| _ = it.repositories.get_mut(repository).map(change));
}

impl<'a> Pusher<'a> {
    /// Claims an empty repository, or makes sure that it is this cluster's, and finds where to go on.
    async fn open(
        instance: &'a Arc<Instance>,
        repository: &'a Repository,
        line: &'a Line,
        incarnation: Id,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let mut pgbackrest = instance.pgbackrest("archive", repository, &instance.volume.data())?;
        pgbackrest.patience = patience;
        let mut found = pgbackrest.catalog().await?;
        if found.is_none() {
            pgbackrest.create_stanza().await?;
            found = pgbackrest.catalog().await?;
        }
        let catalog = found.ok_or_else(|| Failure::passing("the repository stays empty"))?;
        let system_id = instance.on_volume(|volume| Control::read(&volume.data())).await?.system_id;
        let is_unused = catalog.newest_wal.is_none() && catalog.backups.is_empty();
        let is_ours = catalog.system_id == system_id.to_string()
            && catalog.marker.as_ref().map_or(is_unused, |it| it.incarnation == incarnation);
        note(instance, &repository.name, |progress| progress.is_foreign = !is_ours);
        if !is_ours {
            return Err(Failure::lasting(
                "it holds another cluster's backups, which were left untouched; give this repository \
                 a path or a volume of its own. A restored cluster cannot go on in its source's",
            ));
        }
        let marker = catalog.marker.clone().unwrap_or(Marker {
            incarnation,
            covered_at: None,
            gap_before: Lsn(0),
        });
        pgbackrest.write_marker(&marker).await?;

        let theirs = pgbackrest.history(&catalog, catalog.timeline()).await?.unwrap_or_default();
        let new_from =
            catalog.newest_wal.as_deref().and_then(|newest| line.first_after(newest, &theirs));
        let (next, new_from) = match new_from {
            Some(new_from) => (look_back_to(new_from), new_from),
            // No backup needs earlier WAL, but whoever waits for the last switch wants that segment.
            None => {
                instance.until(|state| safe_end(state) > Lsn(0)).await;
                let first = line.number(instance.read(safe_end)).saturating_sub(1);
                (first, first + 1)
            }
        };
        let pusher = Self {
            instance,
            name: &repository.name,
            line,
            pgbackrest,
            catalog,
            marker,
            next,
            new_from,
        };
        pusher.push_histories().await?;
        Ok(pusher)
    }

    /// The newest first. A number that no primary served on has a stand-in file, because Postgres
    /// looks for the latest timeline by counting up.
    async fn push_histories(&self) -> Result<(), Failure> {
        let there = self.pgbackrest.history_files(&self.catalog).await?;
        for name in
            (2..=self.line.timeline).rev().map(history_file).filter(|it| !there.contains(it))
        {
            self.push(name).await?;
        }
        Ok(())
    }

    /// False if this instance does not have the file.
    async fn push(&self, name: String) -> Result<bool, Failure> {
        let path = self.instance.volume.data().join("pg_wal").join(name);
        let exists = async || tokio::fs::try_exists(&path).await;
        if !exists().await? {
            return Ok(false);
        }
        match self.pgbackrest.run(&["archive-push".as_ref(), path.as_os_str()]).await {
            // Postgres may recycle one that is pushed only to be sure.
            Err(_) if !exists().await? => Ok(false),
            pushed => pushed.map(|_| true),
        }
    }

    /// False if a backup needs the segment, and neither the repository nor this instance has it.
    async fn supply(&self, number: u64) -> Result<bool, Failure> {
        let name = self.line.name(number);
        match self.push(name.clone()).await {
            Err(Failure { code: Some(ALREADY_THERE), .. }) if number < self.new_from => Ok(true),
            Ok(false) if number < self.new_from => {
                let is_needed =
                    self.catalog.backups.iter().any(|it| self.line.number(it.start) <= number);
                Ok(!is_needed || self.pgbackrest.has_segment(&self.catalog, &name).await?)
            }
            pushed => pushed,
        }
    }

    /// Goes on until something fails.
    async fn run(&mut self) -> Failure {
        let mut switches = self.instance.archiver.switch.subscribe();
        let mut awaited = switches.borrow().clone();
        let (mut pokes, mut listed_at) = (awaited.pokes, Instant::now());
        let mut turn = async || -> Result<(), Failure> {
            self.push_segments().await?;
            let latest = switches.borrow_and_update().clone();
            if std::mem::replace(&mut pokes, latest.pokes) != pokes
                || listed_at.elapsed() >= LIST_EVERY
            {
                let found = self.pgbackrest.list().await?;
                (self.catalog, listed_at) = (
                    found.ok_or_else(|| Failure::passing("the repository has been emptied"))?,
                    Instant::now(),
                );
                self.report();
            }
            // Under a steady load the latest switch may always be ahead, so an earlier one is awaited.
            for switch in [&latest, &awaited.clone()] {
                if self.line.start(self.next) >= switch.lsn && switch.at > self.marker.covered_at {
                    self.marker.covered_at = switch.at;
                    self.pgbackrest.write_marker(&self.marker).await?;
                }
            }
            if awaited.at <= self.marker.covered_at {
                awaited = latest;
            }
            self.report();
            let complete = self.line.start(self.next + 1);
            tokio::select! {
                () = self.instance.until(|state| safe_end(state) >= complete) => {}
                _ = switches.changed() => {}
                () = sleep(LIST_EVERY) => {}
            }
            Ok(())
        };
        loop {
            if let Err(failure) = turn().await {
                return failure;
            }
        }
    }

    async fn push_segments(&mut self) -> Result<(), Failure> {
        let end = self.line.number(self.instance.read(safe_end)).min(self.next + BATCH);
        let (mut next, mut has_gap, this) = (self.next, false, &*self);
        let mut pushes =
            stream::iter(next..end).map(|number| this.supply(number)).buffered(AT_ONCE as usize);
        let outcome = loop {
            match pushes.next().await {
                None => break Ok(()),
                Some(Err(failure)) => break Err(failure),
                Some(Ok(true)) => {}
                Some(Ok(false)) => {
                    has_gap = true;
                    break Ok(());
                }
            }
            next += 1;
            note(this.instance, this.name, |it| it.archived_to = this.line.start(next));
        };
        drop(pushes);
        self.next = next;
        if has_gap {
            self.skip_gap(end).await?;
        }
        outcome
    }

    /// This instance was cloned after WAL that the repository lacks, and its only holders are gone.
    async fn skip_gap(&mut self, end: u64) -> Result<(), Failure> {
        let (line, from, wal) =
            (self.line.clone(), self.next, self.instance.volume.data().join("pg_wal"));
        let newest = line.number(self.instance.read(safe_end)).max(end);
        let first = self
            .instance
            .on_volume(move |_| Ok((from..newest).find(|it| wal.join(line.name(*it)).exists())));
        let first = first.await?.unwrap_or(newest);
        tracing::error!(
            repository = self.name,
            "the WAL from {} up to {} is lost; take a backup",
            self.line.name(from),
            self.line.name(first)
        );
        self.marker.gap_before = self.marker.gap_before.max(self.line.start(first));
        self.pgbackrest.write_marker(&self.marker).await?;
        self.next = first;
        Ok(())
    }

    fn report(&mut self) {
        self.catalog.marker = Some(self.marker.clone());
        let (Line { timeline, history, .. }, catalog) = (self.line, &self.catalog);
        let window = catalog.window(*timeline, history);
        note(self.instance, self.name, |progress| {
            progress.failure = None;
            progress.archived_to = progress.archived_to.max(self.line.start(self.next));
            progress.notes.is_open = true;
            (progress.notes.window, progress.notes.has_gap) =
                (window, window.is_none() && !catalog.backups.is_empty());
            progress.notes.backups = catalog.backups.clone();
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_that_failed_while_later_ones_landed_is_pushed_again() {
        let in_flight: Vec<_> = (100..).take(AT_ONCE as usize).collect();
        for newest in &in_flight {
            assert!(look_back_to(newest + 1) <= in_flight[0]);
        }
    }
}
