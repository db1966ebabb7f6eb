//! The admission webhook. Every replica serves it, leader or not.

mod certificate;
mod registration;
mod review;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use kube::Client;
use pgkeel_inject::Platform;
use pgkeel_link::{Reply, listen_everywhere, reply, serve_https};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::owners::Owners;
use crate::rules::Rules;
use certificate::Serving;
pub use registration::{CONFIGURATION, Registration, is_excluded, manifest};

pub const PORT: u16 = 9443;
/// The name of its Service, and of the Secret with its certificate.
pub const NAME: &str = "pgkeel-webhook";
const PATH: &str = "/pods";
const MAX_CONNECTIONS: usize = 512;
/// Twice what the API server takes for one object.
const BODY_LIMIT: usize = 6 << 20;
const BODY_WAIT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it never uses one as we close it.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// Longer than the lease of a leader that was removed without warning.
const REGISTRATION_WAIT: Duration = Duration::from_secs(60);

pub struct Webhook {
    pub rules: Rules,
    pub owners: Owners,
    pub platform: Platform,
    serving: watch::Receiver<Option<Serving>>,
    /// Whoever waits for a new operator to be ready expects the next pod to get its proxy.
    first_registration: JoinHandle<()>,
}

impl Webhook {
    pub async fn start(client: &Client, rules: Rules, platform: Platform) -> Result<Arc<Self>> {
        let listener = listen_everywhere(PORT).await;
        let listener = listener.with_context(|| format!("cannot listen on port {PORT}"))?;
        let (publish, serving) = watch::channel(None);
        tokio::spawn(certificate::keep_current(client.clone(), publish));
        let (owners, client) = (Owners::new(client.clone()), client.clone());
        let first_registration = tokio::spawn(async move {
            timeout(REGISTRATION_WAIT, registration::until_trusted(&client)).await.ok();
        });
        let webhook = Arc::new(Self { rules, owners, platform, serving, first_registration });
        tokio::spawn(webhook.clone().serve(listener));
        Ok(webhook)
    }

    /// When its certificate ends.
    pub fn expiry(&self) -> Option<jiff::Timestamp> {
        self.serving.borrow().as_ref()?.expiry
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let tls = self.serving.borrow().as_ref().map(|it| it.tls.clone());
            if let Some(tls) = tls {
                let webhook = self.clone();
                let served =
                    serve_https(stream, tls, IDLE_LIMIT, move |it| webhook.clone().answer(it));
                // Idle clients must not keep the API server out, so the oldest gives way.
                open.retain(|connection| !connection.is_finished());
                if open.len() >= MAX_CONNECTIONS {
                    open.pop_front().inspect(JoinHandle::abort);
                }
                open.push_back(tokio::spawn(served));
            }
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        match request.uri().path() {
            _ if !self.rules.is_complete() => {
                reply(StatusCode::SERVICE_UNAVAILABLE, "the accesses have not been read yet\n")
            }
            "/readyz" if !self.first_registration.is_finished() => reply(
                StatusCode::SERVICE_UNAVAILABLE,
                "the leader has not registered the webhook yet\n",
            ),
            "/readyz" => reply(StatusCode::OK, "ready\n"),
            PATH => {
                let body =
                    timeout(BODY_WAIT, Limited::new(request.into_body(), BODY_LIMIT).collect());
                let body = body.await.ok().and_then(Result::ok).map(|it| it.to_bytes());
                let Some(asked) = body.and_then(|it| serde_json::from_slice(&it).ok()) else {
                    return reply(
                        StatusCode::BAD_REQUEST,
                        "send an AdmissionReview of at most 6 MiB\n",
                    );
                };
                let mut reply =
                    reply(StatusCode::OK, review::review(&self, &asked).await.to_string());
                reply
                    .headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                reply
            }
            _ => reply(StatusCode::NOT_FOUND, "try /readyz or /pods\n"),
        }
    }
}
