//! What the operator takes, as clusters or an application's pods grow in number.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use pgkeel_e2e::apps::{IDLE, access, deployment, items, template};
use pgkeel_e2e::lab::shop;
use pgkeel_e2e::{eventually, mentions, require};
use serde_json::{Value, json};

use super::audit::Log;
use super::plane::Plane;
use super::steps;
use crate::{memory, print};

const CLUSTERS_A_NAMESPACE: usize = 10;
const PODS_A_DEPLOYMENT: usize = 100;
const CHANGES: usize = 10;
const QUIET: SignedDuration = SignedDuration::from_secs(2);
const CREATION_LIMIT: SignedDuration = SignedDuration::from_mins(20);

/// One operator lives through all the steps, and is then replaced.
pub fn with_clusters(plane: &mut Plane) -> Result<()> {
    let place = |nth: usize| (format!("db-{}", nth / CLUSTERS_A_NAMESPACE), format!("shop-{nth}"));
    let change = |plane: &Plane, nth: usize| {
        let ((namespace, name), work_mem) = (place(nth), fastrand::u32(64..1 << 20));
        let patch = json!({"spec": {"parameters": {"work_mem": format!("{work_mem}kB")}}});
        latency(plane, &namespace, &format!("keel {name}"), &patch, &format!("{name}-pgkeel"))
    };
    let changes = |plane: &Plane, count: usize| {
        (0..CHANGES).map(|nth| change(plane, nth * count / CHANGES)).collect::<Result<Vec<_>>>()
    };
    let mut made = 0;
    for count in steps(&[10, 100, 1000]) {
        let say = |what: &str| format!("{count} clusters: {what}");
        let cluster = |(namespace, name): (String, String)| {
            let mut cluster = shop(json!({}));
            cluster["metadata"] = json!({"namespace": namespace, "name": name});
            cluster
        };
        let first_of_each = (made..count).step_by(CLUSTERS_A_NAMESPACE);
        plane.create(first_of_each.map(|nth| namespace(&place(nth).0)).collect())?;
        let took =
            create(plane, (made..count).map(place).map(cluster).collect(), 3 * (count - made))?;
        print(&say("creation, for each"), "ms", None, vec![took / (count - made) as f64]);
        // Changes are taken in order, so this one waits out those that the creation has left.
        change(plane, count - 1)?;
        print(&say("from a change to the write"), "ms", Some(1000.0), changes(plane, count)?);
        // Only at this size does a minute hold more than passes.
        rest(plane, say, Duration::from_secs(if count < 1000 { 9 } else { 60 }))?;
        print(&say("peak memory"), "MiB", Some(150.0), peak(plane)?);
        made = count;
    }
    plane.start_operator()?;
    let say = |what: &str| format!("{made} clusters, a new leader: {what}");
    print(&say("a change"), "ms", Some(1000.0), changes(plane, made)?);
    print(&say("peak memory"), "MiB", Some(150.0), peak(plane)?);
    Ok(())
}

/// All in one namespace, which is the worst case: one worker has them all.
pub fn with_pods(plane: &mut Plane) -> Result<()> {
    let within = |mut object: Value| {
        object["metadata"]["namespace"] = "web".into();
        object
    };
    let changes = |plane: &Plane| {
        let change = |nth: usize| {
            let name = format!("web-{nth}");
            let patch = json!({"spec": {"sidecar": {"shutdownDelay": format!("{}ms", fastrand::u32(1..60_000))}}});
            latency(plane, "web", &format!("access {name}"), &patch, &name)
        };
        (0..CHANGES).map(change).collect::<Result<Vec<_>>>()
    };
    plane.create(vec![namespace("web")])?;
    create(plane, vec![within(shop(json!({})))], 3)?;
    let mut made = 0;
    for count in steps(&[1000, 10_000]) {
        let say = |what: &str| format!("{count} pods: {what}");
        let names = || {
            (made / PODS_A_DEPLOYMENT..count / PODS_A_DEPLOYMENT).map(|nth| format!("web-{nth}"))
        };
        let accesses = names().map(|it| within(access(&it, json!({"rollout": "None"}))));
        create(plane, accesses.collect(), 0)?;
        let guarded = "get mutatingwebhookconfiguration 00-pgkeel -o yaml";
        eventually("the webhook", || mentions(&plane.run(guarded)?, &["guarded-pods"]))?;

        let app =
            |it: String| within(deployment(&it, PODS_A_DEPLOYMENT as u32, template(&it, IDLE)));
        let took = create(plane, names().map(app).collect(), count - made)?;
        eventually("every pod to have a proxy", || require(pods_with_a_proxy(plane)? == count))?;
        print(&say("creation, for each"), "ms", None, vec![took / (count - made) as f64]);
        rest(plane, say, Duration::from_secs(if count < 10_000 { 9 } else { 30 }))?;
        print(&say("from a change to the write"), "ms", Some(1000.0), changes(plane)?);
        print(&say("peak memory"), "MiB", Some(150.0), peak(plane)?);
        made = count;
    }
    plane.start_operator()?;
    let say = |what: &str| format!("{made} pods, a new leader: {what}");
    let changes = changes(plane)?;
    print(&say("its first change"), "ms", None, changes[..1].to_vec());
    print(&say("peak memory"), "MiB", Some(150.0), peak(plane)?);
    Ok(())
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn peak(plane: &Plane) -> Result<Vec<f64>> {
    Ok(vec![memory(plane.operator_pid()?, "VmHWM")?])
}

fn pods_with_a_proxy(plane: &Plane) -> Result<usize> {
    let all: Value = serde_json::from_str(&plane.run("get access -n web -o json")?)?;
    let count = |it: &Value, kind| it["status"]["pods"][kind].as_u64().unwrap_or_default() as usize;
    Ok(items(&all["items"]).iter().map(|it| count(it, "current") + count(it, "stale")).sum())
}

/// Milliseconds until `pods` pods exist and the operator has made its last write.
fn create(plane: &Plane, objects: Vec<Value>, pods: usize) -> Result<f64> {
    let (mut log, began) = (plane.audit()?, Timestamp::now());
    plane.create(objects)?;
    Ok(settle(&mut log, pods)?.duration_since(began).as_millis_f64())
}

/// Waits for `pods` new pods and then for quiet, and returns the time of the last write.
fn settle(log: &mut Log, pods: usize) -> Result<Timestamp> {
    let began = Timestamp::now();
    let (mut made, mut last) = (0, began);
    while made < pods || Timestamp::now() < last + QUIET {
        ensure!(Timestamp::now() < began + CREATION_LIMIT, "{made} of {pods} pods were made");
        sleep(Duration::from_millis(500));
        for write in log.writes()? {
            made += usize::from(write.verb == "create" && write.resource == "pods");
            last = last.max(write.answered);
        }
    }
    Ok(last)
}

/// Milliseconds from the arrival of a patch to the answer to the operator's write to `written`.
fn latency(
    plane: &Plane,
    namespace: &str,
    what: &str,
    patch: &Value,
    written: &str,
) -> Result<f64> {
    let (mut log, mut writes) = (plane.audit()?, Vec::new());
    plane.run(&format!("patch -n {namespace} {what} --type merge -p {patch}"))?;
    eventually("the operator's write", || {
        writes.extend(log.writes()?);
        let asked = writes.iter().find(|it| !it.is_operators).context("no patch")?.received;
        let done =
            writes.iter().find(|it| it.is_operators && it.name == written && it.received > asked);
        Ok(done.context("no write")?.answered.duration_since(asked).as_millis_f64())
    })
}

fn rest(plane: &Plane, say: impl Fn(&str) -> String, length: Duration) -> Result<()> {
    // The status of the last change is yet to be written.
    settle(&mut plane.audit()?, 0)?;
    let (mut log, cpu_before) = (plane.audit()?, cpu_seconds(plane.operator_pid()?)?);
    sleep(length);
    let (cpu, requests) = (cpu_seconds(plane.operator_pid()?)? - cpu_before, log.all()?);
    let mut verbs = BTreeMap::<_, f64>::new();
    for request in requests.iter().filter(|it| it.is_operators) {
        *verbs.entry(&request.verb).or_default() += 1.0;
    }
    for (verb, count) in verbs {
        print(&say(&format!("at rest, {verb}")), "/s", None, vec![count / length.as_secs_f64()]);
    }
    let writes = requests.iter().filter(|it| it.is_operators && it.is_write()).count();
    print(&say("at rest, writes but to its lease"), "", Some(0.0), vec![writes as f64]);
    print(&say("at rest, of a core"), "%", None, vec![100.0 * cpu / length.as_secs_f64()]);
    Ok(())
}

/// User and system time, which Linux gives in hundredths of a second.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
