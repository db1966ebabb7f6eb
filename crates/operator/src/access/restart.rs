//! How each kind is restarted, and what to do next about a workload with outdated pods.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use pgkeel_inject::Owner;
use serde_json::{Value, json};

use super::pods::AppPod;
use super::survey::Workload;

/// Between two evictions from one workload.
const EVICTION_GAP: SignedDuration = SignedDuration::from_secs(5);
/// After an eviction whose replacement was no better.
pub const EVICTION_RETRY: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// An annotation in the pod template, as `kubectl rollout restart` does it.
    Template,
    /// Argo Rollouts' `spec.restartAt`. A changed template would start a canary instead.
    RestartAt,
    /// For every other kind. Some take a changed template as a new release, and some patch it onto
    /// live pods, where no webhook sees it.
    Eviction,
}

impl Means {
    /// The nearest controller that can restart its pods, or else the furthest. None for a bare pod.
    pub fn of<'a>(
        owners: &'a [Owner],
        lent_templates: &BTreeSet<&str>,
    ) -> Option<(&'a Owner, Self)> {
        let controllers = || owners.iter().filter(|owner| owner.controls && !owner.is("", "Node"));
        let own_means = |owner: &'a Owner| match (owner.group(), owner.kind.as_str()) {
            _ if lent_templates.contains(owner.uid.as_str()) => Some((owner, Self::Eviction)),
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => Some((owner, Self::Template)),
            ("argoproj.io", "Rollout") => Some((owner, Self::RestartAt)),
            _ => None,
        };
        controllers()
            .find_map(own_means)
            .or_else(|| Some((controllers().next_back()?, Self::Eviction)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evicted {
    pub at: Timestamp,
    pods: usize,
    /// How many were ready and up to date.
    sound: usize,
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Patch(Value),
    /// It has been asked already, by a pass whose note of that was lost.
    NoteAsked,
    Evict(&'a AppPod, Evicted),
    Wait,
}

/// `object` is the workload as it is now. `asks` are the annotations of the rules that it has not
/// been restarted for.
pub fn next<'a>(
    workload: &Workload<'a>,
    object: &Value,
    asks: &[(String, String)],
    last: Option<&Evicted>,
    now: Timestamp,
) -> Step<'a> {
    let annotations: Value = asks.iter().cloned().collect();
    let has_all =
        |metadata: &Value| asks.iter().all(|(key, value)| metadata["annotations"][key] == *value);
    let uid = &workload.owner.uid;
    match workload.means {
        Means::Eviction => evict(workload, last, now),
        _ if asks.is_empty() && is_settled(workload.owner, object) => evict(workload, last, now),
        _ if asks.is_empty() => Step::Wait,
        Means::Template if has_all(&object["spec"]["template"]["metadata"]) => Step::NoteAsked,
        Means::RestartAt if has_all(&object["metadata"]) => Step::NoteAsked,
        Means::Template => Step::Patch(json!({
            "metadata": {"uid": uid}, "spec": {"template": {"metadata": {"annotations": annotations}}},
        })),
        Means::RestartAt => {
            // It replaces only pods that are older, by the API server's clock and to the second.
            let newest = workload.outdated.iter().map(|(pod, _)| pod.created.as_second() + 1).max();
            let at = Timestamp::from_second(now.as_second().max(newest.unwrap_or_default()))
                .unwrap_or(now);
            Step::Patch(
                json!({"metadata": {"uid": uid, "annotations": annotations}, "spec": {"restartAt": at}}),
            )
        }
    }
}

/// Its own controller has done all that it is going to. One that is paused, partitioned or
/// `OnDelete` never has, so its owner's choice stands.
fn is_settled(owner: &Owner, object: &Value) -> bool {
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or_default();
    let is_observed = status["observedGeneration"] == object["metadata"]["generation"];
    match owner.kind.as_str() {
        "Rollout" => spec["restartAt"] == status["restartedAt"],
        "DaemonSet" => {
            is_observed && count("updatedNumberScheduled") == count("desiredNumberScheduled")
        }
        _ => is_observed && count("updatedReplicas") == count("replicas"),
    }
}

/// One pod at a time, and the next only when the last has a sound replacement. So a proxy that
/// cannot start, or a refused pod, costs one replica and never the workload.
fn evict<'a>(workload: &Workload<'a>, last: Option<&Evicted>, now: Timestamp) -> Step<'a> {
    let is_outdated = |pod: &AppPod| workload.outdated.iter().any(|(it, _)| it.uid == pod.uid);
    let (sound, starting): (Vec<&AppPod>, Vec<_>) =
        workload.pods.iter().filter(|pod| !is_outdated(pod)).partition(|pod| pod.is_ready);
    let evicted = Evicted { at: now, pods: workload.pods.len(), sound: sound.len() };
    let may_go_on = last.is_none_or(|last| match now.duration_since(last.at) {
        since if since >= EVICTION_RETRY => evicted.sound > last.sound || evicted.pods >= last.pods,
        since => since >= EVICTION_GAP && evicted.sound > last.sound,
    });
    let victim =
        workload.outdated.iter().map(|(pod, _)| *pod).min_by_key(|pod| (pod.is_ready, pod.created));
    match victim {
        Some(pod) if may_go_on && starting.is_empty() => Step::Evict(pod, evicted),
        _ => Step::Wait,
    }
}
