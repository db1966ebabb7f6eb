//! Serving HTTPS.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub async fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    // The first takes IPv4 too, and fails where there is no IPv6.
    match TcpListener::bind(("::", port)).await {
        Err(_) => TcpListener::bind(("0.0.0.0", port)).await,
        bound => bound,
    }
}

/// Answers one connection's requests, until it closes or sends none for `idle_limit`.
pub async fn serve_https<F: Future<Output = Reply>>(
    stream: TcpStream,
    tls: Arc<ServerConfig>,
    idle_limit: Duration,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Result<()> {
    crate::tune(&stream)?;
    let stream = timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(tls).accept(stream)).await??;
    let service = service_fn(|request| {
        let reply = answer(request);
        async { Ok::<_, Infallible>(reply.await) }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle_limit).max_buf_size(16 << 10);
    Ok(http.serve_connection(TokioIo::new(stream), service).with_upgrades().await?)
}

pub fn reply(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).boxed_unsync());
    *reply.status_mut() = status;
    reply
}
