//! Strategic merge for pods, on raw JSON, so that fields that our types lack are kept.

use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

/// The field by which Kubernetes matches the items of a pod's list. Other lists are replaced.
fn merge_key(list: &str) -> Option<&'static str> {
    Some(match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets"
        | "schedulingGates" | "resourceClaims" => "name",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "ports" => "containerPort",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        _ => return None,
    })
}

/// Merges `patch` over `base`. Null removes a field; `$patch: delete` and `replace` work as in kubectl.
pub fn merge(base: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return *base = patch.clone() };
    if !base.is_object() || patch[DIRECTIVE] == "replace" {
        *base = Map::new().into();
    }
    for (name, change) in changes.iter().filter(|(name, _)| *name != DIRECTIVE) {
        match (change, merge_key(name)) {
            _ if change.is_null() || change[DIRECTIVE] == "delete" => {
                base.as_object_mut().map(|fields| fields.remove(name));
            }
            (Value::Array(items), Some(key)) => merge_list(&mut base[name], items, key),
            _ => merge(&mut base[name], change),
        }
    }
}

fn merge_list(base: &mut Value, changes: &[Value], key: &str) {
    let replaces = |change: &Value| change[DIRECTIVE] == "replace" && change[key].is_null();
    let mut items = match base.take() {
        Value::Array(items) if !changes.iter().any(replaces) => items,
        _ => Vec::new(),
    };
    for change in changes.iter().filter(|change| !replaces(change)) {
        let at = items.iter().position(|item| item[key] == change[key]).unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        if change[DIRECTIVE] == "delete" {
            items.remove(at);
        } else {
            merge(&mut items[at], change);
        }
    }
    *base = items.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_merge_by_their_keys_and_unknown_fields_survive() {
        let mut pod = json!({"containers": [{"name": "a", "image": "x", "env": [{"name": "K", "value": "1"}]}],
            "tolerations": [{"key": "old"}], "hostname": "h", "volumes": [{"name": "v"}]});
        let patch = json!({"containers": [{"name": "b"}, {"name": "a", "future": 1, "env": [{"name": "L"}]}],
            "tolerations": [{"key": "new"}], "hostname": null, "volumes": [{"name": "v", "$patch": "delete"}]});
        merge(&mut pod, &patch);
        let merged = json!({"name": "a", "image": "x", "future": 1, "env": [{"name": "K", "value": "1"}, {"name": "L"}]});
        assert_eq!(
            pod,
            json!({"containers": [merged, {"name": "b"}], "tolerations": [{"key": "new"}], "volumes": []})
        );
    }
}
