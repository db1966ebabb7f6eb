//! The stand-ins break naive pods as the real neighbours do. Without this, passing the other
//! tests would prove nothing.

use anyhow::{Result, ensure};
use pgkeel_e2e::lab::Namespace;
use pgkeel_e2e::{eventually, mentions, output, output_given};
use pgkeel_neighbours::control::Order;
use pgkeel_neighbours::inject::Layout;
use pgkeel_neighbours::inject::Neighbour::{self, Daemon, Mesh, Mirror, SecretsAgent};
use serde_json::{Value, json};

const IMAGE: &str = "kubelab.invalid/neighbours:1";

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "command": ["bash", "-c", script]})
}

fn pod(name: &str, mut spec: Value) -> Value {
    spec["restartPolicy"] = "Never".into();
    spec["terminationGracePeriodSeconds"] = 1.into();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

fn among(name: &str, neighbours: &[Neighbour]) -> Result<Namespace> {
    let mut ns = Namespace::shared(name)?;
    ns.invite(neighbours, Order::Before)?;
    Ok(ns)
}

/// Waits until these containers, and no others, have ended; returns the pod's phase.
fn await_ended(ns: &Namespace, pod: &str, names: &[&str]) -> Result<Value> {
    eventually("containers to end", || {
        let status = ns.get(&format!("pod {pod}"))?["status"].take();
        let containers = status["containerStatuses"].as_array().cloned().unwrap_or_default();
        let ended: Vec<_> = containers
            .iter()
            .filter(|it| it["state"]["terminated"].is_object())
            .map(|it| it["name"].clone())
            .collect();
        ensure!(ended == names, "{ended:?} have ended");
        Ok(status["phase"].clone())
    })
}

#[test]
fn daemons_keep_a_job_open_unless_their_quit_endpoints_are_on() -> Result<()> {
    let ns = among("stuck", &[Mesh(Layout::ProxyFirst), SecretsAgent, Daemon])?;
    let post = |url: &str| {
        format!(
            "curl -s --retry 60 --retry-delay 1 --retry-connrefused -XPOST -w '%{{http_code}} ' 127.0.0.1:{url};"
        )
    };
    let work = container("work", &(post("4191/shutdown") + &post("8200/agent/v1/quit")));
    ns.apply(&pod("off", json!({"containers": [work]})))?;
    let mut on = pod("on", json!({"containers": [work]}));
    on["metadata"]["annotations"] = json!({"config.linkerd.io/proxy-admin-shutdown": "enabled", "vault.hashicorp.com/agent-enable-quit": "true"});
    ns.apply(&on)?;

    assert_eq!(await_ended(&ns, "off", &["work"])?, "Running");
    assert_eq!(ns.run("logs off -c work")?, "404 404 ");
    assert_eq!(await_ended(&ns, "on", &["linkerd-proxy", "vault-agent", "work"])?, "Running");
    assert_eq!(ns.get("pod on")?["spec"]["containers"][0]["name"], "nobody-knows");
    Ok(())
}

#[test]
fn a_mirror_makes_pods_differ_from_their_template_and_from_each_other() -> Result<()> {
    let ns = among("mirror", &[Mirror])?;
    for (name, image) in [("first", IMAGE), ("second", "mirror.invalid/neighbours:1")] {
        ns.apply(&pod(name, json!({"containers": [container("work", "true")]})))?;
        assert_eq!(ns.get(&format!("pod {name}"))?["spec"]["containers"][0]["image"], image);
    }
    Ok(())
}

#[test]
fn under_the_cni_a_sidecar_with_a_network_probe_deadlocks_and_init_containers_have_no_network()
-> Result<()> {
    let ns = among("deadlock", &[Mesh(Layout::Cni)])?;
    let mut sidecar = container("sidecar", "exec /neighbour daemon 8080");
    sidecar["restartPolicy"] = "Always".into();
    sidecar["startupProbe"] = json!({"httpGet": {"port": 8080, "path": "/"}, "periodSeconds": 1, "failureThreshold": 600});
    let dial = container(
        "dial",
        "curl -sk -m 5 https://kubernetes.default.svc/livez; echo curl ended with $?",
    );
    ns.apply(&pod(
        "app",
        json!({"initContainers": [dial, sidecar], "containers": [container("work", "true")]}),
    ))?;

    eventually("the probe to fail again and again", || {
        let failures = ns.get("events --field-selector reason=Unhealthy")?["items"][0].clone();
        ensure!(failures["count"].as_u64() >= Some(5), "{failures}");
        mentions(
            failures["message"].as_str().unwrap_or_default(),
            &[":15020/app-health/sidecar", "refused"],
        )
    })?;
    assert_eq!(ns.get("pod app")?["status"]["phase"], "Pending");
    mentions(&ns.run("logs app -c dial")?, &["curl ended with 7"])
}

#[test]
fn strict_mode_refuses_undeclared_ports_and_bypassing_traffic_and_pods_cannot_be_written_back()
-> Result<()> {
    let ns = among("strict", &[Mesh(Layout::Native)])?;
    ns.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "server"}, "spec": {
        "clusterIP": "None", "selector": {"app": "server"}, "ports": [{"port": 8080, "appProtocol": "tcp"}],
    }}))?;
    let serve = container("serve", "/neighbour daemon 8081 & exec /neighbour daemon 8080");
    ns.apply(&pod("server", json!({"containers": [serve]})))?;
    let mut bypass = container("bypass", "exec sleep 600");
    bypass["securityContext"] = json!({"runAsUser": 1337});
    ns.apply(&pod(
        "client",
        json!({"containers": [container("meshed", "exec sleep 600"), bypass]}),
    ))?;

    let run = |from: &str, script: &str| {
        output(ns.kubectl(&format!("exec client -c {from}"))?.args(["--", "bash", "-c", script]))
    };
    eventually("the declared port", || run("meshed", "curl -sf server:8080"))?;
    assert!(
        run("meshed", "curl -sf server:8081").is_err()
            && run("bypass", "curl -sf server:8080").is_err()
    );
    mentions(
        &ns.run("logs server -c istio-proxy")?,
        &["port 8081 from outside", "port 8080 from outside"],
    )?;
    // A connect proves nothing, and an idle connection is cut.
    run("meshed", "exec 3<>/dev/tcp/server/1")?;
    run("meshed", "exec 3<>/dev/tcp/server/8080; timeout 60 cat <&3")?;

    // As by a program whose types lack a field that the mesh has used.
    let mut server = ns.get("pod server")?;
    server["spec"]["initContainers"][1].as_object_mut().map(|proxy| proxy.remove("restartPolicy"));
    let written_back = output_given(&mut ns.kubectl("replace -f -")?, &server.to_string());
    mentions(
        &written_back.err().map(|it| it.to_string()).unwrap_or_default(),
        &["pod updates may not change fields"],
    )
}
