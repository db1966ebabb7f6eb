//! A client that sends exactly the messages that it is told to.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Context, Result, bail, ensure};
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

use crate::{Database, PATIENCE};

/// It speaks in the clear, to a proxy on loopback.
pub struct Raw {
    pub stream: TcpStream,
    /// From before the first `ReadyForQuery`.
    pub greeting: Vec<(u8, Vec<u8>)>,
}

fn packet(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

impl Raw {
    pub fn dial(port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, greeting: Vec::new() })
    }

    pub fn log_in(database: &Database) -> Result<Self> {
        Self::log_in_with(database, 0, "")
    }

    /// By protocol 3.`minor`, with further start-up parameters, each ending in a zero byte.
    pub fn log_in_with(database: &Database, minor: u8, parameters: &str) -> Result<Self> {
        let mut raw = Self::dial(database.config.get_ports()[0])?;
        raw.send_packet(
            &[&[0, 3, 0, minor], &b"user\0app\0"[..], parameters.as_bytes(), b"\0"].concat(),
        )?;
        let password = database.config.get_password().context("there is no password")?;
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            let (tag, body) = raw.receive()?;
            match (tag, &body[..]) {
                (b'R', [0, 0, 0, 10, ..]) => {
                    let length = (scram.message().len() as u32).to_be_bytes();
                    raw.send(b'p', &[b"SCRAM-SHA-256\0", &length[..], scram.message()].concat())?;
                }
                (b'R', [0, 0, 0, 11, challenge @ ..]) => {
                    scram.update(challenge)?;
                    raw.send(b'p', scram.message())?;
                }
                (b'E', _) => bail!(describe(&body)),
                (b'Z', _) => return Ok(raw),
                _ => raw.greeting.push((tag, body)),
            }
        }
    }

    pub fn greeted(&self, tag: u8) -> &[u8] {
        self.greeting.iter().find(|it| it.0 == tag).map_or(&[], |it| &it.1)
    }

    pub fn send_packet(&mut self, body: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(&packet(body))?)
    }

    pub fn send(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(&[&[tag], &packet(body)[..]].concat())?)
    }

    pub fn send_query(&mut self, sql: &str) -> Result<()> {
        self.send(b'Q', format!("{sql}\0").as_bytes())
    }

    pub fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        self.stream.read_exact(&mut header)?;
        let [tag, length @ ..] = header;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        self.stream.read_exact(&mut body)?;
        Ok((tag, body))
    }

    /// Reads up to `ReadyForQuery`. Returns the first value of each row, the data of a `COPY`, and
    /// each notice and notification, or else the error.
    pub fn answer(&mut self) -> Result<String> {
        let (mut said, mut error) = (Vec::new(), None);
        loop {
            let (tag, body) =
                self.receive().map_err(|cause| error.clone().map_or(cause, anyhow::Error::msg))?;
            match tag {
                b'D' => {
                    said.extend(body.get(6..).map(|it| String::from_utf8_lossy(it).into_owned()))
                }
                b'd' => said.push(String::from_utf8(body)?),
                b'A' => said.push(String::from_utf8_lossy(&body[4..]).replace('\0', "/")),
                b'N' => said.push(describe(&body)),
                b'E' => error = Some(describe(&body)),
                b'Z' => break,
                _ => {}
            }
        }
        ensure!(error.is_none(), error.unwrap_or_default());
        Ok(said.join(" "))
    }

    pub fn query(&mut self, sql: &str) -> Result<String> {
        // What a closed session said last is still there to be read.
        self.send_query(sql).ok();
        self.answer()
    }

    /// Returns when the other end has acted on it.
    pub fn cancel(port: u16, key: &[u8]) -> Result<()> {
        let mut raw = Self::dial(port)?;
        raw.send_packet(&[&80_877_102_u32.to_be_bytes(), key].concat())?;
        Ok(raw.stream.read_to_end(&mut Vec::new()).map(drop)?)
    }
}

/// An error's or a notice's code and message.
fn describe(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let field = |kind| text.split('\0').find_map(|it| it.strip_prefix(kind)).unwrap_or_default();
    format!("{}: {}", field('C'), field('M'))
}
