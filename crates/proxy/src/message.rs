//! The few messages that the proxy writes or reads itself.

/// A tagged message.
pub fn encode(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &packet(body)].concat()
}

/// A body behind its length, as in the start-up phase.
pub fn packet(body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(body.len() + 4).unwrap_or(u32::MAX);
    [&length.to_be_bytes()[..], body].concat()
}

/// An `Authentication` message of some kind.
pub fn authentication(kind: u32, data: &[u8]) -> Vec<u8> {
    encode(b'R', &[&kind.to_be_bytes()[..], data].concat())
}

/// An error that ends a session.
#[derive(Debug, PartialEq, Eq)]
pub enum Fatal {
    Own {
        code: &'static str,
        text: String,
    },
    /// The body of Postgres's own `ErrorResponse`.
    Relayed(Vec<u8>),
}

impl Fatal {
    pub fn new(code: &'static str, text: impl Into<String>) -> Self {
        Self::Own { code, text: text.into() }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Own { code, text } => encode(
                b'E',
                format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", text.replace('\0', "")).as_bytes(),
            ),
            Self::Relayed(body) => encode(b'E', body),
        }
    }
}

/// One field of an `ErrorResponse`'s body, such as `b'C'` for its code.
pub fn error_field(body: &[u8], field: u8) -> &[u8] {
    body.split(|byte| *byte == 0).find_map(|it| it.strip_prefix(&[field])).unwrap_or_default()
}
