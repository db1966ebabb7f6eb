//! The schemas of fields that hold free JSON, which no type describes.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// Any object. It is kept whole, so that fields newer than this program work too.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The agent has Postgres itself judge the values.
pub(crate) fn parameters(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object", "maxProperties": 256,
        "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true},
    })
}

pub(crate) fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object", "maxProperties": 16,
        "additionalProperties": {
            // Also a number such as 0.5, which int-or-string would refuse.
            "x-kubernetes-preserve-unknown-fields": true,
            "pattern": "^[0-9]+([.][0-9]+)?([KMGTP]i|[mkMGTP])?$",
        },
    })
}

/// Any pod template, with just the fields that the cluster's rules read spelt out.
pub(crate) fn pod_template(_: &mut SchemaGenerator) -> Schema {
    let open = |description: &str, required: &[&str], properties: Value| {
        json!({"type": "object", "description": description, "required": required, "properties": properties,
            "x-kubernetes-preserve-unknown-fields": true})
    };
    let text = |description: &str| json!({"type": "string", "maxLength": 1024, "description": description});
    let list = |description: &str, items: Value| json!({"type": "array", "maxItems": 64, "description": description, "items": items});
    let words = |description: &str| json!({"type": "array", "description": description, "items": {"type": "string"}});
    let mount =
        open("A mount.", &["mountPath"], json!({"mountPath": text("Where it is mounted.")}));
    let container = open(
        "A container.",
        &["name"],
        json!({
            "name": text("postgres, to change the generated container; any other name adds one."),
            "image": text("The image of an added container."),
            "command": words("The command of an added container."),
            "args": words("The arguments of an added container."),
            "volumeMounts": list("Merged by mountPath.", mount),
        }),
    );
    let volume = open("A volume.", &["name"], json!({"name": text("The volume's name.")}));
    let spec = json!({"containers": list("Merged by name.", container), "volumes": list("Merged by name.", volume)});
    let template = open("", &[], json!({"spec": open("Any field of a pod's spec.", &[], spec)}));
    Schema::try_from(template).unwrap_or_default()
}
