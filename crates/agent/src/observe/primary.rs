//! Asking whether Postgres on the claimant is there.
//!
//! Each probe is a new connection, because a frozen postmaster's old backends go on answering. It
//! ends with the TLS handshake: that proves who answered, needs no free connection slot, and
//! leaves nothing in Postgres's log.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::stream::{FuturesUnordered, StreamExt};
use pgkeel_election::{Address, Id, Name};
use pgkeel_link::{ClientConfig, Greeting, client_config, greet_postgres, tcp};
use tokio::io::AsyncWriteExt;
use tokio::time::{interval, timeout};

use crate::instance::{Instance, State};

const PROBES_PER_DETECTION: u32 = 6;
/// An overloaded postmaster answers every probe late, and yet answers all the time.
const DETECTIONS_PER_ANSWER: u32 = 4;

pub async fn watch(instance: Arc<Instance>) {
    let target = |state: &State| -> Option<(Id, Name, String)> {
        let claim =
            state.known.as_ref()?.current_claim().filter(|it| it.primary != instance.name)?;
        Some((claim.id, claim.primary.clone(), state.bundle.revision.clone()))
    };
    loop {
        let current = instance.read(target);
        let changed = instance.until(|state| target(state) != current);
        let probing = async {
            if let Some((_, name, _)) = &current {
                let Err(cause) = keep_probing(&instance, name).await;
                tracing::error!("cannot probe {name}: {cause:#}");
            }
            std::future::pending().await
        };
        tokio::select! { () = changed => {}, () = probing => {} }
    }
}

/// Probes overlap, so that a slow answer counts and a lost packet delays nothing.
async fn keep_probing(instance: &Instance, name: &str) -> anyhow::Result<std::convert::Infallible> {
    let (bundle, address) = (instance.bundle(), instance.address_of(name)?);
    let tls = client_config(&bundle.certificates.authority, None)?;
    let patience = bundle.settings.detect_after();
    let (every, limit) = (patience / PROBES_PER_DETECTION, patience * DETECTIONS_PER_ANSWER);
    let mut ticks = interval(every);
    let mut probes = FuturesUnordered::new();
    // Where it last answered. Using that spares DNS, and keeps its outages from deposing anyone.
    let (mut found_at, mut answered) = (None, false);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                ticks.reset_after(instance.clock.until_beat(every));
                let look_up = (!std::mem::take(&mut answered) || found_at.is_none()).then_some(None);
                for at in found_at.map(Some).into_iter().chain(look_up) {
                    probes.push(timeout(limit, probe(&address, at, tls.clone())));
                }
            }
            Some(outcome) = probes.next() => {
                if let Ok(Ok(at)) = outcome {
                    (found_at, answered) = (Some(at), true);
                    instance.update(|state| state.primary_heard_at = instance.clock.now());
                }
            }
        }
    }
}

async fn probe(
    address: &Address,
    at: Option<SocketAddr>,
    tls: Arc<ClientConfig>,
) -> io::Result<SocketAddr> {
    let stream = match at {
        Some(at) => tcp(at).await?,
        None => tcp((address.host.as_str(), address.port)).await?,
    };
    let peer = stream.peer_addr()?;
    match greet_postgres(stream, &address.host, tls).await {
        Ok(Greeting::Secured(mut stream)) => {
            stream.shutdown().await.ok();
            // Closing with unread data would reset the connection, which Postgres logs.
            tokio::spawn(async move {
                let limit = std::time::Duration::from_secs(1);
                timeout(limit, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
            });
        }
        Ok(Greeting::Overloaded) => {}
        Err(cause) if is_shared_fault(&cause) => {}
        Err(cause) => return Err(cause),
    }
    Ok(peer)
}

/// Postgres answered, and TLS failed as it would with any other primary: an election cures nothing.
fn is_shared_fault(cause: &io::Error) -> bool {
    use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    matches!(
        cause.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(
            AlertReceived(_)
                | InvalidCertificate(
                    Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
                )
        )
    )
}
