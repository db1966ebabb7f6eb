//! Finding message boundaries in a stream, without holding any message.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

/// A length field that no message can have.
#[derive(Debug, PartialEq, Eq)]
pub struct BadLength;

/// Follows one direction of a session: a tag byte, a length that counts itself, and a body.
#[derive(Debug, Default)]
pub struct Framer {
    /// How much of the current header has been seen.
    header_seen: u8,
    length: u32,
    body_left: usize,
}

impl Framer {
    /// Passes over `bytes`, calling `begins` with the tag of each message that begins in them.
    pub fn feed(&mut self, mut bytes: &[u8], mut begins: impl FnMut(u8)) -> Result<(), BadLength> {
        loop {
            let skipped = self.body_left.min(bytes.len());
            self.body_left -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return Ok(()) };
            bytes = rest;
            match self.header_seen {
                0 => begins(byte),
                _ => self.length = self.length << 8 | u32::from(byte),
            }
            self.header_seen = (self.header_seen + 1) % 5;
            if self.header_seen == 0 {
                self.body_left = body_length(self.length)?;
            }
        }
    }

    /// Whether a message of our own could go in here.
    pub fn is_between_messages(&self) -> bool {
        self.header_seen == 0 && self.body_left == 0
    }
}

fn body_length(length: u32) -> Result<usize, BadLength> {
    let fits = (4..=i32::MAX.cast_unsigned()).contains(&length);
    fits.then(|| length as usize - 4).ok_or(BadLength)
}

/// Reads a length and the body that follows it, of at most `limit` bytes.
pub async fn read_body(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let length = body_length(from.read_u32().await?).ok().filter(|length| *length <= limit);
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    from.read_exact(&mut body).await?;
    Ok(body)
}

/// Reads a whole small message: its tag and body.
pub async fn read_message(
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<(u8, Vec<u8>)> {
    Ok((from.read_u8().await?, read_body(from, limit).await?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::encode;

    #[test]
    fn tags_are_found_however_the_stream_is_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let tags: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(..)).collect();
            let stream: Vec<u8> =
                tags.iter().flat_map(|tag| encode(*tag, &vec![*tag; rng.usize(..600)])).collect();
            let (mut framer, mut found) = (Framer::default(), Vec::new());
            for piece in stream.chunks(rng.usize(1..50)) {
                framer.feed(piece, |tag| found.push(tag)).unwrap();
            }
            assert_eq!(found, tags);
            assert!(framer.is_between_messages());
        }
    }

    #[test]
    fn impossible_lengths_are_refused() {
        for length in [0, 3, u32::MAX] {
            let header = [&b"Q"[..], &length.to_be_bytes()].concat();
            assert_eq!(Framer::default().feed(&header, drop), Err(BadLength));
        }
    }
}
