//! Everything that `pgkeel install` prints.

use pgkeel_api::names::{CLUSTER_LABEL, MANAGED_BY};
use serde_json::{Value, json};

use crate::NAME;
use crate::cluster::restricted_container;

const NAMESPACE: &str = "pgkeel-system";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The objects that install the operator, in the order in which to apply them.
pub fn manifests(image: &str) -> Vec<Value> {
    let namespace = json!({
        "apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
    });
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(Some(NAMESPACE))});
    let leases = json!([
        rule("coordination.k8s.io", &["leases"], &["create"]),
        {
            "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [NAME],
            "verbs": ["get", "patch"],
        },
    ]);
    let mut all = vec![namespace, pgkeel_api::crd(), account];
    all.extend(role_and_binding("ClusterRole", None, cluster_rules()));
    all.extend(role_and_binding("Role", Some(NAMESPACE), leases));
    all.extend(user_roles());
    all.extend(selector_policy());
    all.push(deployment(image));
    all
}

fn metadata(namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": NAME, "labels": {"app.kubernetes.io/name": NAME}});
    namespace.into_iter().for_each(|namespace| metadata["namespace"] = namespace.into());
    metadata
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// It can delete nothing but pods, and can list no Secrets.
fn cluster_rules() -> Value {
    let (apply, watch_and_apply) =
        (&["get", "create", "patch"], &["get", "list", "watch", "create", "patch"]);
    json!([
        rule("pgkeel.io", &["postgresclusters"], &["get", "list", "watch"]),
        rule("pgkeel.io", &["postgresclusters/status"], &["patch"]),
        rule("apps", &["statefulsets"], watch_and_apply),
        rule("coordination.k8s.io", &["leases"], watch_and_apply),
        rule("", &["services"], watch_and_apply),
        rule("", &["secrets", "serviceaccounts"], apply),
        rule(RBAC, &["roles", "rolebindings"], apply),
        rule("policy", &["poddisruptionbudgets"], apply),
        rule("", &["pods"], &["list", "watch", "patch", "delete"]),
        rule("", &["persistentvolumeclaims"], &["get", "patch"]),
        rule("", &["namespaces"], &["get"]),
        rule("", &["nodes"], &["list", "watch"]),
        rule("", &["events"], &["list"]),
        rule("events.k8s.io", &["events"], &["create", "patch"]),
    ])
}

fn role_and_binding(kind: &str, namespace: Option<&str>, rules: Value) -> [Value; 2] {
    let version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": version, "kind": kind, "metadata": metadata(namespace), "rules": rules}),
        json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata(namespace),
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
        }),
    ]
}

/// Lets whoever can view or edit a namespace do the same with its clusters.
fn user_roles() -> [Value; 2] {
    let role = |level: &str, verbs: &[&str]| {
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole",
            "metadata": {"name": format!("pgkeel-{level}"), "labels": {format!("{RBAC}/aggregate-to-{level}"): "true"}},
            "rules": [rule("pgkeel.io", &["postgresclusters", "postgresclusters/scale"], verbs)],
        })
    };
    [
        role("view", &["get", "list", "watch"]),
        role("edit", &["create", "update", "patch", "delete"]),
    ]
}

/// RBAC lets an agent patch its `-rw` Service. This limits the patch to choosing one of its pods.
fn selector_policy() -> [Value; 2] {
    const POLICY: &str = "pgkeel-agents-write-only-the-selector";
    let cluster = format!("oldObject.metadata.labels['{CLUSTER_LABEL}']");
    let kept = |a: &str, b: &str, part: &str, free: &str| {
        format!(
            "{a}.{part}.all(key, key in {free} || (key in {b}.{part} && {a}.{part}[key] == {b}.{part}[key]))"
        )
    };
    let unchanged = |part, free| {
        format!(
            "{} && {}",
            kept("object", "oldObject", part, free),
            kept("oldObject", "object", part, free)
        )
    };
    let message =
        "an agent may change only the selector, and only to one of its own cluster's pods";
    let checks = [
        unchanged("spec", "['selector']"),
        unchanged("metadata", "['resourceVersion', 'managedFields', 'generation']"),
        format!(
            "has(object.spec.selector) && size(object.spec.selector) == 2 \
             && object.spec.selector[?'{CLUSTER_LABEL}'] == optional.of({cluster}) \
             && 'statefulset.kubernetes.io/pod-name' in object.spec.selector"
        ),
    ];
    let version = "admissionregistration.k8s.io/v1";
    [
        json!({
            "apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": POLICY},
            "spec": {
                "failurePolicy": "Fail",
                "matchConstraints": {
                    "resourceRules": [{
                        "apiGroups": [""], "apiVersions": ["v1"],
                        "operations": ["UPDATE"], "resources": ["services"],
                    }],
                    "objectSelector": {"matchLabels": {MANAGED_BY.0: MANAGED_BY.1}},
                },
                "matchConditions": [{
                    "name": "by-an-agent",
                    "expression": "request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]+-pgkeel$')",
                }],
                "validations": checks.map(|expression| json!({"expression": expression, "message": message})),
            },
        }),
        json!({
            "apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": POLICY},
            "spec": {"policyName": POLICY, "validationActions": ["Deny"]},
        }),
    ]
}

fn deployment(image: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(Some(NAMESPACE)),
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "serviceAccountName": NAME,
                    "securityContext": {
                        "runAsNonRoot": true, "runAsUser": 65532,
                        "seccompProfile": {"type": "RuntimeDefault"},
                    },
                    "containers": [{
                        "name": "operator",
                        "image": image,
                        // An argument, because a webhook may rewrite the field above.
                        "command": ["/pgkeel", "operator", "--image", image],
                        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}},
                        "securityContext": restricted_container(),
                        "terminationMessagePolicy": "FallbackToLogsOnError",
                    }],
                },
            },
        },
    })
}
