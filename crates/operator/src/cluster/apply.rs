//! Every write. Each is a server-side apply or a narrow patch; nothing is ever replaced.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource, ResourceExt};
use pgkeel_api::{
    AVAILABLE, BACKUPS_HEALTHY, ClusterStatus, PostgresCluster, READY, STORAGE_HEALTHY,
};
use pgkeel_election::{Id, request_restart, request_switchover};
use pgkeel_store::{LeaseStore, Store};
use serde_json::json;

use super::build::Kind;
use super::observe::Seen;
use super::plan::Plan;
use super::roll::Action;
use crate::events::tell;
use crate::objects::{applied, is_race, narrow, refused};

/// Carries out the plan. What the API server refuses becomes the plan's problem.
pub async fn apply(client: &Client, seen: &Seen, plan: &mut Plan) {
    let (namespace, narrow) = (seen.namespace(), narrow());
    // First, since only the old bundle knows of them.
    for name in &plan.servers_to_stop {
        let none = Patch::Merge(json!({"spec": {"replicas": 0}}));
        Kind::Deployment.api(client, namespace).patch(name, &narrow, &none).await.ok();
    }
    for ((kind, name), object) in &plan.objects {
        let applied =
            kind.api(client, namespace).patch(name, &applied(), &Patch::Apply(object)).await;
        if let Err(cause) = applied {
            // Later objects depend on earlier ones: no pod should start without its Secret.
            plan.problem = Some(refused(format!("apply {kind:?} {name}"), cause));
            plan.is_cut_short = true;
            break;
        }
    }
    for (name, size) in &plan.volumes_to_grow {
        let size = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
        if let Err(cause) = Kind::Volume.api(client, namespace).patch(name, &narrow, &size).await {
            plan.problem.get_or_insert(refused(format!("grow the volume {name}"), cause));
        }
    }
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    for (name, patch) in &plan.pod_patches {
        match pods.patch_metadata(name, &narrow, &Patch::Merge(patch)).await {
            Err(cause) if !is_race(&cause) => {
                _ = plan.problem.get_or_insert(refused(format!("label {name}"), cause))
            }
            _ => {}
        }
    }
    if let Some(action) = &plan.roll.action
        && let Err(cause) = act(client, seen, action).await
    {
        plan.problem.get_or_insert(refused("go on with the update", cause));
    }
}

async fn act(client: &Client, seen: &Seen, action: &Action) -> kube::Result<()> {
    let (document, id) = (seen.document(), Id(pgkeel_link::random_u64()));
    let (reason, note, request) = match action {
        Action::Replace(name) => ("Replacing", format!("Replacing the pod {name}."), None),
        Action::Restart(name) => {
            let request = document.record().map(|record| request_restart(record, name, id));
            ("Restarting", format!("Restarting Postgres in {name}."), request)
        }
        Action::Switchover(to) => (
            "SwitchingOver",
            format!("Moving the primary to {to}."),
            request_switchover(&document, Some(to)).ok(),
        ),
    };
    let done = match (action, request.zip(seen.stored.as_ref())) {
        (Action::Replace(name), _) => {
            let uid = seen.instances.get(name).map(|pod| pod.uid.clone());
            let params = DeleteParams::default()
                .preconditions(Preconditions { uid, resource_version: None });
            Api::<Pod>::namespaced(client.clone(), seen.namespace())
                .delete(name, &params)
                .await
                .map(|_| true)
        }
        (_, Some((request, stored))) => {
            let store =
                Store::Lease(LeaseStore::new(client.clone(), seen.namespace(), seen.name()));
            match store.write(&stored.version, &request.into()).await {
                Err(pgkeel_store::Error::Lease(cause)) => Err(*cause),
                written => Ok(written.is_ok()),
            }
        }
        (_, None) => Ok(false),
    };
    match done {
        Ok(true) => {
            tell(client, &seen.cluster.object_ref(&()), EventType::Normal, reason, &note).await
        }
        Err(cause) if !is_race(&cause) => return Err(cause),
        _ => {}
    }
    Ok(())
}

/// Writes the status if it has changed, with an event for a new primary or a new state.
pub async fn publish(
    client: &Client,
    cluster: &PostgresCluster,
    status: &ClusterStatus,
) -> kube::Result<()> {
    let old = cluster.status.clone().unwrap_or_default();
    // Compared as JSON, which keeps times to the second as the API server does.
    if json!(old) == json!(status) {
        return Ok(());
    }
    let clusters = Api::<PostgresCluster>::namespaced(
        client.clone(),
        &cluster.namespace().unwrap_or_default(),
    );
    let patch = json!({
        "apiVersion": "pgkeel.io/v1", "kind": "PostgresCluster",
        "metadata": {"uid": cluster.uid()}, "status": status,
    });
    clusters.patch_status(&cluster.name_any(), &applied(), &Patch::Apply(patch)).await?;

    if let Some(primary) = status.primary.as_ref().filter(|_| status.primary != old.primary) {
        let note =
            format!("{primary} is the primary, in epoch {}.", status.epoch.unwrap_or_default());
        tell(client, &cluster.object_ref(&()), EventType::Normal, "PrimaryChanged", &note).await;
    }
    let is_true =
        |status: &ClusterStatus, kind| status.condition(kind).is_some_and(|it| it.status == "True");
    if let Some(ready) = status
        .condition(READY)
        .filter(|it| old.condition(READY).map(|it| &it.reason) != Some(&it.reason))
    {
        let routine = [
            "Healthy",
            "Starting",
            "Restoring",
            "Importing",
            "Updating",
            "Resizing",
            "Reconfiguring",
            super::roll::PENDING,
        ];
        let is_first_start = old.postgres_version.is_none() && ready.reason == "WaitingForStandbys";
        let lost_writes = is_true(&old, AVAILABLE) && !is_true(status, AVAILABLE);
        let is_routine = ready.reason == super::HIBERNATING
            || (routine.contains(&ready.reason.as_str()) || is_first_start) && !lost_writes;
        let kind = if is_routine { EventType::Normal } else { EventType::Warning };
        tell(client, &cluster.object_ref(&()), kind, &ready.reason, &ready.message).await;
    }
    let warn = async |reason: &str, message: &str| {
        tell(client, &cluster.object_ref(&()), EventType::Warning, reason, message).await
    };
    for kind in [BACKUPS_HEALTHY, STORAGE_HEALTHY] {
        if let Some((was, is)) = old.condition(kind).zip(status.condition(kind))
            && is.status != "True"
            && was.reason != is.reason
        {
            warn(&is.reason, &is.message).await;
        }
    }
    for (reason, was, is) in [
        ("RestoreSkipped", &old.restore, &status.restore),
        ("ImportSkipped", &old.import, &status.import),
    ] {
        if let Some(is) = is.as_ref().filter(|it| it.skipped)
            && was.as_ref().is_none_or(|it| !it.skipped)
        {
            warn(reason, &is.run.message).await;
        }
    }
    Ok(())
}
