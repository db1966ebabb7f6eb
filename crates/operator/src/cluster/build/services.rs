//! The three Services.

use pgkeel_api::names::{
    self, AGENT_PORT, CLUSTER_LABEL, METRICS_PORT, POSTGRES_PORT, READS_LABEL,
};
use serde_json::{Value, json};

use super::{Draft, Kind};

/// `tcp` and not `postgresql`, which Istio does not know and would sniff.
pub(super) fn port(name: &str, port: u16) -> Value {
    json!({"name": format!("tcp-{name}"), "port": port, "protocol": "TCP", "appProtocol": "tcp"})
}

pub(super) fn services(cluster: &str) -> [Draft; 3] {
    let postgres = port("postgres", POSTGRES_PORT);
    let service =
        |name: String, spec: Value| Draft::new(Kind::Service, name, json!({"spec": spec}));
    [
        // A strict mesh lets through only declared ports of published addresses.
        service(
            names::headless(cluster),
            json!({
                "clusterIP": "None", "publishNotReadyAddresses": true,
                "selector": {CLUSTER_LABEL: cluster},
                "ports": [postgres, port("agent", AGENT_PORT), port("metrics", METRICS_PORT)],
            }),
        ),
        // The selector is the primary's to write. Its gate decides who gets in, so a new primary
        // need not wait for the kubelet's next probe.
        service(
            names::read_write(cluster),
            json!({"publishNotReadyAddresses": true, "ports": [postgres]}),
        ),
        service(
            names::read_only(cluster),
            json!({"selector": {CLUSTER_LABEL: cluster, READS_LABEL: "true"}, "ports": [postgres]}),
        ),
    ]
}
