//! The gateway: a proxy that many clients share.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use pgkeel_bundle::GatewayPass;
use pgkeel_election::decode_versioned;
use pgkeel_link::{listen_everywhere, serve_metrics};
use pgkeel_proxy::{Cluster, Gateway, Options, Proxy, Roles};
use pgkeel_telemetry::Page;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::cli;

const PASS_EVERY: Duration = Duration::from_secs(1);
/// For the Service to stop sending clients here. A mesh may leave us only five seconds.
const STOP_DELAY: Duration = Duration::from_secs(2);
/// For open transactions, within a pod's usual 30 seconds of grace.
const STOP_LIMIT: Duration = Duration::from_secs(25);

pub async fn run(options: cli::Gateway) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for signals")?;
    let with_tls = |pass: &GatewayPass| {
        let identity = pass.given.as_ref().unwrap_or(&pass.server).clone();
        let gateway = Gateway { identity, peer: pass.peer.clone(), peers: options.peers.clone() };
        Options { gateway: Some(gateway), ..settings(pass) }
    };
    let pass = read_pass(&options.pass)?;
    let proxy = Proxy::new(with_tls(&pass))?;
    tokio::spawn(proxy.clone().serve(listen(options.address, options.port).await?));
    if let Some(port) = options.metrics_port {
        let (proxy, file) = (proxy.clone(), options.pass.clone());
        let page = move || expiry(&file).before(&proxy.metrics());
        tokio::spawn(serve_metrics(listen(options.address, port).await?, page));
    }
    tokio::select! { _ = terminate.recv() => {}, () = follow_pass(&proxy, &options.pass, pass, with_tls) => {} }
    sleep(STOP_DELAY).await;
    proxy.stop(STOP_LIMIT).await;
    Ok(())
}

/// The certificate may be the user's, which nobody renews for them.
fn expiry(pass: &Path) -> Page {
    let (mut page, pass) = (Page::default(), read_pass::<GatewayPass>(pass).ok());
    let end = pass.and_then(|it| pgkeel_link::expiries(&it.server.certificate).min());
    page.gauge("certificate_expiry_timestamp_seconds", "When each certificate ends")
        .sample(&[("certificate", "gateway")], end.map(|it| it.as_second() as f64));
    page
}

/// Of a proxy that takes the declared roles, in the clear.
pub fn settings(pass: &GatewayPass) -> Options {
    let GatewayPass { token, authority, agents, client: identity, .. } = pass.clone();
    Options {
        cluster: Some(Cluster { agents, authority, identity, login: None }),
        roles: Roles::Declared { token },
        prefers_replica: false,
        carries_sessions: true,
        gateway: None,
    }
}

/// With no address, on every one.
async fn listen(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    let listener = match address {
        Some(address) => TcpListener::bind((address, port)).await,
        None => listen_everywhere(port).await,
    };
    listener.with_context(|| format!("cannot listen on port {port}"))
}

pub async fn export_metrics(
    proxy: &Arc<Proxy>,
    address: Option<IpAddr>,
    port: Option<u16>,
) -> Result<()> {
    if let Some(port) = port {
        let proxy = proxy.clone();
        tokio::spawn(serve_metrics(listen(address, port).await?, move || proxy.metrics()));
    }
    Ok(())
}

pub fn read_pass<P: DeserializeOwned>(file: &Path) -> Result<P> {
    let read = || anyhow::Ok(decode_versioned(&std::fs::read_to_string(file)?)?);
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// The kubelet rewrites the file when the Secret changes. Open sessions go on as they are.
pub async fn follow_pass<P: DeserializeOwned + PartialEq>(
    proxy: &Proxy,
    file: &Path,
    mut current: P,
    settings: impl Fn(&P) -> Options,
) {
    loop {
        sleep(PASS_EVERY).await;
        let Some(pass) = read_pass(file).ok().filter(|it| *it != current) else { continue };
        let options = settings(&pass);
        let is_granted = options.cluster.is_some();
        match proxy.reconfigure(options) {
            Ok(()) => tracing::info!(is_granted, "took up a new pass"),
            Err(cause) => tracing::warn!("keeping the old pass: {cause:#}"),
        }
        current = pass;
    }
}
