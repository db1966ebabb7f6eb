//! A TCP relay that can hold its traffic after so many bytes, so that a test acts in mid-transfer.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::lab::HOST;
use crate::{eventually, require};

pub struct Relay {
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    /// The bytes that may still pass, in either direction.
    allowance: AtomicI64,
    is_closed: AtomicBool,
}

impl Relay {
    pub fn to(server: &str) -> Result<Self> {
        let listener = TcpListener::bind((HOST, 0))?;
        let shared = Arc::new(Shared { allowance: i64::MAX.into(), is_closed: false.into() });
        let relay = Self { address: listener.local_addr()?.to_string(), shared: shared.clone() };
        let server = server.to_owned();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst))
            {
                join(client, &server, &shared).ok();
            }
        });
        Ok(relay)
    }

    pub fn hold_after(&self, bytes: i64) {
        self.shared.allowance.store(bytes, SeqCst);
    }

    pub fn await_held(&self) -> Result<()> {
        eventually("the transfer", || require(self.shared.allowance.load(SeqCst) < 0))
    }

    pub fn release(&self) {
        self.hold_after(i64::MAX);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.release();
        // This wakes the listener, which then ends.
        TcpStream::connect(&self.address).ok();
    }
}

fn join(client: TcpStream, server: &str, shared: &Arc<Shared>) -> Result<()> {
    let server = TcpStream::connect(server)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        let shared = shared.clone();
        to.set_nodelay(true)?;
        thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                shared.allowance.fetch_sub(count as i64, SeqCst);
                while shared.allowance.load(SeqCst) < 0 {
                    thread::sleep(Duration::from_millis(20));
                }
                if to.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both).ok();
        });
    }
    Ok(())
}
