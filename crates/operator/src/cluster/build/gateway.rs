//! The gateway: a Deployment of proxies, and its Services.

use kube::ResourceExt;
use pgkeel_api::PostgresCluster;
use pgkeel_api::names::{
    self, AGENT_IMAGE, GATEWAY_LABEL, INTENT, MANAGED_BY, METRICS_PORT, POSTGRES_PORT,
};
use pgkeel_bundle::GATEWAY_FILE;
use pgkeel_inject::{merge, restricted_container};
use pgkeel_link::digest;
use serde_json::{Value, json};

use super::services::port;
use super::{Draft, Key, Kind, is_ours, pod};
use crate::Operator;
use crate::cluster::observe::Seen;

const DEFAULT_REPLICAS: i32 = 2;
const MOUNT: &str = "/var/run/pgkeel";

pub(super) fn keys(cluster: &PostgresCluster) -> Vec<Key> {
    let name = cluster.name_any();
    let mut keys = vec![(Kind::Deployment, names::gateway(&name))];
    if cluster.spec.gateway.is_some() {
        keys.extend(
            [Kind::Service, Kind::PodDisruptionBudget].map(|it| (it, names::gateway(&name))),
        );
        keys.extend([
            (Kind::Service, names::gateway_peers(&name)),
            (Kind::Secret, names::gateway_secret(&name)),
        ]);
    }
    keys
}

pub(super) fn gateway(seen: &Seen, operator: &Operator) -> Vec<Draft> {
    let (name, spec) = (names::gateway(seen.name()), &seen.cluster.spec.gateway);
    let live = seen.object(Kind::Deployment, &name).filter(|it| is_ours(seen, it));
    let labels = json!({GATEWAY_LABEL: seen.name(), MANAGED_BY.0: MANAGED_BY.1});
    let selector = json!({"matchLabels": labels});

    let patch = spec.as_ref().and_then(|it| it.pod_template.clone()).unwrap_or_else(|| json!({}));
    let intent = digest(&patch.to_string());
    // A new operator must close no session, so its image waits for a change that replaces the pods.
    let stamps = live.map(|it| &it.data["spec"]["template"]["metadata"]["annotations"]);
    let image = stamps.filter(|it| it[INTENT] == intent).and_then(|it| it[AGENT_IMAGE].as_str());
    let image = image.unwrap_or(&operator.image);
    let mut template = json!({"spec": pod(seen, image, &selector)});
    merge(&mut template, &patch);
    let annotations = json!({
        INTENT: intent, AGENT_IMAGE: image,
        names::DEFAULT_CONTAINER: "gateway",
        "config.linkerd.io/opaque-ports": POSTGRES_PORT.to_string(),
        "consul.hashicorp.com/kubernetes-service": name,
    });
    merge(&mut template, &json!({"metadata": {"labels": labels, "annotations": annotations}}));

    let awake = spec.as_ref().filter(|_| !seen.cluster.spec.hibernates());
    let replicas = awake.map_or(0, |it| it.replicas.unwrap_or(DEFAULT_REPLICAS));
    let draft =
        |kind, name: &str, spec: Value| Draft::new(kind, name.to_owned(), json!({"spec": spec}));
    let deployment = draft(
        Kind::Deployment,
        &name,
        json!({
            "replicas": replicas, "selector": selector, "template": template,
            "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        }),
    );
    if spec.is_none() {
        return live.map(|_| deployment).into_iter().collect();
    }
    let ports = [port("postgres", POSTGRES_PORT)];
    vec![
        draft(Kind::Service, &name, json!({"selector": labels, "ports": ports})),
        // A replica that is stopping still has sessions to cancel.
        draft(
            Kind::Service,
            &names::gateway_peers(seen.name()),
            json!({
                "clusterIP": "None", "publishNotReadyAddresses": true, "selector": labels,
                "ports": [ports[0], port("metrics", METRICS_PORT)],
            }),
        ),
        draft(
            Kind::PodDisruptionBudget,
            &name,
            json!({
                "selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow",
            }),
        ),
        deployment,
    ]
}

fn pod(seen: &Seen, image: &str, selector: &Value) -> Value {
    let peers = format!("{}.{}.svc", names::gateway_peers(seen.name()), seen.namespace());
    let mut pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": pod::security(seen),
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}},
        ]}},
        "containers": [{
            "name": "gateway",
            "image": image,
            "command": ["/pgkeel", "gateway"],
            "args": [
                format!("--pass={MOUNT}/{GATEWAY_FILE}"), format!("--port={POSTGRES_PORT}"),
                format!("--peer={peers}:{POSTGRES_PORT}"), format!("--metrics-port={METRICS_PORT}"),
            ],
            "ports": [{"name": "postgres", "containerPort": POSTGRES_PORT}, {"name": "metrics", "containerPort": METRICS_PORT}],
            // Never about the database: during an election the gateway is where clients should wait.
            "readinessProbe": {"httpGet": {"port": METRICS_PORT, "path": "/metrics"}, "periodSeconds": 2},
            "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}},
            "securityContext": restricted_container(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "pass", "mountPath": MOUNT, "readOnly": true}],
        }],
        "volumes": [{"name": "pass", "secret": {"secretName": names::gateway_secret(seen.name())}}],
    });
    let instances = seen.cluster.spec.pod_template.as_ref();
    if let Some(secrets) = instances.and_then(|it| it["spec"].get("imagePullSecrets")) {
        pod["imagePullSecrets"] = secrets.clone();
    }
    pod
}
