//! The four writers whose pause is measured.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use pgkeel_e2e::{Audit, Database, Ledger};
use ring::digest::{SHA256, digest};
use ring::hmac;

/// What they saw around `fault`. No commit may be lost.
pub fn write_through(database: &Database, fault: impl FnOnce() -> Result<()>) -> Result<Audit> {
    let ledger = Ledger::start(database)?;
    // So that the fault falls anywhere between two looks, which come at least once a second.
    std::thread::sleep(Duration::from_millis(fastrand::u64(500..1500)));
    fault()?;
    ledger.verify(database)
}

/// Stores the same password with one round of hashing. Logins are not measured, but in this
/// unoptimised program they would take most time.
pub fn cheapen_logins(database: &Database) -> Result<()> {
    let sign = |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text);
    let salted = sign(database.config.get_password().context("no password")?, b"salt\0\0\0\x01");
    let stored = digest(&SHA256, sign(salted.as_ref(), b"Client Key").as_ref());
    let server = sign(salted.as_ref(), b"Server Key");
    let [salt, stored, server] =
        [b"salt", stored.as_ref(), server.as_ref()].map(|it| BASE64.encode(it));
    let verifier = format!("SCRAM-SHA-256$1:{salt}${stored}:{server}");
    database.query(&format!("ALTER ROLE CURRENT_USER PASSWORD '{verifier}'")).map(drop)
}
