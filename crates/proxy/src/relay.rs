//! Passing a session's bytes both ways, through one fixed buffer each.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cancel::{Exposure, prove_replicated};
use crate::frame::Framer;
use crate::login::Login;
use crate::message::Fatal;
use crate::upstream::Server;
use crate::{Ended, Proxy};

const BUFFER: usize = 16 << 10;
/// The routine field of the warning about a cancelled wait for standbys, the same in any language.
const CANCELLED_WAIT: &[u8] = b"RSyncRepWaitForLSN\0";

pub async fn relay(
    proxy: &Proxy,
    client: &mut TcpStream,
    server: Server,
    login: &Login,
) -> Result<(), Ended> {
    let Server { stream, tenure, greeting, cancel_key } = server;
    let registration = proxy.cancels.register(cancel_key, tenure.clone());
    client.write_all(&greeting).await.map_err(|_| None)?;
    drop(greeting);

    let (from_client, to_client) = client.split();
    let (from_server, to_server) = tokio::io::split(stream);
    let exposure = &*registration.exposure;
    let prove = || prove_replicated(proxy, &tenure, login);
    let mut between_messages = true;
    let ended = tokio::select! {
        biased;
        () = tenure.ended(proxy) => {
            Some(Fatal::new("57P01", "terminating connection because its server has changed its role"))
        }
        ended = pass_answers(from_server, to_client, exposure, prove, &mut between_messages) => ended,
        ended = pass_requests(from_client, to_server, exposure) => ended,
    };
    Err(ended.filter(|_| between_messages))
}

async fn pass_requests(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
    exposure: &Exposure,
) -> Ended {
    let (mut framer, mut buffer) = (Framer::default(), vec![0; BUFFER]);
    loop {
        let count = client.read(&mut buffer).await.ok().filter(|count| *count > 0)?;
        if framer.feed(&buffer[..count], |tag| exposure.note_request(tag)).is_err() {
            return Some(Fatal::new("08P01", "invalid message length"));
        }
        if server.write_all(&buffer[..count]).await.is_err() || server.flush().await.is_err() {
            // The other direction ends the session, after passing on Postgres's last words.
            return std::future::pending().await;
        }
    }
}

async fn pass_answers<Proof: Future<Output = bool>>(
    mut server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    exposure: &Exposure,
    prove_replicated: impl Fn() -> Proof,
    between_messages: &mut bool,
) -> Ended {
    let (mut framer, mut buffer) = (Framer::default(), vec![0; BUFFER]);
    let mut failed = false;
    loop {
        let count = server.read(&mut buffer).await.ok().filter(|count| *count > 0)?;
        // A commit ends before `CommandComplete` or, after a `Sync`, just before `ReadyForQuery`.
        let (mut answers, mut tells_of_success, mut has_notice) = (0, false, false);
        let note = |tag| match tag {
            b'C' => tells_of_success = true,
            b'E' => failed = true,
            b'N' => has_notice = true,
            b'Z' => {
                answers += 1;
                tells_of_success |= !std::mem::take(&mut failed);
            }
            _ => {}
        };
        framer.feed(&buffer[..count], note).ok()?;
        // A notice that is cut short by the end of the buffer could say anything.
        let warns = || buffer[..count].windows(CANCELLED_WAIT.len()).any(|it| it == CANCELLED_WAIT);
        if has_notice && (!framer.is_between_messages() || warns()) {
            exposure.note_warning();
        }
        if exposure.note_answers(answers) && tells_of_success && !prove_replicated().await {
            let text =
                "the statement was cancelled, and its commit may or may not survive a failover";
            return Some(Fatal::new("08007", text));
        }
        *between_messages = false;
        client.write_all(&buffer[..count]).await.ok()?;
        *between_messages = framer.is_between_messages();
    }
}
