//! The objects that a cluster is made of, as JSON.
//!
//! Each is stamped with a hash of what we meant, and written only when that changes. What a webhook
//! or another controller has made of it since is never looked at.

mod access;
mod gateway;
pub mod pod;
mod repositories;
mod secrets;
mod services;
mod stateful_set;

use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use pgkeel_api::names::{self, CLUSTER_LABEL, INTENT, MANAGED_BY};
use pgkeel_api::{PostgresCluster, WhenDeleted, parse_bytes};
use pgkeel_bundle::{Bundle, MAX_INSTANCES, instance_names};
use pgkeel_election::Names;
use pgkeel_link::digest;
use serde_json::{Value, json};

use super::observe::Seen;
use crate::Operator;
use pgkeel_api::Problem;
pub use repositories::{retired_servers, source};
pub use secrets::{addresses, current_bundle, read_authority};
pub use stateful_set::claim_spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Secret,
    ServiceAccount,
    Role,
    RoleBinding,
    Lease,
    Service,
    PodDisruptionBudget,
    StatefulSet,
    Deployment,
    Volume,
}

pub type Key = (Kind, String);

impl Kind {
    fn resource(self) -> ApiResource {
        let (group, kind) = match self {
            Self::Secret | Self::ServiceAccount | Self::Service => ("", format!("{self:?}")),
            Self::Role | Self::RoleBinding => ("rbac.authorization.k8s.io", format!("{self:?}")),
            Self::Lease => ("coordination.k8s.io", format!("{self:?}")),
            Self::PodDisruptionBudget => ("policy", format!("{self:?}")),
            Self::StatefulSet | Self::Deployment => ("apps", format!("{self:?}")),
            Self::Volume => ("", "PersistentVolumeClaim".to_owned()),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &kind))
    }

    pub fn api(self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), namespace, &self.resource())
    }
}

/// An object, before it has its metadata.
struct Draft {
    kind: Kind,
    name: String,
    body: Value,
    lifetime: Lifetime,
}

#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    Cluster,
    /// It outlives the cluster whenever the data does.
    Data,
    ForEver,
}

impl Draft {
    fn new(kind: Kind, name: String, body: Value) -> Self {
        Self { kind, name, body, lifetime: Lifetime::Cluster }
    }
}

pub struct Built {
    /// Only those that need writing.
    pub objects: Vec<(Key, Value)>,
    pub bundle: Bundle,
    pub pod_intent: String,
    /// Something that is wrong, and was worked around.
    pub problem: Option<Problem>,
}

/// Every object that [`build`] makes or reads.
pub fn keys(cluster: &PostgresCluster) -> Vec<Key> {
    let name = cluster.name_any();
    let agent = [Kind::Secret, Kind::ServiceAccount, Kind::Role, Kind::RoleBinding]
        .map(|kind| (kind, names::agent(&name)));
    let services =
        [names::headless, names::read_write, names::read_only].map(|it| (Kind::Service, it(&name)));
    let mut keys = vec![
        (Kind::Secret, names::authority(&name)),
        (Kind::Lease, pgkeel_store::lease_name(&name)),
        (Kind::PodDisruptionBudget, name.clone()),
        (Kind::StatefulSet, name.clone()),
    ];
    keys.extend(agent.into_iter().chain(services));
    for role in cluster.spec.roles() {
        keys.push((Kind::Secret, secrets::role_secret_name(&name, &role)));
        keys.extend(role.password_secret_ref.map(|source| (Kind::Secret, source.name)));
    }
    // Once there is a record, the volumes of instances that have left no longer matter.
    let is_new = cluster.status.as_ref().is_none_or(|status| status.epoch.is_none());
    let count = if is_new { MAX_INSTANCES } else { cluster.spec.instance_count() };
    keys.extend(instance_names(&name, count).iter().map(|it| (Kind::Volume, names::volume(it))));
    keys.extend(repositories::keys(cluster).into_iter().chain(gateway::keys(cluster)));
    keys
}

pub fn build(
    seen: &Seen,
    operator: &Operator,
    members: &Names,
    replicas: usize,
    now: Timestamp,
) -> Result<Built, Problem> {
    let (bundle, mut drafts, problem) = secrets::secrets(seen, operator, members, now)?;
    let (template, pod_intent) = pod::template(seen, operator)?;
    drafts.extend(foundation(seen));
    match seen.awaits_restore() {
        true => drafts.extend(stateful_set::first_claim(seen)),
        false => drafts.extend(stateful_set::stateful_set(seen, replicas, template)),
    }
    drafts.extend(repositories::servers(seen, operator));
    drafts.extend(gateway::gateway(seen, operator));

    let volumes = instance_names(seen.name(), replicas)
        .into_iter()
        .map(|it| (Kind::Volume, names::volume(&it)));
    for (kind, name) in drafts.iter().map(|draft| (draft.kind, draft.name.clone())).chain(volumes) {
        refuse_if_foreign(seen, kind, &name)?;
    }
    let objects = drafts.into_iter().filter_map(|draft| stamp_if_changed(seen, draft)).collect();
    Ok(Built { objects, bundle, pod_intent, problem })
}

/// What a failover needs.
fn foundation(seen: &Seen) -> impl Iterator<Item = Draft> {
    access::access(&seen.cluster).into_iter().chain(services::services(seen.name()))
}

/// What is written even when the spec cannot be built: the part of the foundation that is missing,
/// and the bundle without the accesses that are gone.
pub fn despite_the_spec(seen: &Seen) -> Vec<(Key, Value)> {
    let is_running =
        seen.object(Kind::StatefulSet, seen.name()).is_some_and(|set| is_ours(seen, set));
    let missing = foundation(seen)
        .filter(|draft| is_running && seen.object(draft.kind, &draft.name).is_none());
    let bundle = current_bundle(seen).map(|it| secrets::bundle_secret(seen.name(), &it));
    missing.chain(bundle).filter_map(|draft| stamp_if_changed(seen, draft)).collect()
}

/// Our own labels and no others: inheriting a GitOps tool's would have it prune our objects.
fn labels(cluster: &str) -> Value {
    json!({CLUSTER_LABEL: cluster, MANAGED_BY.0: MANAGED_BY.1})
}

fn is_ours(seen: &Seen, object: &DynamicObject) -> bool {
    object.labels().get(CLUSTER_LABEL).is_some_and(|cluster| cluster == seen.name())
}

fn refuse_if_foreign(seen: &Seen, kind: Kind, name: &str) -> Result<(), Problem> {
    if seen.object(kind, name).is_none_or(|object| is_ours(seen, object)) {
        return Ok(());
    }
    let (kind, cluster) = (kind.resource().kind, seen.name());
    let message = format!(
        "The {kind} {name} exists and is not this cluster's, so it was left alone. Remove it, or \
         hand it over with the label {CLUSTER_LABEL}={cluster}."
    );
    Err(Problem::new("NameTaken", message))
}

fn stamp_if_changed(seen: &Seen, draft: Draft) -> Option<(Key, Value)> {
    let Draft { kind, name, body: mut object, lifetime } = draft;
    let resource = kind.resource();
    (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.into());
    (object["metadata"]["name"], object["metadata"]["labels"]) =
        (name.as_str().into(), labels(seen.name()));
    let deletes_data = seen.cluster.spec.storage.when_deleted == Some(WhenDeleted::Delete);
    if lifetime == Lifetime::Cluster || (lifetime == Lifetime::Data && deletes_data) {
        object["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "pgkeel.io/v1", "kind": "PostgresCluster", "controller": true,
            "name": seen.name(), "uid": seen.cluster.uid(),
        }]);
    }
    let intent = digest(&object.to_string());
    // The record counts on its voters' pods, so a StatefulSet that was scaled by hand is put back.
    let is_current = |live: &DynamicObject| {
        live.annotations().get(INTENT) == Some(&intent)
            && live.data["spec"]["replicas"] == object["spec"]["replicas"]
    };
    if seen.object(kind, &name).is_some_and(is_current) {
        return None;
    }
    object["metadata"]["annotations"][INTENT] = intent.into();
    Some(((kind, name), object))
}

pub fn instances_with_volumes(seen: &Seen) -> Names {
    let mut instances = instance_names(seen.name(), MAX_INSTANCES);
    instances.retain(|it| {
        seen.object(Kind::Volume, &names::volume(it)).is_some_and(|it| is_ours(seen, it))
    });
    instances
}

/// Whether this claim was there before the cluster.
pub fn has_older_volume(seen: &Seen, claim: &str) -> bool {
    seen.object(Kind::Volume, claim)
        .is_some_and(|it| it.metadata.creation_timestamp < seen.cluster.metadata.creation_timestamp)
}

/// Each of our claims, with the size that it asks for.
pub fn volumes(seen: &Seen) -> Vec<(&DynamicObject, &str)> {
    let claims = instances_with_volumes(seen)
        .into_iter()
        .filter_map(|it| seen.object(Kind::Volume, &names::volume(&it)));
    claims
        .filter_map(|it| Some((it, it.data["spec"]["resources"]["requests"]["storage"].as_str()?)))
        .collect()
}

pub fn volumes_to_grow(seen: &Seen) -> Vec<String> {
    let wanted = parse_bytes(&seen.cluster.spec.storage.size);
    let is_small = |size: &str| parse_bytes(size).is_some_and(|size| Some(size) < wanted);
    let growable = volumes(seen)
        .into_iter()
        .filter(|(claim, size)| claim.data["status"]["phase"] == "Bound" && is_small(size));
    growable.map(|(claim, _)| claim.name_any()).collect()
}
