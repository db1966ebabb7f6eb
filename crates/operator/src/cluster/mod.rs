//! `PostgresCluster`'s controller. Only `observe` and `apply` talk to the API server.
//!
//! ```text
//! observe ──> plan (build/*, pods, roll) ──> apply ──> status
//! ```

mod apply;
mod build;
mod observe;
mod plan;
mod pods;
mod roll;
mod status;
mod storage;
#[cfg(test)]
pub(crate) mod tests;
pub mod trial;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Config};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, ResourceExt};
use pgkeel_api::names::{CLUSTER_LABEL, JOB_LABEL, MANAGED_BY};
use pgkeel_api::{PostgresBackup, PostgresCluster};
use pgkeel_election::Names;
use tokio::sync::watch;

use crate::rules::{Change, Rules};
use crate::{Operator, backup};
pub(crate) use build::{
    Kind, addresses, claim_spec, has_older_volume, import, instances_with_volumes, pod,
    read_authorities, source,
};
pub(crate) use observe::{Seen, latest_refusal};
pub(crate) use pods::why_stuck;
pub use pods::{Instance, list_instances};

/// The reason given while `spec.hibernate` is set.
pub const HIBERNATING: &str = "Hibernating";

/// The reasons for not being ready that come from the operator, and not from the record.
pub const OWN_REASONS: [&str; 15] = [
    HIBERNATING,
    "Importing",
    "ImportFailed",
    "Restoring",
    "RestoreFailed",
    "ServiceStale",
    "InvalidSpec",
    "NameTaken",
    "PasswordMissing",
    "CertificateFailed",
    "WriteRefused",
    "PodStuck",
    "PodRefused",
    "Updating",
    roll::PENDING,
];

/// Secrets and events are not watched, and windows open with no event at all.
const RESYNC: Duration = Duration::from_secs(60);
const RESYNC_UNTIL_READY: Duration = Duration::from_secs(3);
const RECONCILE_LIMIT: Duration = Duration::from_secs(60);

/// One cluster that cannot be read must not hide the others.
type Watched = DeserializeGuard<PostgresCluster>;

struct Context {
    client: Client,
    operator: Operator,
    cordoned: watch::Receiver<Names>,
    rules: Rules,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Error(anyhow::Error);

pub(crate) async fn run(client: Client, operator: Operator, rules: Rules) {
    let access_changes = rules.changes().filter_map(async |change| match change {
        Change::Cluster((namespace, name)) => Some(ObjectRef::new(&name).within(&namespace)),
        Change::Namespace(_) => None,
    });
    let (cordons, cordoned) = watch::channel(Names::new());
    let cordon_changes = futures::stream::unfold(cordoned.clone(), async |mut it| {
        it.changed().await.ok().map(|()| ((), it))
    });
    let ours = watcher::Config::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
    let context = Arc::new(Context { client: client.clone(), operator, cordoned, rules });
    let controller =
        Controller::new(Api::<Watched>::all(client.clone()), watcher::Config::default())
            .with_config(Config::default().concurrency(8).debounce(Duration::from_millis(30)))
            .watches(Api::all(client.clone()), ours.clone(), cluster_of::<StatefulSet>)
            .watches(Api::all(client.clone()), ours.clone(), cluster_of::<Service>)
            .watches(Api::all(client.clone()), ours.clone(), cluster_of::<Lease>)
            .watches(
                Api::all(client.clone()),
                watcher::Config::default().labels(CLUSTER_LABEL),
                cluster_of::<Pod>,
            )
            .watches(
                Api::all(client.clone()),
                watcher::Config::default().labels(JOB_LABEL),
                cluster_of::<Pod>,
            )
            .watches(Api::all(client.clone()), watcher::Config::default(), cluster_to_back_up)
            .reconcile_all_on(cordon_changes)
            .reconcile_on(access_changes)
            .run(reconcile_in_time, retry, context)
            .for_each(async |outcome| match outcome {
                Err(controller::Error::ObjectNotFound(gone)) => {
                    let told = backup::report_orphans(
                        &client,
                        gone.namespace.as_deref().unwrap_or_default(),
                        &gone.name,
                    );
                    tokio::time::timeout(RESYNC_UNTIL_READY, told).await.ok();
                }
                outcome => _ = outcome.map_err(|cause| tracing::debug!("{cause}")),
            });
    tokio::select! {
        () = controller => {}
        () = crate::nodes::watch_cordons(client.clone(), cordons) => {}
    }
}

fn cluster_of<K>(child: PartialObjectMeta<K>) -> Option<ObjectRef<Watched>> {
    let labels = child.metadata.labels.as_ref()?;
    let name = labels.get(CLUSTER_LABEL).or(labels.get(JOB_LABEL))?;
    Some(ObjectRef::new(name).within(child.metadata.namespace.as_ref()?))
}

fn cluster_to_back_up(backup: PostgresBackup) -> Option<ObjectRef<Watched>> {
    Some(ObjectRef::new(&backup.spec.cluster.name).within(backup.metadata.namespace.as_ref()?))
}

async fn reconcile_in_time(watched: Arc<Watched>, context: Arc<Context>) -> Result<Action, Error> {
    let (namespace, name) = (watched.namespace().unwrap_or_default(), watched.name_any());
    let work = tokio::time::timeout(RECONCILE_LIMIT, reconcile(&context, &namespace, &name));
    crate::metrics::RECONCILIATIONS.count(async { work.await? }).await.map_err(Error)
}

async fn reconcile(context: &Context, namespace: &str, name: &str) -> anyhow::Result<Action> {
    let cordoned = context.cordoned.borrow().clone();
    let Some(seen) =
        observe::observe(&context.client, namespace, name, cordoned, &context.rules).await?
    else {
        return Ok(Action::await_change());
    };
    let now = Timestamp::now();
    let mut plan = plan::plan(&seen, &context.operator, now);
    apply::apply(&context.client, &seen, &mut plan).await;

    let jobs = backup::observe(&context.client, &seen).await?;
    // A Job must not start before the bundle that it mounts is written.
    let bundle = plan.bundle.as_ref().filter(|_| !plan.is_cut_short);
    let (is_available, operator) = (plan.health.available, &context.operator);
    let mut backups = backup::plan(&backup::Facts {
        seen: &seen,
        jobs: &jobs,
        bundle,
        is_available,
        operator,
        now,
    });
    backup::apply(&context.client, namespace, &mut backups).await?;

    let status = status::status(&seen, &plan, &backups, operator, now);
    apply::publish(&context.client, &seen.cluster, &status).await?;
    let is_ready = status.condition(pgkeel_api::READY).is_some_and(|it| it.status == "True");
    let waits_for_a_person = status
        .condition(pgkeel_api::READY)
        .is_some_and(|it| [roll::PENDING, HIBERNATING].contains(&it.reason.as_str()));
    let resync = if is_ready || waits_for_a_person { RESYNC } else { RESYNC_UNTIL_READY };
    let rotates_in = plan.rotation.and_then(|(_, at)| at.duration_since(now).try_into().ok());
    let waits = [plan.roll.window_opens_in, backups.look_again_in, rotates_in];
    Ok(Action::requeue(waits.into_iter().flatten().fold(resync, Duration::min)))
}

fn retry(watched: Arc<Watched>, error: &Error, _: Arc<Context>) -> Action {
    tracing::warn!(namespace = watched.namespace(), cluster = watched.name_any(), "{error}");
    Action::requeue(RESYNC_UNTIL_READY)
}
