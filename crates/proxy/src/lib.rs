//! The proxy: logs clients in, and relays each one to the primary, or to a standby.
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
use pgkeel_election::{Address, Name, Route};
use pgkeel_link::{ClientConfig, Identity, Secret};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use login::Arrival;
use message::Fatal;

/// For a client to send its start-up packet and prove its password.
const LOGIN_LIMIT: Duration = Duration::from_secs(10);
/// For a last message to a client that may not be reading.
const FAREWELL_LIMIT: Duration = Duration::from_secs(1);
const MAX_CLIENTS: usize = 10_000;

pub struct Options {
    /// None while there is no grant. Clients are then told so.
    pub cluster: Option<Cluster>,
    /// The roles that may log in, and what they prove to the proxy.
    pub passwords: BTreeMap<Name, Secret>,
    /// Sessions go to a streaming standby, if there is one.
    pub prefers_replica: bool,
}

#[derive(Clone, PartialEq)]
pub struct Cluster {
    /// The agents whose route feeds to follow.
    pub agents: Vec<Address>,
    /// The cluster's CA certificate, in PEM.
    pub authority: String,
    /// How to log in to Postgres. With none, as the client's role and with its password.
    pub certificate: Option<(pgkeel_bundle::Login, Identity)>,
}

/// What all sessions share.
pub struct Proxy {
    setup: watch::Sender<Arc<Setup>>,
    believed: watch::Sender<Option<Route>>,
    routes: routes::Routes,
    cancels: cancel::Registry,
    /// Each client holds a receiver.
    clients: watch::Sender<()>,
}

/// The options, made ready for use.
struct Setup {
    cluster: Option<(Cluster, Arc<ClientConfig>)>,
    accounts: login::Accounts,
    prefers_replica: bool,
}

impl Setup {
    fn new(Options { cluster, passwords, prefers_replica }: Options) -> Result<Arc<Self>> {
        let with_tls = |cluster: Cluster| {
            let identity = cluster.certificate.as_ref().map(|(_, identity)| identity);
            pgkeel_link::client_config(&cluster.authority, identity).map(|tls| (cluster, tls))
        };
        let (cluster, accounts) =
            (cluster.map(with_tls).transpose()?, login::Accounts::new(passwords));
        Ok(Arc::new(Self { cluster, accounts, prefers_replica }))
    }
}

impl Proxy {
    pub fn new(options: Options) -> Result<Arc<Self>> {
        let (believed, routes) = watch::channel(None);
        let (setup, clients) = (watch::Sender::new(Setup::new(options)?), watch::Sender::new(()));
        Ok(Arc::new(Self {
            setup,
            believed,
            routes,
            cancels: cancel::Registry::default(),
            clients,
        }))
    }

    /// New sessions use these options. Open ones go on as they are.
    pub fn reconfigure(&self, options: Options) -> Result<()> {
        self.setup.send_replace(Setup::new(options)?);
        Ok(())
    }

    /// Returns at a moment when it has no client.
    pub async fn until_idle(&self) {
        self.clients.closed().await;
    }

    /// Serves clients for ever. The listener should be on loopback: clients speak to it in the clear.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Result<()> {
        tokio::spawn(self.clone().follow_routes());
        let places = Arc::new(Semaphore::new(MAX_CLIENTS));
        loop {
            let place = places.clone().acquire_owned().await?;
            match listener.accept().await {
                Ok((client, _)) => {
                    let (proxy, presence) = (self.clone(), self.clients.subscribe());
                    tokio::spawn(async move { (attend(&proxy, client).await, place, presence) });
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a client: {cause}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn follow_routes(self: Arc<Self>) {
        let mut setup = self.setup.subscribe();
        loop {
            let cluster = setup.borrow_and_update().cluster.clone();
            let _feeds =
                cluster.map(|(it, tls)| routes::follow(it.agents, tls, self.believed.clone()));
            setup.changed().await.ok();
        }
    }

    fn setup(&self) -> Arc<Setup> {
        self.setup.borrow().clone()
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
    let arrival = timeout(LOGIN_LIMIT, login::receive(client, &proxy.setup().accounts)).await;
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
