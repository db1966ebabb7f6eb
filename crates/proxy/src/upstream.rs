//! Opening a session on the primary, and holding the client while there is none.

use std::io;
use std::time::Duration;

use pgkeel_election::{Address, Id, Route};
use pgkeel_link::{Greeting, greet_postgres, tcp};
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;

use crate::Proxy;
use crate::frame::read_message;
use crate::login::{Login, MECHANISM, PROTOCOL};
use crate::message::{Fatal, encode, error_field, packet};

/// How long a new client waits for there to be a primary.
const HOLD_LIMIT: Duration = Duration::from_secs(30);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// For all that Postgres sends before it is ready for a query.
pub const GREETING_LIMIT: usize = 256 << 10;

pub type Stream = Box<TlsStream<TcpStream>>;

/// One primary's time in office.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    incarnation: Id,
    epoch: u64,
    pub address: Address,
}

impl Tenure {
    fn of(route: &Route) -> Option<Self> {
        let address = route.serving_address()?.clone();
        Some(Self { incarnation: route.incarnation, epoch: route.epoch, address })
    }

    /// Returns when the primary has been deposed.
    pub async fn ended(&self, proxy: &Proxy) {
        let is_later =
            |route: &Route| (route.incarnation, route.epoch) != (self.incarnation, self.epoch);
        proxy.routes.clone().wait_for(|route| route.as_ref().is_some_and(is_later)).await.ok();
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
    Refused(Fatal),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::NotNow(cause.to_string())
    }
}

pub async fn connect(proxy: &Proxy, login: &Login) -> Result<Server, Fatal> {
    let mut why = "an election has not ended".to_owned();
    let attempts = async {
        let mut routes = proxy.routes.clone();
        loop {
            routes.wait_for(|route| route.as_ref().and_then(Tenure::of).is_some()).await.ok();
            let tenure = routes.borrow().as_ref().and_then(Tenure::of);
            if let Some(tenure) = tenure {
                tokio::select! {
                    () = tenure.ended(proxy) => continue,
                    opened = timeout(ATTEMPT_LIMIT, open(proxy, &tenure, login)) => match opened {
                        Ok(Ok(server)) => return Ok(server),
                        Ok(Err(Failure::Refused(fatal))) => return Err(fatal),
                        Ok(Err(Failure::NotNow(cause))) => why = cause,
                        Err(_) => why = "the primary does not answer".to_owned(),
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

pub async fn secure(proxy: &Proxy, address: &Address) -> io::Result<Stream> {
    let stream = tcp((address.host.as_str(), address.port)).await?;
    match greet_postgres(stream, &address.host, proxy.tls.clone()).await? {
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
    let mut startup = PROTOCOL.to_be_bytes().to_vec();
    for (name, value) in &login.parameters {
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
            (b'E', _) => return Err(judge(body)),
            (b'S', b"in_hot_standby\0on\0") => {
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
fn judge(error: Vec<u8>) -> Failure {
    let text = String::from_utf8_lossy(error_field(&error, b'M')).into_owned();
    match error_field(&error, b'C') {
        b"57P01" | b"57P02" | b"57P03" => Failure::NotNow(text),
        b"28000" if text.contains("pg_hba.conf") && !text.contains("replication") => {
            Failure::NotNow(text)
        }
        _ => Failure::Refused(Fatal::Relayed(error)),
    }
}
