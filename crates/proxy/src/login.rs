//! A client's start-up packet and password.

use std::collections::BTreeMap;
use std::io;

use pgkeel_link::Secret;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::Ended;
use crate::frame::{read_body, read_message};
use crate::message::{Fatal, authentication, encode};
use crate::scram::Verifier;

/// Postgres's own limit on a start-up packet.
const PACKET_LIMIT: usize = 10_000;
pub const PROTOCOL: u32 = 3 << 16;
pub const CANCEL_REQUEST: u32 = 80_877_102;
const ENCRYPTION_REQUESTS: [u32; 2] = [80_877_103, 80_877_104];
pub const MECHANISM: &[u8] = b"SCRAM-SHA-256\0";

pub enum Arrival {
    Session(Login),
    /// The process ID and secret key of the session to interrupt.
    Cancel(Vec<u8>),
}

/// A client that has proved its password.
#[derive(Clone)]
pub struct Login {
    pub parameters: Parameters,
    pub password: Secret,
}

impl Login {
    /// With none named, Postgres takes the role's name.
    pub fn database(&self) -> &[u8] {
        let named = |key: &[u8]| self.parameters.get(key).filter(|it| !it.is_empty());
        named(b"database").or(named(b"user")).map_or(&[], Vec::as_slice)
    }
}

/// In the client's own encoding, which need not be UTF-8. The last of two values counts.
pub type Parameters = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct Accounts {
    known: BTreeMap<Vec<u8>, (Secret, Verifier)>,
    /// Stands in for unknown roles, so that they fail exactly as a wrong password does.
    decoy: Verifier,
}

impl Accounts {
    pub fn new(passwords: BTreeMap<String, Secret>) -> Self {
        let account = |(name, password): (String, Secret)| {
            let verifier = Verifier::of(password.expose());
            (name.into_bytes(), (password, verifier))
        };
        Self {
            known: passwords.into_iter().map(account).collect(),
            decoy: Verifier::of(Secret::generate().expose()),
        }
    }
}

pub async fn receive(client: &mut TcpStream, accounts: &Accounts) -> Result<Arrival, Ended> {
    // A client may ask for each kind of encryption once before it starts.
    for _ in 0..=ENCRYPTION_REQUESTS.len() {
        let packet = read_body(client, PACKET_LIMIT).await.map_err(broken)?;
        let (code, rest) = packet.split_first_chunk().ok_or_else(malformed)?;
        match u32::from_be_bytes(*code) {
            code if ENCRYPTION_REQUESTS.contains(&code) => {
                client.write_all(b"N").await.map_err(broken)?
            }
            CANCEL_REQUEST => return Ok(Arrival::Cancel(rest.to_vec())),
            version if version >> 16 == 3 => {
                let parameters = negotiate(client, version, rest).await?;
                return authenticate(client, accounts, parameters).await.map(Arrival::Session);
            }
            _ => {
                return Err(Some(Fatal::new(
                    "0A000",
                    "unsupported protocol: this server speaks 3.0",
                )));
            }
        }
    }
    Err(malformed())
}

/// Reads the parameters, and tells a newer client to speak 3.0 with no extensions.
async fn negotiate(
    client: &mut TcpStream,
    version: u32,
    packet: &[u8],
) -> Result<Parameters, Ended> {
    let texts: Vec<_> =
        packet.strip_suffix(b"\0\0").ok_or_else(malformed)?.split(|byte| *byte == 0).collect();
    let (pairs, []) = texts.as_chunks() else { return Err(malformed()) };
    let (extensions, parameters): (Parameters, Parameters) = pairs
        .iter()
        .map(|[name, value]| (name.to_vec(), value.to_vec()))
        .partition(|(name, _)| name.starts_with(b"_pq_."));
    if parameters.contains_key(&b""[..]) {
        return Err(malformed());
    }
    if version != PROTOCOL || !extensions.is_empty() {
        let count = u32::try_from(extensions.len()).map_err(|_| malformed())?;
        let mut body = [PROTOCOL.to_be_bytes(), count.to_be_bytes()].concat();
        body.extend(extensions.keys().flat_map(|name| name.iter().chain(&[0])));
        client.write_all(&encode(b'v', &body)).await.map_err(broken)?;
    }
    Ok(parameters)
}

async fn authenticate(
    client: &mut TcpStream,
    accounts: &Accounts,
    parameters: Parameters,
) -> Result<Login, Ended> {
    let user = parameters.get(&b"user"[..]);
    let user = user.ok_or_else(|| Fatal::new("28000", "the start-up packet names no user"))?;
    let (account, decoy) = (accounts.known.get(user), accounts.decoy.decoy_for(user));
    let verifier = account.map_or(&decoy, |(_, verifier)| verifier);

    let first = ask(client, authentication(10, &[MECHANISM, b"\0"].concat())).await?;
    let first =
        first.strip_prefix(MECHANISM).and_then(|rest| rest.get(4..)).ok_or_else(malformed)?;
    let (exchange, challenge) =
        verifier.challenge(first, Secret::generate().expose()).ok_or_else(malformed)?;
    let last = ask(client, authentication(11, challenge.as_bytes())).await?;
    let Some((signature, (password, _))) = exchange.verify(&last).zip(account) else {
        let user = String::from_utf8_lossy(user);
        return Err(Some(Fatal::new(
            "28P01",
            format!("password authentication failed for user \"{user}\""),
        )));
    };
    // `AuthenticationOk` comes later, from Postgres.
    client.write_all(&authentication(12, signature.as_bytes())).await.map_err(broken)?;
    Ok(Login { password: password.clone(), parameters })
}

async fn ask(client: &mut TcpStream, question: Vec<u8>) -> Result<Vec<u8>, Ended> {
    client.write_all(&question).await.map_err(broken)?;
    match read_message(client, PACKET_LIMIT).await.map_err(broken)? {
        (b'p', answer) => Ok(answer),
        _ => Err(malformed()),
    }
}

fn malformed() -> Ended {
    Some(Fatal::new("08P01", "the login is malformed, or longer than 10000 bytes"))
}

fn broken(cause: io::Error) -> Ended {
    malformed().filter(|_| cause.kind() == io::ErrorKind::InvalidData)
}
