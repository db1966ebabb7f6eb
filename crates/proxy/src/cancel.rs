//! Cancel requests, and the hole that they open.
//!
//! A commit that is cancelled while it waits for standbys is reported as a success, though it may
//! be on the primary alone. So after a cancel, a success goes to the client only once a later
//! commit of our own has been replicated, which proves that all earlier WAL has.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::Proxy;
use crate::frame::read_message;
use crate::login::{CANCEL_REQUEST, Login};
use crate::message::{encode, packet};
use crate::upstream::{self, GREETING_LIMIT, Server, Tenure};

const FORWARD_LIMIT: Duration = Duration::from_secs(10);
const PROOF_LIMIT: Duration = Duration::from_secs(5);

/// The open sessions, by their cancel keys.
#[derive(Default)]
pub struct Registry(Mutex<HashMap<Vec<u8>, Arc<Exposure>>>);

/// Which of a session's answers a cancel may have touched.
pub struct Exposure {
    tenure: Tenure,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// Client messages that each earn one `ReadyForQuery`.
    requests: u64,
    answers: u64,
    /// The client has sent messages whose `Sync` is still to come.
    batch_is_open: bool,
    cancels_under_way: u32,
    /// The last request that a delivered cancel can have hit.
    exposed_through: u64,
}

/// A session's place in the registry, given up when this is dropped.
pub struct Registration<'a> {
    registry: &'a Registry,
    key: Vec<u8>,
    pub exposure: Arc<Exposure>,
}

impl Registry {
    pub fn register(&self, key: Vec<u8>, tenure: Tenure) -> Registration<'_> {
        let exposure = Arc::new(Exposure { tenure, counts: Mutex::default() });
        lock(&self.0).insert(key.clone(), exposure.clone());
        Registration { registry: self, key, exposure }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.registry.0).remove(&self.key);
    }
}

impl Exposure {
    /// Counts a message from the client, before it is passed on.
    pub fn note_request(&self, tag: u8) {
        let mut counts = lock(&self.counts);
        counts.batch_is_open = !b"QSF".contains(&tag);
        counts.requests += u64::from(!counts.batch_is_open);
    }

    /// Postgres may have warned that a wait was cancelled, as it does after `pg_cancel_backend`.
    pub fn note_warning(&self) {
        let mut counts = lock(&self.counts);
        counts.exposed_through = counts.exposed_through.max(counts.requests + 1);
    }

    /// Counts `ReadyForQuery`s, and says whether what came up to them may have been cancelled.
    pub fn note_answers(&self, count: u64) -> bool {
        let mut counts = lock(&self.counts);
        let exposed = counts.cancels_under_way > 0 || counts.answers < counts.exposed_through;
        counts.answers += count;
        exposed
    }
}

pub async fn forward(proxy: &Proxy, key: &[u8]) {
    let Some(exposure) = lock(&proxy.cancels.0).get(key).cloned() else { return };
    lock(&exposure.counts).cancels_under_way += 1;
    let delivery = deliver(proxy, &exposure.tenure, key).await;
    let mut counts = lock(&exposure.counts);
    counts.cancels_under_way -= 1;
    let through = match delivery {
        Delivery::NotSent => 0,
        Delivery::Done => counts.requests + u64::from(counts.batch_is_open),
        Delivery::MayStrikeLater => u64::MAX,
    };
    counts.exposed_through = counts.exposed_through.max(through);
}

enum Delivery {
    NotSent,
    Done,
    MayStrikeLater,
}

async fn deliver(proxy: &Proxy, tenure: &Tenure, key: &[u8]) -> Delivery {
    let Ok(Ok(mut server)) = timeout(FORWARD_LIMIT, upstream::secure(proxy, &tenure.address)).await
    else {
        return Delivery::NotSent;
    };
    let send = async {
        upstream::send(&mut server, &packet(&[&CANCEL_REQUEST.to_be_bytes(), key].concat()))
            .await?;
        // Postgres closes the connection once it has signalled the backend.
        server.read_u8().await.ok();
        io::Result::Ok(())
    };
    match timeout(FORWARD_LIMIT, send).await {
        Ok(Ok(())) => Delivery::Done,
        _ => Delivery::MayStrikeLater,
    }
}

/// Whether everything that the primary has committed so far is replicated.
pub async fn prove_replicated(proxy: &Proxy, tenure: &Tenure, login: &Login) -> bool {
    if !tenure.is_primary() {
        return true;
    }
    let mut login = login.clone();
    login.parameters.retain(|name, _| name == b"user" || name == b"database");
    login.parameters.insert(b"synchronous_commit".to_vec(), b"on".to_vec());
    let Ok(Ok(Server { mut stream, cancel_key, .. })) =
        timeout(PROOF_LIMIT, upstream::open(proxy, tenure, &login)).await
    else {
        return false;
    };
    let commit = async {
        let query =
            encode(b'Q', b"SELECT pg_catalog.pg_logical_emit_message(true, 'pgkeel', '')\0");
        upstream::send(&mut stream, &query).await.ok()?;
        loop {
            match read_message(&mut stream, GREETING_LIMIT).await.ok()?.0 {
                b'E' | b'N' => return None,
                b'Z' => return Some(upstream::send(&mut stream, &encode(b'X', b"")).await),
                _ => {}
            }
        }
    };
    let proof = timeout(PROOF_LIMIT, commit).await;
    if proof.is_err() {
        // A backend that waits for standbys does not notice that its client has gone.
        deliver(proxy, tenure, &cancel_key).await;
    }
    proof.is_ok_and(|proof| proof.is_some())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
