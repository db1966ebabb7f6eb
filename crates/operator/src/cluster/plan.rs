//! From what was seen to what should be written. Only keys and passwords are drawn at random.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pgkeel_api::Problem;
use pgkeel_api::names::{BUNDLE_REVISION, READS_LABEL, ROLE_LABEL};
use pgkeel_bundle::{Bundle, instance_names, instances_covering};
use pgkeel_election::{Health, Name, Names, Record, health};
use serde_json::{Value, json};

use super::build::{self, Key, Kind};
use super::observe::Seen;
use super::roll::{self, Roll};
use crate::Operator;

pub struct Plan {
    /// The objects whose intent has changed, or that are missing, in the order in which to apply them.
    pub objects: Vec<(Key, Value)>,
    /// The volumes that are smaller than the spec asks, and that size.
    pub volumes_to_grow: Vec<(String, String)>,
    /// Narrow patches to pods' metadata.
    pub pod_patches: BTreeMap<Name, Value>,
    pub roll: Roll,
    pub health: Health,
    pub bundle: Option<Bundle>,
    pub problem: Option<Problem>,
    pub rotation: Option<build::Rotation>,
    /// The servers of repositories that have left the spec.
    pub servers_to_stop: Vec<String>,
    /// An object was refused, so those after it were not written.
    pub is_cut_short: bool,
}

pub fn plan(seen: &Seen, operator: &Operator, now: Timestamp) -> Plan {
    let (document, members) = (seen.document(), members(seen));
    // A leaving voter's pod stays until the record can do without it.
    let leavers = document.leavers(&members, &instances_before(seen));
    let built = build::build(seen, operator, &members, &leavers, now);

    // With a spec that cannot be built, the cluster goes on as it was.
    let bundle =
        built.as_ref().ok().map(|it| it.bundle.clone()).or_else(|| build::current_bundle(seen));
    let revision = bundle.as_ref().map_or("", |bundle| &bundle.revision);
    let health = health(&document, &members, &seen.running(), &seen.present(), revision);
    let pod_intent = built.as_ref().ok().map(|built| built.pod_intent.as_str());
    let has_writes = built.as_ref().is_ok_and(|built| !built.objects.is_empty());
    let mut roll = roll::roll(seen, pod_intent, &health, now);
    // A pod deleted before its StatefulSet has taken up the template would come back as it was.
    let set = seen.object(Kind::StatefulSet, seen.name());
    let is_taken_up = set.is_some_and(|it| {
        it.data["status"]["observedGeneration"].as_i64() == it.metadata.generation
    });
    roll.action =
        roll.action.filter(|_| is_taken_up && !has_writes && !seen.cluster.spec.hibernates());
    Plan {
        volumes_to_grow: build::volumes_to_grow(seen),
        servers_to_stop: build::retired_servers(seen),
        is_cut_short: false,
        rotation: built.as_ref().ok().and_then(|it| it.rotation),
        pod_patches: pod_patches(seen, revision),
        problem: built
            .as_ref()
            .map_or_else(|it| Some(it.clone()), |it| it.problem.clone())
            .or_else(|| roll.problem.clone()),
        objects: built.map_or_else(|_| build::despite_the_spec(seen), |built| built.objects),
        roll,
        health,
        bundle,
    }
}

/// A new resource also calls on every volume left by an earlier one: any of them may hold the
/// data, and then no new database must be created.
fn members(seen: &Seen) -> Names {
    let left_over = match is_new(seen) && seen.document().voters().is_empty() {
        true => instances_covering(seen.name(), &build::instances_with_volumes(seen)),
        false => 0,
    };
    instance_names(seen.name(), seen.cluster.spec.instance_count().max(left_over))
}

fn is_new(seen: &Seen) -> bool {
    seen.cluster.status.as_ref().is_none_or(|status| status.epoch.is_none())
}

/// One that has never had a record may shrink at once, as when its pods cannot be scheduled.
fn instances_before(seen: &Seen) -> Names {
    let settings = build::current_bundle(seen).filter(|_| !is_new(seen)).map(|it| it.settings);
    settings.map(|it| &it.members | &it.leavers).unwrap_or_default()
}

fn pod_patches(seen: &Seen, revision: &str) -> BTreeMap<Name, Value> {
    let record = seen.record();
    let mut patches = BTreeMap::new();
    for (name, pod) in seen.instances.iter().filter(|(_, pod)| !pod.is_terminating) {
        let mut metadata = json!({});
        if let Some(record) = record {
            let role = if record.primary() == Some(name) { "primary" } else { "standby" };
            let reads = readers(record).contains(name).to_string();
            for (label, value) in [(ROLE_LABEL, role), (READS_LABEL, &reads)] {
                if pod.labels.get(label).map(String::as_str) != Some(value) {
                    metadata["labels"][label] = value.into();
                }
            }
        }
        let applied = record.and_then(|it| it.reports.get(name)?.notes.revision.as_deref());
        if pod.has_agent && applied != Some(revision) && pod.bundle_revision != revision {
            metadata["annotations"][BUNDLE_REVISION] = revision.into();
        }
        if metadata != json!({}) {
            metadata["uid"] = pod.uid.as_str().into();
            patches.insert(name.clone(), json!({"metadata": metadata}));
        }
    }
    patches
}

/// The instances that `-ro` should reach: the streaming standbys, or with none the primary.
/// While there is no primary to stream from, those that were left running do.
fn readers(record: &Record) -> Names {
    if !record.is_serving() {
        let mut warm: Names = record.reports.keys().cloned().collect();
        warm.retain(|name| {
            *name != record.claim.primary && record.report(name).is_some_and(|it| it.warm)
        });
        return warm;
    }
    let fallback = record.primary().filter(|_| record.streaming.is_empty());
    record.streaming.iter().chain(fallback).cloned().collect()
}
