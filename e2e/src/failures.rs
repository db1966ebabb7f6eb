//! The five failures of `examples/`. Each runs its README's commands among stand-in neighbours, and
//! checks what the README claims.

use std::time::Instant;

use anyhow::{Result, ensure};
use pgkeel_neighbours::control::Order;
use pgkeel_neighbours::inject::Layout::{Cni, Native, ProxyFirst};
use pgkeel_neighbours::inject::Neighbour::{Daemon, Mesh, Mirror, SecretsAgent};
use serde_json::Value;

use crate::apps::{items, names, object, replicas, text};
use crate::lab::{NEWER_POSTGRES, Namespace, POSTGRES};
use crate::manual::Reader;
use crate::owners::{create, define_rollouts, play_argo};
use crate::{Ledger, eventually, mentions, require};

type Scene = fn(&mut Namespace, &mut Reader) -> Result<()>;

const FAILURES: [(&str, &str, Scene); 5] = [
    ("stuck-backup", "A sidecar keeps a backup's Job open for ever.", stuck_backup),
    ("restart-loop", "A rewritten image looks like drift, at every pass.", restart_loop),
    ("startup-deadlock", "Two sidecars each wait for the other.", startup_deadlock),
    ("unknown-workload", "A Rollout's pods never get their proxy.", unknown_workload),
    ("forbidden-pod-update", "A pod is written back, and refused.", forbidden_pod_update),
];

/// Shows the failures named in `only`, or else all.
pub fn show(only: &[String]) -> Result<()> {
    let known = FAILURES.map(|(name, ..)| name);
    for name in only {
        ensure!(known.contains(&&**name), "there is no {name}; choose from {}", known.join(", "));
    }
    println!(
        "\nKubernetes and Postgres are real here. The meshes, webhooks and Argo are stand-ins."
    );
    let mut broken = Vec::new();
    for (name, failure, scene) in FAILURES {
        if !only.is_empty() && !only.iter().any(|it| it == name) {
            continue;
        }
        println!("\n== examples/{name}: {failure}");
        let (began, mut ns) = (Instant::now(), Namespace::shared(name)?);
        let mut page = Reader::open(&ns, &format!("examples/{name}/README.md"))?;
        page.is_aloud = true;
        match scene(&mut ns, &mut page).and_then(|()| page.finish()) {
            Ok(()) => say(&format!("It holds ({} s).", began.elapsed().as_secs())),
            Err(cause) => {
                say(&format!("It does NOT hold: {cause:#}"));
                broken.push(name);
            }
        }
    }
    ensure!(broken.is_empty(), "these examples do not hold: {}", broken.join(", "));
    Ok(())
}

fn say(words: &str) {
    println!("\n{words}");
}

fn stuck_backup(ns: &mut Namespace, page: &mut Reader) -> Result<()> {
    say(
        "Every pod here gets stand-ins for Linkerd's proxy and Vault's agent, and an unknown daemon.",
    );
    ns.invite(&[Mesh(ProxyFirst), SecretsAgent, Daemon], Order::After)?;
    page.next_block()?;
    eventually("the plain Job's work to end", || {
        let pods = ns.get("pods -l job-name=plain")?;
        let containers = items(&pods["items"][0]["status"]["containerStatuses"]);
        let has_ended = |it: &Value| it["state"]["terminated"]["exitCode"] == 0;
        require(containers.iter().any(|it| it["name"] == "work" && has_ended(it)))
    })?;

    say("The plain Job's work has ended, and its sidecars have not. Now a backup:");
    let said = ["my entrypoint, my first hook, my last hook: success", "restores any moment"];
    mentions(&page.next_block()?, &said)?;
    eventually("the backup's pod to go", || {
        require(ns.run("get pods -o name -l pgkeel.io/backup=first")?.is_empty())
    })?;
    ensure!(ns.get("job plain")?["status"]["active"] == 1, "the plain Job was not stuck");
    say("The backup is complete and its pod is gone. The plain Job still hangs.");
    Ok(())
}

fn restart_loop(ns: &mut Namespace, page: &mut Reader) -> Result<()> {
    say("A stand-in mirror rewrites each image here, from the second time that it sees it.");
    ns.invite(&[Mirror], Order::After)?;
    mentions(&page.next_block()?, &[POSTGRES, "mirror.invalid/postgres:17"])?;
    let before = ns.pod_uids()?;
    ns.reconcile(10)?;
    ensure!(ns.pod_uids()? == before, "a pod was replaced");

    say("The operator has gone over the cluster ten more times, and replaced no pod.\n\
        Now a real change, while four clients write:");
    let database = ns.read_write()?;
    let ledger = Ledger::start(&database)?;
    page.next_block()?;
    ns.reconcile(3)?;
    let (deleted, asked) = (ns.deleted_pods()?, ns.pods("/metadata/annotations/pgkeel.io~1image")?);
    ensure!(deleted == ["shop-2", "shop-1", "shop-0"], "the operator replaced {deleted:?}");
    ensure!(asked.values().all(|it| it == NEWER_POSTGRES), "the pods are from {asked:?}");
    let commits = ledger.verify(&database)?.acknowledged;
    say(&format!("Each pod was replaced once, the primary last. All {commits} commits are there."));
    Ok(())
}

fn startup_deadlock(ns: &mut Namespace, page: &mut Reader) -> Result<()> {
    say("A stand-in for Istio with its CNI captures all traffic here, and rewrites probes.");
    ns.invite(&[Mesh(Cni)], Order::After)?;
    page.next_block()?;
    ns.await_event("Unhealthy", &["pod/by-hand", ":15020/app-health/listener"])?;

    say("Its probe goes to the mesh's proxy, which waits for that probe. Now pgkeel's sidecar:");
    mentions(&page.next_block()?, &["connected as app"])?;
    let pod = ns.get(&format!("pod {}", ns.await_pod("web")?))?["spec"].take();
    ensure!(names(&pod["initContainers"]).contains(&"pgkeel-web"), "the proxy is not native");
    ensure!(names(&pod["containers"]).contains(&"istio-proxy"), "the pod is not in the mesh");
    ensure!(ns.get("pod by-hand")?["status"]["phase"] == "Pending", "by-hand was not stuck");
    say("It is a native sidecar too, and its pod serves. The other pod still waits.");
    Ok(())
}

fn unknown_workload(ns: &mut Namespace, page: &mut Reader) -> Result<()> {
    say("A stand-in plays Argo's controller: it makes the ReplicaSet, and honours restartAt.");
    define_rollouts(ns)?;
    page.next_block()?;
    let rollout = ns.get("rollout web")?;
    let pods = replicas("web", 2, rollout["spec"]["template"].clone());
    create(ns, object("apps/v1", "ReplicaSet", "web", pods), Some(&rollout), "")?;
    ns.await_pods("web", 2)?;

    say("Two pods run, with no proxy. Now the access:");
    page.next_block()?;
    ns.await_counts("access web", [0, 0, 2])?;
    say("It counts both as missing their proxy. The stand-in now replaces them, one at a time.");
    play_argo(ns, "web")?;
    eventually("the old pods to go", || {
        require(items(&ns.get("pods -l app=web")?["items"]).len() == 2)
    })?;
    mentions(&page.next_block()?, &["connected as app"])?;
    let template = ns.get("rollout web")?["spec"]["template"].take();
    ensure!(template == rollout["spec"]["template"], "the Rollout's template was changed");
    say("Both have a proxy. The Rollout's template is unchanged, so no canary would begin.");
    Ok(())
}

fn forbidden_pod_update(ns: &mut Namespace, page: &mut Reader) -> Result<()> {
    say("A stand-in for Istio adds a native sidecar to every pod here.");
    ns.invite(&[Mesh(Native)], Order::After)?;
    mentions(&page.next_block()?, &["pod updates may not change fields"])?;

    say("That is the refusal. Now pgkeel loses its primary, while four clients write:");
    let database = ns.read_write()?;
    let ledger = Ledger::start(&database)?;
    page.next_block()?;
    let primary = ns.await_ready()?.primary()?.name;
    ensure!(primary != "shop-0", "shop-0 is still the primary");
    let (commits, requests) = (ledger.verify(&database)?.acknowledged, ns.requests()?);
    for it in &requests {
        let is_on_a_pod = it["objectRef"]["resource"] == "pods";
        let is_an_agents = text(&it["user"]["username"]).ends_with(":shop-pgkeel");
        let is_refused = [403, 422].iter().any(|code| it["responseStatus"]["code"] == *code);
        ensure!(!is_refused, "a request was refused: {it}");
        ensure!(!(is_on_a_pod && (is_an_agents || it["verb"] == "update")), "unexpected: {it}");
    }
    ensure!(!requests.is_empty(), "the audit log is empty");
    say(&format!(
        "{primary} took over with all {commits} commits. Of pgkeel's {} requests in the audit log, \
         none wrote a pod back and none was refused.",
        requests.len()
    ));
    Ok(())
}
