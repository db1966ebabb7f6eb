//! The proxy: logs clients in, and relays each one to whichever instance is the primary.
//!
//! ```text
//! client ──> login ──> upstream (waits for routes) ──> relay
//!    └─────> cancel
//! ```

mod cancel;
mod frame;
mod login;
mod message;
mod relay;
mod routes;
mod scram;
mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pgkeel_election::{Address, Name};
use pgkeel_link::{ClientConfig, Secret};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use login::Arrival;
use message::Fatal;

/// For a client to send its start-up packet and prove its password.
const LOGIN_LIMIT: Duration = Duration::from_secs(10);
/// For a last message to a client that may not be reading.
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);
const MAX_CLIENTS: usize = 10_000;

pub struct Options {
    /// The agents whose route feeds to follow.
    pub agents: Vec<Address>,
    /// The cluster's CA certificate, in PEM.
    pub authority: String,
    /// The roles that may log in. Each has the same password here as in Postgres.
    pub passwords: BTreeMap<Name, Secret>,
}

/// What all sessions share.
struct Proxy {
    tls: Arc<ClientConfig>,
    routes: routes::Routes,
    accounts: login::Accounts,
    cancels: cancel::Registry,
}

/// Serves clients for ever. The listener should be on loopback: clients speak to it in the clear.
pub async fn run(listener: TcpListener, options: Options) -> Result<()> {
    let tls = pgkeel_link::client_config(&options.authority, None)?;
    let proxy = Arc::new(Proxy {
        routes: routes::follow(options.agents, tls.clone()),
        tls,
        accounts: login::Accounts::new(options.passwords),
        cancels: cancel::Registry::default(),
    });
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    loop {
        let place = places.clone().acquire_owned().await?;
        match listener.accept().await {
            Ok((client, _)) => {
                let proxy = proxy.clone();
                tokio::spawn(async move { (attend(&proxy, client).await, place) });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a client: {cause}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn attend(proxy: &Proxy, mut client: TcpStream) {
    if let Err(Some(fatal)) = serve(proxy, &mut client).await {
        tracing::debug!("closing a session: {fatal:?}");
        timeout(FAREWELL_LIMIT, client.write_all(&fatal.encode())).await.ok();
    }
}

/// How a session ended badly: with something to tell the client, or with no way to.
type Ended = Option<Fatal>;

async fn serve(proxy: &Proxy, client: &mut TcpStream) -> Result<(), Ended> {
    pgkeel_link::tune(client).map_err(|_| None)?;
    let arrival = timeout(LOGIN_LIMIT, login::receive(client, &proxy.accounts)).await;
    match arrival.map_err(|_| Fatal::new("08P01", "the login took too long"))?? {
        Arrival::Cancel(key) => {
            cancel::forward(proxy, &key).await;
            Ok(())
        }
        Arrival::Session(login) => {
            let server = tokio::select! {
                server = upstream::connect(proxy, &login) => server?,
                // Clients that gave up during an election must not all log in after it.
                () = has_left(client) => return Ok(()),
            };
            relay::relay(proxy, client, server, &login).await
        }
    }
}

async fn has_left(client: &TcpStream) {
    if client.peek(&mut [0]).await.is_ok_and(|count| count > 0) {
        std::future::pending().await
    }
}
