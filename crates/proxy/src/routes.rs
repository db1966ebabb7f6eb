//! Following every agent's route feed at once, so that a frozen agent delays nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use pgkeel_election::{Address, Route};
use pgkeel_link::ClientConfig;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// Three of the agent's heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Every proxy of a cluster asks after an instance that is away.
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const LINE_LIMIT: usize = 64 << 10;

/// The route that is believed. When no agent is heard, it stays as it was.
pub type Routes = watch::Receiver<Option<Route>>;

/// What one feed, by its number, now says.
type Word = (usize, Option<Route>);

/// Keeps `believed` current until the result is dropped.
pub fn follow(
    agents: Vec<Address>,
    tls: Arc<ClientConfig>,
    believed: watch::Sender<Option<Route>>,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let (tell, mut words) = mpsc::channel::<Word>(16);
    let mut heard = vec![None; agents.len()];
    for (feed, agent) in agents.into_iter().enumerate() {
        tasks.spawn(keep_listening(feed, agent, tls.clone(), tell.clone()));
    }
    tasks.spawn(async move {
        while let Some((feed, route)) = words.recv().await {
            heard[feed] = route;
            let live: Vec<_> = heard.iter().flatten().collect();
            believed.send_if_modified(|last: &mut Option<Route>| {
                let best = Route::choose(last.as_ref(), &live);
                let Some(best) = best.filter(|best| last.as_ref() != Some(*best)) else { return false };
                if last.as_ref().is_none_or(|last| (last.epoch, last.state) != (best.epoch, best.state)) {
                    tracing::info!(epoch = best.epoch, primary = best.primary, state = ?best.state, "route");
                }
                *last = Some(best.clone());
                true
            });
        }
    });
    tasks
}

async fn keep_listening(
    feed: usize,
    agent: Address,
    tls: Arc<ClientConfig>,
    tell: mpsc::Sender<Word>,
) {
    let mut delay = FIRST_RETRY;
    loop {
        let began = Instant::now();
        if let Err(cause) = listen(feed, &agent, tls.clone(), &tell).await {
            tracing::debug!("no route feed from {}:{}: {cause:#}", agent.host, agent.agent_port);
        }
        if tell.send((feed, None)).await.is_err() {
            return;
        }
        delay = if began.elapsed() > LONGEST_RETRY {
            FIRST_RETRY
        } else {
            LONGEST_RETRY.min(delay * 3 / 2)
        };
        sleep(delay).await;
    }
}

async fn listen(
    feed: usize,
    agent: &Address,
    tls: Arc<ClientConfig>,
    tell: &mpsc::Sender<Word>,
) -> Result<()> {
    let request = async {
        let stream = pgkeel_link::tcp((agent.host.as_str(), agent.agent_port)).await?;
        pgkeel_link::get(stream, &agent.host, "/route", tls).await
    };
    let mut body = timeout(CONNECT_LIMIT, request).await??;
    let mut pending = Vec::new();
    loop {
        let frame = timeout(SILENCE_LIMIT, body.frame()).await?.context("the feed ended")??;
        pending.extend(frame.into_data().unwrap_or_default());
        while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
            let route = serde_json::from_slice(&pending[..end])?;
            pending.drain(..=end);
            tell.send((feed, route)).await?;
        }
        ensure!(pending.len() <= LINE_LIMIT, "a line is too long");
    }
}
