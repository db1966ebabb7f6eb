//! Clients that append numbers, read the latest back, and note what they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::sched::{CloneFlags, setns};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use super::history::{Event, History};
use crate::{Database, eventually, explain};

/// With no unique key, so that a statement that is sent twice shows.
pub const TABLE: &str =
    "DROP TABLE IF EXISTS appends; CREATE TABLE appends (id bigint); CREATE INDEX ON appends (id)";
const TIMELINE: &str = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int::oid";
const EVERY: Duration = Duration::from_millis(50);
const APPENDS_PER_READ: usize = 10;
const READ_BACK: i64 = 500;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Each route has a client of each. The patient one is still waiting when a deposed primary wakes.
const DEADLINES: [Duration; 2] = [Duration::from_secs(6), Duration::from_secs(15)];

#[derive(Clone)]
pub struct Route {
    pub name: &'static str,
    pub database: Database,
    /// The network namespace to connect from, if it is a pod's.
    pub network: Option<PathBuf>,
}

pub struct Clients {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Result<()>>>,
}

struct Shared {
    history: Arc<History>,
    last_id: AtomicI64,
    stop: AtomicBool,
    /// By client.
    latest: Mutex<BTreeMap<String, Receipt>>,
}

#[derive(Clone, Default)]
pub struct Receipt {
    id: i64,
    pub timeline: u32,
    pub instance: String,
}

impl Clients {
    pub fn start(routes: &[Route], history: Arc<History>) -> Self {
        let shared =
            Shared { history, last_id: 0.into(), stop: false.into(), latest: Mutex::default() };
        let (shared, mut threads) = (Arc::new(shared), Vec::new());
        for (route, deadline) in routes.iter().flat_map(|it| DEADLINES.map(|limit| (it, limit))) {
            let name = format!("{} ({deadline:?})", route.name);
            shared.latest().insert(name.clone(), Receipt::default());
            let (shared, Route { database, network, .. }) = (shared.clone(), route.clone());
            threads.push(thread::spawn(move || {
                network
                    .map(|it| anyhow::Ok(setns(File::open(it)?, CloneFlags::CLONE_NEWNET)?))
                    .transpose()?;
                Database::block_on(shared.keep_trying(&name, &database, deadline))
            }));
        }
        Self { shared, threads }
    }

    /// From the newest primary that any client has heard of.
    pub fn newest(&self) -> Receipt {
        self.shared.latest().values().max_by_key(|it| it.timeline).cloned().unwrap_or_default()
    }

    /// Waits until each client has had an append acknowledged that had not begun yet.
    pub fn await_all(&self) -> Result<()> {
        let from = self.shared.last_id.load(SeqCst);
        eventually("every client to write", || {
            let mut idle = self.shared.latest().clone();
            idle.retain(|_, receipt| receipt.id <= from);
            ensure!(idle.is_empty(), "{:?} do not", idle.keys());
            Ok(())
        })
    }

    /// Returns the last number that was sent.
    pub fn stop(mut self) -> Result<i64> {
        self.shared.stop.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            thread.join().map_err(|_| anyhow!("a client panicked"))??;
        }
        Ok(self.shared.last_id.load(SeqCst))
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}

impl Shared {
    fn latest(&self) -> MutexGuard<'_, BTreeMap<String, Receipt>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_trying(&self, name: &str, database: &Database, deadline: Duration) -> Result<()> {
        while !self.stop.load(SeqCst) {
            if let Err(cause) = self.session(name, database, deadline).await {
                self.history.note(Event::Failed { client: name.into(), why: format!("{cause:#}") });
                sleep(EVERY * 5).await;
            }
        }
        Ok(())
    }

    async fn session(&self, name: &str, database: &Database, deadline: Duration) -> Result<()> {
        let client = timeout(CONNECT_LIMIT, database.connect()).await??;
        while !self.stop.load(SeqCst) {
            timeout(deadline, self.read(&client)).await??;
            for _ in 0..APPENDS_PER_READ {
                let receipt = timeout(deadline, self.append(&client)).await??;
                self.latest().insert(name.into(), receipt);
                sleep(EVERY).await;
            }
        }
        Ok(())
    }

    async fn append(&self, client: &Client) -> Result<Receipt> {
        let id = self.last_id.fetch_add(1, SeqCst) + 1;
        let sql = format!(
            "INSERT INTO appends VALUES ({id}) RETURNING {TIMELINE}, current_setting('cluster_name')"
        );
        let row = client.query_typed_one(&sql, &[]).await.map_err(explain)?;
        let (timeline, instance) = (row.try_get(0)?, row.try_get(1)?);
        self.history.note(Event::Acknowledged { id, timeline });
        Ok(Receipt { id, timeline, instance })
    }

    async fn read(&self, client: &Client) -> Result<()> {
        let (began, last) = (self.history.now(), self.last_id.load(SeqCst));
        let first = (last - READ_BACK).max(1);
        let sql = format!("SELECT {TIMELINE}, ARRAY(SELECT id FROM appends WHERE id >= {first})");
        let row = client.query_typed_one(&sql, &[]).await.map_err(explain)?;
        let present = BTreeSet::from_iter(row.try_get::<_, Vec<i64>>(1)?);
        let absent = (first..=last).filter(|id| !present.contains(id)).collect();
        self.history.note(Event::Read { began, timeline: row.try_get(0)?, absent });
        Ok(())
    }
}
