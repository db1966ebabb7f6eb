//! Which rules each pod is under, and whether it follows them. Only real pods are counted.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ApiResource;
use pgkeel_api::{PodCounts, Problem, Rollout};
use pgkeel_inject::{Freshness, Note, Owner, Rule, Subject};

use super::pods::AppPod;
use super::restart::Means;
use crate::owners::Chain;
use crate::rules::Entry;

/// One resource, in one pass.
pub struct Case<'a> {
    pub entry: &'a Entry,
    pub grant: Result<(), Problem>,
    /// Why no pod should be replaced for its sake.
    pub hold: Option<Problem>,
}

/// Pods with the same owners.
pub struct Owned<'a> {
    pub pods: Vec<&'a AppPod>,
    pub chain: Chain,
}

#[derive(Default)]
pub struct Survey<'a> {
    /// One for each case.
    pub findings: Vec<Findings<'a>>,
    /// The workloads that have pods to replace, by UID.
    pub due: BTreeMap<&'a str, Workload<'a>>,
}

#[derive(Default)]
pub struct Findings<'a> {
    pub pods: PodCounts,
    /// The pods that do not follow the rule and will not be replaced.
    pub left_alone: Vec<&'a str>,
    /// The objects that it selects, by apiVersion, kind and name, and whether their pods follow it.
    pub selected: BTreeMap<(String, String, String), bool>,
    /// Kinds that cannot be read, and that may hide what it selects.
    pub forbidden: Vec<ApiResource>,
    /// Each with one pod that it is true of.
    pub notes: BTreeMap<&'a Note, &'a AppPod>,
    /// Why new pods would be refused, or old ones cannot be replaced.
    pub problem: Option<Problem>,
    /// A workload has yet to be restarted, or to have its pods evicted; or a Job to be ended.
    pub has_work_left: bool,
}

/// What is restarted as one.
pub struct Workload<'a> {
    pub owner: &'a Owner,
    pub means: Means,
    pub pods: Vec<&'a AppPod>,
    /// The pods to replace, each with the cases that call for that.
    pub outdated: Vec<(&'a AppPod, Vec<usize>)>,
}

impl Workload<'_> {
    pub fn cases(&self) -> BTreeSet<usize> {
        self.outdated.iter().flat_map(|(_, cases)| cases).copied().collect()
    }
}

/// How a pod stands to a rule: None if they have nothing to do with each other.
pub fn standing(rule: &Rule, is_selected: bool, pod: &AppPod) -> Option<Freshness> {
    match (is_selected && !rule.is_deleted(), pod.carried.freshness(rule)) {
        (true, freshness) => Some(freshness),
        (false, Freshness::Missing) => None,
        // It has a proxy that it should have no longer.
        (false, _) => Some(Freshness::Stale),
    }
}

pub fn survey<'a>(cases: &'a [Case], owned: &'a [Owned]) -> Survey<'a> {
    let rules: Vec<_> =
        (0..).zip(cases).filter_map(|(at, it)| Some((at, it.entry.rule.as_ref().ok()?))).collect();
    let by_container: BTreeMap<_, _> =
        rules.iter().map(|(at, rule)| (&rule.container, (*at, *rule))).collect();
    let (by_owner, by_pod): (Vec<_>, Vec<_>) =
        rules.iter().partition(|(_, rule)| rule.selection.is_by_owner());
    let lent = lent_templates(owned);
    let mut survey = Survey {
        findings: cases.iter().map(|_| Findings::default()).collect(),
        ..Survey::default()
    };

    for Owned { pods, chain } in owned {
        let selecting = |&(at, rule): &(usize, &'a Rule)| {
            Some((
                at,
                (rule, chain.owners.iter().find(|it| rule.selection.matches_owner(it))?.key()),
            ))
        };
        let for_family: BTreeMap<_, _> = by_owner.iter().filter_map(selecting).collect();
        let restarted = Means::of(&chain.owners, &lent);
        for &pod in pods.iter().filter(|pod| !pod.is_terminating) {
            let subject = Subject { name: &pod.name, labels: &pod.labels, owners: &[] };
            let mut selected = for_family.clone();
            let itself = ("v1".to_owned(), "Pod".to_owned(), pod.name.clone());
            let picking = by_pod.iter().filter(|(_, rule)| rule.selection.matches(&subject));
            selected.extend(picking.map(|(at, rule)| (*at, (*rule, itself.clone()))));
            let carried = pod.carried.containers().filter_map(|it| by_container.get(it).copied());
            let concerned: BTreeMap<_, _> =
                selected.iter().map(|(at, (rule, _))| (*at, *rule)).chain(carried).collect();

            let mut calling = Vec::new();
            for (at, rule) in concerned {
                let (found, object) =
                    (&mut survey.findings[at], selected.remove(&at).map(|(_, it)| it));
                let notes = pod.carried.notes.iter().filter(|note| note.sidecar == rule.container);
                found.notes.extend(notes.map(|note| (note, pod)));
                let Some(freshness) =
                    standing(rule, object.is_some(), pod).filter(|_| !pod.has_ended)
                else {
                    continue;
                };
                found.count(freshness, object);
                found.has_work_left |= pod.runs_to_completion && freshness != Freshness::Missing;
                let is_replaceable = restarted.is_some() && !pod.runs_to_completion;
                match freshness {
                    Freshness::Current => {}
                    _ if is_replaceable && rule.rollout == Rollout::Workload => calling.push(at),
                    _ => found.left_alone.push(&pod.name),
                }
            }
            calling.retain(|at| cases[*at].hold.is_none());
            if let Some((owner, means)) = restarted.filter(|_| pod.is_live()) {
                let new = || Workload { owner, means, pods: Vec::new(), outdated: Vec::new() };
                let workload = survey.due.entry(&owner.uid).or_insert_with(new);
                workload.pods.push(pod);
                workload.outdated.extend((!calling.is_empty()).then_some((pod, calling)));
            }
        }
    }
    survey.due.retain(|_, workload| !workload.outdated.is_empty());
    note_forbidden(&mut survey.findings, &by_owner, owned);
    survey
}

impl Findings<'_> {
    fn count(&mut self, freshness: Freshness, object: Option<(String, String, String)>) {
        *match freshness {
            Freshness::Current => &mut self.pods.current,
            Freshness::Stale => &mut self.pods.stale,
            Freshness::Missing => &mut self.pods.missing,
        } += 1;
        if let Some(object) = object {
            *self.selected.entry(object).or_insert(true) &= freshness == Freshness::Current;
        }
    }
}

/// The UIDs of the Deployments whose template a Rollout uses.
fn lent_templates<'a>(owned: &'a [Owned]) -> BTreeSet<&'a str> {
    let owners = owned.iter().flat_map(|it| &it.chain.owners);
    owners
        .filter(|it| !it.controls && it.is("apps", "Deployment"))
        .map(|it| it.uid.as_str())
        .collect()
}

/// Other operators' pods have unreadable owners too. That matters only to a rule for that very
/// kind, or to one that has found nothing.
fn note_forbidden(findings: &mut [Findings], rules: &[(usize, &Rule)], owned: &[Owned]) {
    let all = owned.iter().flat_map(|it| &it.chain.forbidden);
    let kinds: BTreeMap<_, _> = all.map(|it| ((&it.group, &it.kind), it)).collect();
    for (at, rule) in rules {
        let found = &mut findings[*at];
        let matters = |it: &&ApiResource| {
            found.selected.is_empty() || rule.selection.is_about(&it.group, &it.kind)
        };
        found.forbidden = kinds.values().copied().filter(matters).cloned().collect();
    }
}
