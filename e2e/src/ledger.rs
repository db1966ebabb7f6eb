//! A client that records each acknowledged insert, and then reads them all back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::{sleep, timeout};

use crate::{Database, eventually};

const WRITERS: usize = 4;
const EVERY: Duration = Duration::from_millis(10);
/// After this a writer gives up on its connection, and opens another.
const DEADLINE: Duration = Duration::from_secs(2);

static NEXT_ID: AtomicI64 = AtomicI64::new(1);

pub struct Ledger {
    shared: Arc<Shared>,
    writers: Vec<std::thread::JoinHandle<Result<()>>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    acknowledged: Vec<(i64, Instant)>,
    errors: usize,
    first_error: Option<String>,
}

/// What the writers saw, and what is there now.
#[derive(Debug)]
pub struct Audit {
    pub acknowledged: usize,
    pub lost: usize,
    pub errors: usize,
    pub first_error: Option<String>,
    /// The longest time with no acknowledged write.
    pub longest_pause: Duration,
    pub paused_at: Option<Instant>,
}

impl Ledger {
    /// Starts four writers, and returns once they are getting answers.
    pub fn start(database: &Database) -> Result<Self> {
        Self::patient(database, DEADLINE)
    }

    /// With writers that wait up to `deadline` for each answer.
    pub fn patient(database: &Database, deadline: Duration) -> Result<Self> {
        eventually("the ledger's table", || {
            database.query("CREATE TABLE IF NOT EXISTS ledger (id bigint PRIMARY KEY)")
        })?;
        let mut ledger = Self { shared: Arc::default(), writers: Vec::new() };
        (0..WRITERS).for_each(|_| ledger.add_writer(database, deadline));
        ledger.await_writes()?;
        Ok(ledger)
    }

    /// Adds a writer that waits up to `deadline` for each answer.
    pub fn add_writer(&mut self, database: &Database, deadline: Duration) {
        let (shared, database) = (self.shared.clone(), database.clone());
        self.writers.push(std::thread::spawn(move || {
            Database::block_on(write(&shared, &database, deadline))
        }));
    }

    pub fn acknowledged(&self) -> usize {
        self.shared.book().acknowledged.len()
    }

    /// Waits until inserts that had not begun yet have been acknowledged.
    pub fn await_writes(&self) -> Result<()> {
        let from = NEXT_ID.load(Ordering::Relaxed);
        eventually("writes", || {
            let fresh = self
                .shared
                .book()
                .acknowledged
                .iter()
                .rev()
                .take(40)
                .filter(|(id, _)| *id >= from)
                .count();
            ensure!(fresh >= 20, "only {fresh} inserts were acknowledged");
            Ok(())
        })
    }

    /// Stops the writers, and looks for every acknowledged insert in `database`.
    pub fn audit(mut self, database: &Database) -> Result<Audit> {
        self.shared.stop.store(true, Ordering::Relaxed);
        for writer in self.writers.drain(..) {
            writer.join().map_err(|_| anyhow::anyhow!("a writer panicked"))??;
        }
        let present: BTreeSet<_> =
            eventually("the ledger", || database.query("SELECT id FROM ledger"))?
                .into_iter()
                .collect();
        let book = self.shared.book();
        let pauses = book.acknowledged.windows(2).map(|pair| (pair[1].1 - pair[0].1, pair[0].1));
        let (longest_pause, paused_at) = pauses.max().unzip();
        Ok(Audit {
            acknowledged: book.acknowledged.len(),
            lost: book
                .acknowledged
                .iter()
                .filter(|(id, _)| !present.contains(&id.to_string()))
                .count(),
            errors: book.errors,
            first_error: book.first_error.clone(),
            longest_pause: longest_pause.unwrap_or_default(),
            paused_at,
        })
    }

    /// Requires that writes work again, and that no acknowledged one is missing.
    pub fn verify(self, database: &Database) -> Result<Audit> {
        self.await_writes()?;
        let audit = self.audit(database)?;
        ensure!(audit.lost == 0, "acknowledged commits were lost: {audit:?}");
        Ok(audit)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn stopped(&self) {
        while !self.stop.load(Ordering::Relaxed) {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn write(shared: &Shared, database: &Database, deadline: Duration) -> Result<()> {
    let session = async || -> Result<()> {
        // A patient writer dials again too, in case its address has gone, but that is no error.
        let dial = async {
            loop {
                if let Ok(answer) = timeout(DEADLINE, database.connect()).await {
                    break answer;
                }
            }
        };
        let client = if deadline > DEADLINE {
            timeout(deadline, dial).await??
        } else {
            timeout(deadline, database.connect()).await??
        };
        loop {
            let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            timeout(deadline, client.batch_execute(&format!("INSERT INTO ledger VALUES ({id})")))
                .await??;
            {
                let mut book = shared.book();
                book.acknowledged.push((id, Instant::now()));
            }
            sleep(EVERY).await;
        }
    };
    let sessions = async {
        while let Err(cause) = session().await {
            shared.book().errors += 1;
            shared.book().first_error.get_or_insert_with(|| format!("{cause:#}"));
            sleep(EVERY * 5).await;
        }
    };
    tokio::select! { () = sessions => {}, () = shared.stopped() => {} }
    Ok(())
}
