//! A volume repository's server. It lets instances on other nodes write to a `ReadWriteOnce` volume.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::StatusCode;
use pgkeel_bundle::Bundle;
use pgkeel_link::{listen_everywhere, reply, serve_https, server_config};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::{agents, tunnel};

const MAX_HANDSHAKES: usize = 256;
const REQUEST_LIMIT: Duration = Duration::from_secs(10);

pub async fn serve(bundle: PathBuf, scratch: PathBuf, port: u16) -> Result<()> {
    let listener =
        listen_everywhere(port).await.with_context(|| format!("cannot listen on port {port}"))?;
    let places = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    loop {
        let place = places.clone().acquire_owned().await?;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (bundle, scratch) = (bundle.clone(), scratch.clone());
        tokio::spawn(async move { (serve_one(stream, &bundle, &scratch).await, place) });
    }
}

/// Reading the bundle each time keeps the certificate and the token current.
async fn serve_one(stream: TcpStream, bundle: &Path, scratch: &Path) -> Result<()> {
    let bundle = Bundle::read(bundle)?;
    let tls = server_config(&bundle.certificates.repository)?;
    let answer = |request| {
        std::future::ready(match agents::has_token(&request, &bundle) {
            true => tunnel::accept(request, scratch),
            false => reply(StatusCode::FORBIDDEN, "this takes the cluster's token\n"),
        })
    };
    serve_https(stream, tls, REQUEST_LIMIT, answer).await
}
