//! The server's side of SCRAM-SHA-256 (RFC 7677), without channel binding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{digest, hmac};

/// What a server keeps in place of a password.
#[derive(Clone)]
pub struct Verifier {
    iterations: String,
    salt: String,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

/// An exchange that waits for the client's proof.
pub struct Exchange<'a> {
    verifier: &'a Verifier,
    /// What the client's final message must begin with.
    expected: String,
    /// Both first messages, which the proof signs.
    transcript: String,
}

impl Verifier {
    pub fn of(password: &str) -> Self {
        let text = postgres_protocol::password::scram_sha_256(password.as_bytes());
        // SCRAM-SHA-256$<iterations>:<salt>$<stored key>:<server key>
        let mut parts = text.split(['$', ':']).skip(1).map(str::to_owned);
        let [iterations, salt, stored_key, server_key] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        let [stored_key, server_key] =
            [stored_key, server_key].map(|key| BASE64.decode(key).unwrap_or_default());
        Self { iterations, salt, stored_key, server_key }
    }

    /// This verifier under a salt that is as stable for `name` as a real role's would be.
    pub fn decoy_for(&self, name: &[u8]) -> Self {
        Self { salt: BASE64.encode(&sign(&self.server_key, name).as_ref()[..16]), ..self.clone() }
    }

    /// Answers the client's first message.
    pub fn challenge(&self, first: &[u8], own_nonce: &str) -> Option<(Exchange<'_>, String)> {
        let first = str::from_utf8(first).ok()?;
        let (header, bare) =
            first.split_at_checked(3).filter(|(it, _)| ["n,,", "y,,"].contains(it))?;
        let nonce = bare.strip_prefix("n=")?.split(',').nth(1)?.strip_prefix("r=")?;
        let challenge = format!("r={nonce}{own_nonce},s={},i={}", self.salt, self.iterations);
        let exchange = Exchange {
            verifier: self,
            expected: format!("c={},r={nonce}{own_nonce}", BASE64.encode(header)),
            transcript: format!("{bare},{challenge}"),
        };
        Some((exchange, challenge))
    }
}

impl Exchange<'_> {
    /// The server's final message, if the client's proves the password.
    pub fn verify(self, last: &[u8]) -> Option<String> {
        let (signed, proof) = str::from_utf8(last).ok()?.rsplit_once(",p=")?;
        let proof = BASE64
            .decode(proof)
            .ok()
            .filter(|proof| proof.len() == 32 && signed == self.expected)?;
        let transcript = format!("{},{signed}", self.transcript);
        let signature = sign(&self.verifier.stored_key, transcript.as_bytes());
        let client_key: Vec<u8> =
            proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        // Hashes are compared, so the time that this takes tells nothing about the key.
        let proven =
            digest::digest(&digest::SHA256, &client_key).as_ref() == self.verifier.stored_key;
        proven.then(|| {
            format!("v={}", BASE64.encode(sign(&self.verifier.server_key, transcript.as_bytes())))
        })
    }
}

fn sign(key: &[u8], data: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data)
}

#[cfg(test)]
mod tests {
    use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

    use super::*;

    fn logs_in(verifier: &Verifier, password: &str) -> bool {
        let mut client = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        let (exchange, challenge) = verifier.challenge(client.message(), "nonce").unwrap();
        client.update(challenge.as_bytes()).unwrap();
        exchange.verify(client.message()).is_some_and(|last| client.finish(last.as_bytes()).is_ok())
    }

    #[test]
    fn only_the_right_password_logs_in() {
        let verifier = Verifier::of("pässword");
        assert!(logs_in(&verifier, "pässword"));
        assert!(!logs_in(&verifier, "password"));
        assert!(!logs_in(&verifier.decoy_for(b"nobody"), "pässword"));
    }
}
