//! Opening a session on a server, and holding the client while there is none.

use std::io;
use std::time::Duration;

use pgkeel_election::{Address, Id, Name, Route, RouteState};
use pgkeel_link::{Greeting, greet_postgres, tcp};
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::client::TlsStream;

use crate::frame::read_message;
use crate::login::{Login, MECHANISM, PROTOCOL};
use crate::message::{Fatal, encode, error_field, packet};
use crate::{Proxy, Setup};

/// How long a new client waits for there to be a primary.
const HOLD_LIMIT: Duration = Duration::from_secs(30);
/// How long Postgres may take to learn of a new access.
const UNKNOWN_LIMIT: Duration = Duration::from_secs(10);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// For all that Postgres sends before it is ready for a query.
pub const GREETING_LIMIT: usize = 256 << 10;

pub type Stream = Box<TlsStream<TcpStream>>;

/// An instance's time in one role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    incarnation: Id,
    role: Role,
    pub address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Role {
    Primary { epoch: u64 },
    Standby { name: Name },
}

impl Tenure {
    /// Where a new session goes. `turn` picks among the standbys.
    fn of(route: &Route, prefers_replica: bool, turn: u64) -> Option<Self> {
        let standbys = route
            .standbys
            .iter()
            .filter(|it| prefers_replica && route.primary.as_ref() != Some(it));
        let standbys: Vec<_> = standbys.collect();
        let (role, address) =
            match turn.checked_rem(standbys.len() as u64).map(|at| standbys[at as usize]) {
                Some(name) => (Role::Standby { name: name.clone() }, route.addresses.get(name)?),
                None => (Role::Primary { epoch: route.epoch }, route.serving_address()?),
            };
        Some(Self { incarnation: route.incarnation, role, address: address.clone() })
    }

    pub fn is_primary(&self) -> bool {
        matches!(self.role, Role::Primary { .. })
    }

    /// Returns when the primary has been deposed, or the standby is one no longer.
    pub async fn ended(&self, proxy: &Proxy) {
        let is_over = |route: &Route| {
            route.incarnation != self.incarnation
                || match &self.role {
                    Role::Primary { epoch } => route.epoch != *epoch,
                    Role::Standby { name } if route.primary.as_ref() == Some(name) => true,
                    Role::Standby { name } => {
                        route.state == RouteState::Serving && !route.standbys.contains(name)
                    }
                }
        };
        proxy.routes.clone().wait_for(|route| route.as_ref().is_some_and(is_over)).await.ok();
    }
}

/// A session that is ready for its first query.
pub struct Server {
    pub stream: Stream,
    pub tenure: Tenure,
    /// What Postgres said from `AuthenticationOk` to `ReadyForQuery`, for the client.
    pub greeting: Vec<u8>,
    pub cancel_key: Vec<u8>,
}

pub enum Failure {
    /// It may well work in a moment, here or on the next primary.
    NotNow(String),
    /// Postgres does not take the certificate. A new access needs a moment to reach it.
    Unknown(String),
    Refused(Fatal),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::NotNow(cause.to_string())
    }
}

pub async fn connect(proxy: &Proxy, login: &Login) -> Result<Server, Fatal> {
    let setup = proxy.setup();
    check_scope(&setup, login)?;
    let mut why = match proxy.routes.borrow().is_some() {
        true => "an election has not ended".to_owned(),
        false => "no instance can be reached".to_owned(),
    };
    let attempts = async {
        let (mut routes, mut unknown_since) = (proxy.routes.clone(), None);
        loop {
            let turn = pgkeel_link::random_u64();
            let choose =
                |route: &Option<Route>| Tenure::of(route.as_ref()?, setup.prefers_replica, turn);
            let tenure = routes
                .wait_for(|route| choose(route).is_some())
                .await
                .ok()
                .and_then(|it| choose(&it));
            if let Some(tenure) = tenure {
                tokio::select! {
                    () = tenure.ended(proxy) => continue,
                    opened = timeout(ATTEMPT_LIMIT, open(proxy, &tenure, login)) => match opened {
                        Ok(Ok(server)) => return Ok(server),
                        Ok(Err(Failure::Refused(fatal))) => return Err(fatal),
                        Ok(Err(Failure::NotNow(cause))) => why = cause,
                        Ok(Err(Failure::Unknown(cause))) => {
                            if unknown_since.get_or_insert_with(Instant::now).elapsed() > UNKNOWN_LIMIT {
                                return Err(not_granted(&cause));
                            }
                            why = cause;
                            sleep(RETRY_AFTER * 5).await;
                        }
                        Err(_) => why = "the server does not answer".to_owned(),
                    },
                }
            }
            sleep(RETRY_AFTER).await;
        }
    };
    let held = timeout(HOLD_LIMIT, attempts).await;
    held.unwrap_or_else(|_| {
        Err(Fatal::new(
            "57P03",
            format!("no primary for {HOLD_LIMIT:?} ({why}); see `pgkeel status`"),
        ))
    })
}

fn not_granted(why: &str) -> Fatal {
    Fatal::new(
        "28000",
        format!("this access is not granted ({why}); see `kubectl describe postgresaccess`"),
    )
}

/// Postgres would refuse the same, later and less clearly.
fn check_scope(setup: &Setup, login: &Login) -> Result<(), Fatal> {
    let (cluster, _) =
        setup.cluster.as_ref().ok_or_else(|| not_granted("the grant was withdrawn"))?;
    match &cluster.certificate {
        Some((granted, _)) if granted.database.as_bytes() != login.database() => {
            let asked = String::from_utf8_lossy(login.database());
            Err(Fatal::new(
                "42501",
                format!(
                    "this access is for the database {:?}, and not for {asked:?}",
                    granted.database
                ),
            ))
        }
        _ => Ok(()),
    }
}

pub async fn secure(proxy: &Proxy, address: &Address) -> io::Result<Stream> {
    let tls = proxy.setup().cluster.as_ref().map(|(_, tls)| tls.clone());
    let tls = tls.ok_or_else(|| io::Error::other("the grant was withdrawn"))?;
    let stream = tcp((address.host.as_str(), address.port)).await?;
    match greet_postgres(stream, &address.host, tls).await? {
        Greeting::Secured(stream) => Ok(stream),
        Greeting::Overloaded => Err(io::Error::other("Postgres cannot start a process")),
    }
}

pub async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

pub async fn open(proxy: &Proxy, tenure: &Tenure, login: &Login) -> Result<Server, Failure> {
    let mut stream = secure(proxy, &tenure.address).await?;
    let setup = proxy.setup();
    let granted = setup.cluster.as_ref().and_then(|(cluster, _)| cluster.certificate.as_ref());
    let mut parameters = login.parameters.clone();
    if let Some((granted, _)) = granted {
        parameters.insert(b"database".to_vec(), login.database().to_vec());
        parameters.insert(b"user".to_vec(), granted.name.clone().into_bytes());
    }
    let mut startup = PROTOCOL.to_be_bytes().to_vec();
    for (name, value) in &parameters {
        startup.extend([name, &b"\0"[..], value, b"\0"].concat());
    }
    startup.push(0);
    send(&mut stream, &packet(&startup)).await?;

    let mut scram =
        ScramSha256::new(login.password.expose().as_bytes(), ChannelBinding::unsupported());
    let (mut greeting, mut cancel_key) = (Vec::new(), Vec::new());
    loop {
        let (tag, body) =
            read_message(&mut stream, GREETING_LIMIT.saturating_sub(greeting.len())).await?;
        match (tag, &body[..]) {
            (b'R', [0, 0, 0, 10, ..]) if granted.is_some() => {
                return Err(Failure::Unknown("Postgres does not know it".into()));
            }
            (b'R', [0, 0, 0, 10, ..]) => {
                let first = scram.message();
                let length = u32::try_from(first.len()).unwrap_or_default().to_be_bytes();
                send(&mut stream, &encode(b'p', &[MECHANISM, &length, first].concat())).await?;
            }
            (b'R', [0, 0, 0, 11, challenge @ ..]) => {
                scram.update(challenge)?;
                send(&mut stream, &encode(b'p', scram.message())).await?;
            }
            (b'R', [0, 0, 0, 12, signature @ ..]) => scram.finish(signature)?,
            (b'R', kind) if kind != [0; 4] => {
                return Err(Failure::Refused(Fatal::new(
                    "28000",
                    "Postgres asked for a login other than SCRAM",
                )));
            }
            (b'E', _) => return Err(judge(body, granted.is_some())),
            (b'S', b"in_hot_standby\0on\0") if tenure.is_primary() => {
                return Err(Failure::NotNow("it is a standby now".into()));
            }
            _ => {
                greeting.extend(encode(tag, &body));
                match tag {
                    b'K' => cancel_key = body,
                    b'Z' => {
                        return Ok(Server { stream, tenure: tenure.clone(), greeting, cancel_key });
                    }
                    _ => {}
                }
            }
        }
    }
}

/// A server that is starting, stopping or behind its gate is worth another try.
fn judge(error: Vec<u8>, is_by_certificate: bool) -> Failure {
    let text = String::from_utf8_lossy(error_field(&error, b'M')).into_owned();
    match error_field(&error, b'C') {
        b"57P01" | b"57P02" | b"57P03" => Failure::NotNow(text),
        b"28000" if text.contains("pg_hba.conf") && !text.contains("replication") => {
            Failure::NotNow(text)
        }
        b"28000" if is_by_certificate && !text.contains("replication") => Failure::Unknown(text),
        _ => Failure::Refused(Fatal::Relayed(error)),
    }
}
