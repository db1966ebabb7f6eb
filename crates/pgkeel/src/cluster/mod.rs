//! One view of a cluster, whether it runs on Kubernetes or under `dev up`.

pub mod api;
mod dev;
mod kubernetes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use pgkeel_agent::{InstanceStatus, Room};
use pgkeel_api::Run;
use pgkeel_election::{Activity, Document, Durability, Health, Name, Names, Record};
use pgkeel_link::ClientConfig;
use pgkeel_store::Store;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::cli::Target;
use crate::dev::Folder;
#[cfg(test)]
pub use kubernetes::Details as PodDetails;
pub use kubernetes::Remote;

/// The proxy's name among `dev up`'s processes.
pub const PROXY: &str = "proxy";
/// An agent that takes longer counts as not answering.
const AGENT_LIMIT: Duration = Duration::from_secs(1);

pub enum Cluster {
    Dev(Folder),
    Kubernetes(Box<Remote>),
}

/// What `status` prints.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub name: String,
    pub ready: bool,
    pub available: bool,
    pub reason: String,
    pub message: String,
    pub primary: Option<Name>,
    pub epoch: u64,
    pub timeline: Option<u32>,
    pub durability: Option<Durability>,
    /// How many standbys acknowledge each commit just now.
    pub acknowledgements: usize,
    pub instances: Vec<InstanceView>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<pgkeel_api::RepositoryStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_metrics_url: Option<String>,
    pub postgres_version: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// As the operator last wrote them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backups_under_way: BTreeMap<String, Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_rotation: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceView {
    pub name: Name,
    /// `primary` or `standby`.
    pub role: &'static str,
    pub state: String,
    /// Null when the primary does not know.
    pub lag_bytes: Option<u64>,
    pub set_aside: Vec<String>,
    /// These two are empty when its agent cannot be asked.
    pub volumes: BTreeMap<String, Room>,
    pub certificates: BTreeMap<String, Timestamp>,
    #[serde(flatten)]
    pub dev: Option<dev::Details>,
    #[serde(flatten)]
    pub kubernetes: Option<kubernetes::Details>,
}

impl View {
    /// Our own certificates are renewed months before this.
    pub const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);

    /// The instance that a person has named.
    pub fn instance(&self, name: &str) -> Result<&InstanceView> {
        let names: Vec<_> = self.instances.iter().map(|it| &it.name).collect();
        let found = self.instances.iter().find(|it| it.name == name);
        found.ok_or_else(|| {
            anyhow::anyhow!(
                "{} has no instance {name}{}",
                self.name,
                crate::near::advice(name, &names)
            )
        })
    }

    /// The certificate that ends first.
    pub fn first_expiry(&self) -> Option<(&str, Timestamp)> {
        let all = self.instances.iter().flat_map(|it| &it.certificates);
        all.map(|(which, end)| (which.as_str(), *end)).min_by_key(|it| it.1)
    }
}

impl Cluster {
    pub async fn open(target: Target) -> Result<Self> {
        let Some(dir) = &target.dir else {
            return Ok(Self::Kubernetes(Remote::open(target).await?.into()));
        };
        let folder = Folder::at(dir)?;
        folder.bundle()?;
        Ok(Self::Dev(folder))
    }

    pub fn store(&self) -> Store {
        match self {
            Self::Dev(folder) => folder.store(),
            Self::Kubernetes(remote) => remote.store(),
        }
    }

    /// Waits until new connections go to `primary`. A proxy holds them until then by itself.
    pub async fn await_routing(&self, primary: &str) {
        if let Self::Kubernetes(remote) = self {
            remote.await_routing(primary).await;
        }
    }

    pub async fn view(&self) -> Result<View> {
        match self {
            Self::Dev(folder) => dev::view(folder).await,
            Self::Kubernetes(remote) => remote.view().await,
        }
    }
}

/// What both kinds of cluster know.
struct Facts<'a> {
    name: &'a str,
    document: &'a Document,
    health: Health,
    durability: Option<Durability>,
    instances: Names,
    /// The instances whose reports can be believed.
    present: Names,
    live: BTreeMap<Name, InstanceStatus>,
}

impl Facts<'_> {
    fn into_view(self) -> View {
        let record = self.document.record();
        View {
            name: self.name.to_owned(),
            primary: record.and_then(Record::primary).cloned(),
            epoch: record.map_or(0, |it| it.epoch),
            timeline: record.and_then(Record::current_claim).map(|claim| claim.timeline),
            durability: self.durability,
            acknowledgements: record.map_or(0, |it| it.rule().acks),
            instances: self.instances.iter().map(|name| self.instance(name)).collect(),
            ready: self.health.ready,
            available: self.health.available,
            reason: self.health.reason.to_owned(),
            message: self.health.message,
            postgres_version: record
                .and_then(|it| it.reports.values().find_map(|it| it.notes.major)),
            ..View::default()
        }
    }

    fn instance(&self, name: &Name) -> InstanceView {
        let record = self.document.record();
        let primary = record.and_then(Record::primary);
        let is_primary = primary == Some(name);
        let lag = primary.and_then(|primary| self.live.get(primary)?.lag_bytes.get(name)).copied();
        let state = match record.and_then(|record| record.report(name)).map(|it| &it.activity) {
            _ if !self.present.contains(name) => "missing".to_owned(),
            Some(Activity::Following) if record.is_some_and(|it| it.streaming.contains(name)) => {
                "streaming".to_owned()
            }
            Some(Activity::Other(activity)) => activity.to_lowercase(),
            Some(activity) => format!("{activity:?}").to_lowercase(),
            None => "waiting".to_owned(),
        };
        let live = self.live.get(name).cloned().unwrap_or_default();
        InstanceView {
            name: name.clone(),
            role: if is_primary { "primary" } else { "standby" },
            state,
            lag_bytes: if is_primary { Some(0) } else { lag },
            set_aside: live.set_aside,
            volumes: live.volumes,
            certificates: live.certificates,
            ..InstanceView::default()
        }
    }
}

/// Asks the agent `host` for `path`, over the stream that `connect` opens.
async fn ask_agent<
    T: serde::de::DeserializeOwned,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
>(
    connect: impl Future<Output = Result<S>>,
    host: &str,
    path: &str,
    tls: Arc<ClientConfig>,
) -> Option<T> {
    let ask = async {
        let body = pgkeel_link::get(connect.await.ok()?, host, path, tls).await.ok()?;
        serde_json::from_slice(&Limited::new(body, 16 << 20).collect().await.ok()?.to_bytes()).ok()
    };
    tokio::time::timeout(AGENT_LIMIT, ask).await.ok()?
}
