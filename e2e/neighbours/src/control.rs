//! The admission webhook, and the control plane that tells proxies which addresses are in the mesh.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_blocking, spawn_local};
use tokio_rustls::TlsAcceptor;

use crate::http::{self, Request};
use crate::inject::{Injector, Neighbour};

/// Where a webhook's configuration sorts, beside one whose name begins with `00-`.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Before,
    After,
}

/// Serves until it is dropped.
pub struct ControlPlane {
    neighbours: Vec<Neighbour>,
    webhook: SocketAddr,
    discovery: SocketAddr,
    certificate: String,
    _stop: oneshot::Sender<()>,
}

impl ControlPlane {
    /// Listens on `host`. `is_declared` says whether a Service puts an address and port in the mesh.
    pub fn start(
        host: IpAddr,
        neighbours: &[Neighbour],
        is_declared: impl Fn(SocketAddr) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed([host.to_string()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = rustls::ServerConfig::builder_with_provider(http::provider())
            .with_safe_default_protocol_versions()?;
        let tls = tls
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        let (admission, discovery) =
            (std::net::TcpListener::bind((host, 0))?, std::net::TcpListener::bind((host, 0))?);
        let (webhook, address) = (admission.local_addr()?, discovery.local_addr()?);
        let injector =
            Injector { control_plane: address.to_string(), images_seen: Default::default() };

        let (stop, stopped) = oneshot::channel();
        let (runtime, all) = (
            tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            neighbours.to_vec(),
        );
        std::thread::spawn(move || {
            LocalSet::new().block_on(&runtime, async {
                spawn_local(admit(listen(admission)?, Arc::new(tls).into(), all, injector));
                spawn_local(discover(listen(discovery)?, Arc::new(is_declared)));
                anyhow::Ok(stopped.await)
            })
        });
        Ok(Self {
            neighbours: neighbours.to_vec(),
            webhook,
            discovery: address,
            certificate: identity.cert.pem(),
            _stop: stop,
        })
    }

    /// It is in each pod that this plane's webhook has changed.
    pub fn address(&self) -> String {
        self.discovery.to_string()
    }

    /// The configuration that has each neighbour called, in turn, for one namespace.
    pub fn configuration(&self, namespace: &str, order: Order) -> Value {
        let webhook = |(index, neighbour): (usize, &Neighbour)| {
            let rule = |group, resource, operations: &[&str]| json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": operations});
            let mut rules = vec![rule("", "pods", &["CREATE"])];
            rules.extend(
                (*neighbour == Neighbour::Resources)
                    .then(|| rule("apps", "statefulsets", &["CREATE", "UPDATE"])),
            );
            json!({
                "name": format!("n{index}.neighbours.test"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": format!("https://{}/{index}", self.webhook), "caBundle": BASE64.encode(&self.certificate)},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "rules": rules,
            })
        };
        let prefix = match order {
            Order::Before => "0",
            Order::After => "zz",
        };
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": format!("{prefix}-{namespace}")},
            "webhooks": self.neighbours.iter().enumerate().map(webhook).collect::<Vec<_>>(),
        })
    }
}

fn listen(listener: std::net::TcpListener) -> Result<TcpListener> {
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}

async fn admit(
    listener: TcpListener,
    tls: TlsAcceptor,
    neighbours: Vec<Neighbour>,
    injector: Injector,
) -> Result<()> {
    let shared = Rc::new((neighbours, RefCell::new(injector)));
    loop {
        let (stream, shared) = (tls.accept(listener.accept().await?.0), shared.clone());
        spawn_local(async move {
            let (neighbours, injector) = &*shared;
            let answer = async |request: Request| {
                let neighbour =
                    request.path[1..].parse().ok().and_then(|index: usize| neighbours.get(index));
                match neighbour.zip(serde_json::from_slice(&request.body).ok()) {
                    Some((neighbour, asked)) => {
                        (200, review(&mut injector.borrow_mut(), *neighbour, asked).to_string())
                    }
                    None => (400, String::new()),
                }
            };
            http::serve_one(stream.await?, answer).await
        });
    }
}

fn review(injector: &mut Injector, neighbour: Neighbour, mut asked: Value) -> Value {
    let request = &mut asked["request"];
    let at = if request["kind"]["kind"] == "Pod" { "" } else { "/spec/template" };
    let mut pod = request["object"].pointer(at).cloned().unwrap_or_default();
    let remembered = injector.images_seen.clone();
    injector.inject(neighbour, &mut pod);
    if request["dryRun"] == true {
        injector.images_seen = remembered;
    }
    let replace = |part: &str| json!({"op": "add", "path": format!("{at}{part}"), "value": pod.pointer(part)});
    let patch = json!(["/spec", "/metadata/labels", "/metadata/annotations"].map(replace));
    json!({
        "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
        "response": {"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": BASE64.encode(patch.to_string())},
    })
}

/// `GET /<address>` answers 200 for an address in the mesh, and 404 for any other.
async fn discover(
    listener: TcpListener,
    is_declared: Arc<impl Fn(SocketAddr) -> bool + Send + Sync + 'static>,
) -> Result<()> {
    let answer = move |request: Request| {
        let is_declared = is_declared.clone();
        async move {
            let found =
                spawn_blocking(move || request.path[1..].parse().is_ok_and(&*is_declared)).await;
            (if found.unwrap_or(false) { 200 } else { 404 }, String::new())
        }
    };
    http::serve(listener, answer).await
}
