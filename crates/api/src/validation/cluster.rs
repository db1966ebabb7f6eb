//! `PostgresCluster`'s rules.

use pgkeel_bundle::parameters::RESERVED;
use serde_json::{Value, json};

use super::{Rule, between, condition, definition, rule};
use crate::PostgresCluster;
use crate::names::LONGEST_NAME;

pub(super) const TIME_ZONE: &str =
    "self.matches('^[A-Z][^:]*$') && self != 'Local' && timestamp(0).getHours(self) >= 0";
pub(super) const SIZE: &str = r"self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])$')";
pub(super) const RESERVED_ROLE: &str = "^(postgres|public|none|pg_.*|pgkeel.*)$";
pub(super) const NAME_FITS: &str = r"size(bytes(self)) <= 63 && !self.matches('[[:cntrl:]]')";

/// The CustomResourceDefinition of `PostgresCluster`.
pub fn crd() -> Value {
    definition::<PostgresCluster>(columns(), rules())
}

fn columns() -> Value {
    json!([
        {"name": "Instances", "type": "integer", "jsonPath": ".spec.instances"},
        {"name": "Primary", "type": "string", "jsonPath": ".status.primary"},
        {"name": "Available", "type": "string", "jsonPath": condition("Available", "status")},
        {"name": "Ready", "type": "string", "jsonPath": condition("Ready", "status")},
        {"name": "Status", "type": "string", "jsonPath": condition("Ready", "reason")},
        {"name": "Durability", "type": "string", "jsonPath": ".status.durability"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": condition("Ready", "message"), "priority": 1},
    ])
}

fn rules() -> Vec<Rule> {
    [
        name_rules(),
        size_and_time_rules(),
        parameter_rules(),
        role_rules(),
        pod_rules(),
        super::backups::rules(),
    ]
    .concat()
}

fn name_rules() -> Vec<Rule> {
    // Only where the old tag was seen to begin with the version; other tags may be a vendor's own.
    let has_tag = |object: &str, major: &str| {
        format!("{object}.spec.image.matches(':{major}([.@-][^/]*)?$')")
    };
    let leaves = |major: u32| {
        let (was, is) =
            (has_tag("oldSelf", &major.to_string()), has_tag("self", &major.to_string()));
        format!("oldSelf.status.postgresVersion == {major} && {was} && !{is}")
    };
    let leaves_its_major = (14..=18).map(leaves).collect::<Vec<_>>().join(" || ");
    let names_a_major = has_tag("self", "[0-9]{2}");
    vec![
        rule(
            "",
            format!("size(self.metadata.name) <= {LONGEST_NAME}"),
            format!(
                "metadata.name is too long for the objects made from it: use at most {LONGEST_NAME} characters"
            ),
        ),
        rule(
            "",
            "self.metadata.name.matches('^[a-z][-a-z0-9]*$')",
            "metadata.name becomes part of Service names: begin with a letter, and use no dots",
        ),
        rule(
            "",
            format!(
                "!(has(oldSelf.status) && has(oldSelf.status.postgresVersion) && {names_a_major} && ({leaves_its_major}))"
            ),
            "spec.image names another major version, which cannot open this data: \
             create a new cluster, and move the data with pg_dump or logical replication",
        ),
        rule("spec.instances", "self >= 1 && self <= 9", "use 1 to 9 instances"),
        rule("spec.image", "self.matches('^[^ \\\\t\\\\n]+$')", "an image's name has no spaces"),
        rule(
            "spec.advertise.host",
            "self.contains('$(POD_NAME)') && self.matches('^([-.a-z0-9]|[$][(]POD_NAME(SPACE)?[)])+$')",
            "give a lower-case host name with $(POD_NAME) in it, such as $(POD_NAME).db.example",
        ),
    ]
}

fn size_and_time_rules() -> Vec<Rule> {
    let at_least =
        |size: &str| format!("!quantity(self.spec.storage.size).isLessThan(quantity({size}))");
    vec![
        rule(
            "spec.storage.size",
            format!("{SIZE} && quantity(self).isGreaterThan(quantity('0'))"),
            "give a size such as 10Gi",
        ),
        // Going back on a growth that the storage class refused shrinks nothing.
        rule(
            "",
            format!(
                "!isQuantity(self.spec.storage.size) || {} || has(oldSelf.status) && has(oldSelf.status.volumeSize) && {}",
                at_least("oldSelf.spec.storage.size"),
                at_least("oldSelf.status.volumeSize"),
            ),
            "spec.storage.size cannot shrink: keep the old size, or move the data to a new cluster",
        ),
        rule(
            "spec.storage",
            "has(self.storageClassName) == has(oldSelf.storageClassName) \
             && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",
            "storageClassName cannot change: keep the old one, or move the data to a new cluster",
        ),
        rule("spec.sharedMemory", SIZE, "give a size such as 1Gi"),
        rule("spec.failover.maxLag", SIZE, "give a size such as 16Mi"),
        rule(
            "spec.failover.detectAfter",
            between("500ms", "10m"),
            "give a time from 500ms to 10m, such as 3s",
        ),
        rule(
            "spec.switchover.drainTimeout",
            between("0s", "20s"),
            "give a time from 0s to 20s, such as 5s",
        ),
        rule(
            "spec.updates.windows.*.duration",
            between("1m", "168h"),
            "give a time from 1m to 168h, such as 2h",
        ),
        rule(
            "spec.updates.windows.*.start",
            "self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')",
            "give a time of day as HH:MM, such as \"02:30\"",
        ),
        rule(
            "spec.updates.windows.*.timeZone",
            TIME_ZONE,
            "give an IANA time zone, such as Europe/Berlin",
        ),
    ]
}

fn parameter_rules() -> Vec<Rule> {
    let forbid = |pattern: String, why: &str| {
        let refused = format!("self.filter(name, name.matches('{pattern}'))");
        let rule = json!({
            "rule": format!("!self.exists(name, name.matches('{pattern}'))"),
            "messageExpression": format!("'%s cannot be set: {why}'.format([{refused}[0]])"),
            "message": format!("a parameter cannot be set: {why}"),
        });
        ("spec.parameters".to_owned(), rule)
    };
    let reserved = RESERVED.iter().map(|group| {
        forbid(format!("(?i)^({})$", group.names.join("|").replace('*', "[^.]*")), group.instead)
    });
    let well_formed = rule(
        "spec.parameters",
        "self.all(name, name.matches('^[A-Za-z_][A-Za-z0-9_]*([.][A-Za-z_][A-Za-z0-9_]*)?$'))",
        "a parameter's name has only letters, digits and underscores, and at most one dot",
    );
    let wal_level = rule(
        "spec.parameters",
        "!('wal_level' in self) || self['wal_level'] != 'minimal'",
        "wal_level cannot be minimal: standbys need replica or logical",
    );
    reserved.chain([well_formed, wal_level]).collect()
}

fn role_rules() -> Vec<Rule> {
    let unique = "self.all(one, self.exists_one(other, other.name == one.name))";
    let secret_name =
        "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')";
    vec![
        rule("spec.roles", unique, "each role's name must be different"),
        rule("spec.databases", unique, "each database's name must be different"),
        rule("spec.roles.*.name", NAME_FITS, "use at most 63 bytes, and no control characters"),
        rule("spec.databases.*.name", NAME_FITS, "use at most 63 bytes, and no control characters"),
        rule(
            "spec.roles.*.name",
            format!("!self.matches('{RESERVED_ROLE}')"),
            "this name is reserved for Postgres or pgkeel: choose another",
        ),
        rule(
            "spec.databases.*.name",
            "!(self in ['postgres', 'template0', 'template1'])",
            "this name is reserved for Postgres: choose another",
        ),
        rule(
            "spec.roles.*.secretName",
            secret_name,
            "use lower-case letters, digits, dashes and dots",
        ),
        rule(
            "spec.roles.*.passwordSecretRef.name",
            secret_name,
            "use lower-case letters, digits, dashes and dots",
        ),
        rule(
            "spec",
            "!has(self.databases) || self.databases.all(it, has(self.roles) \
             ? self.roles.exists(role, role.name == it.owner) : it.owner == 'app')",
            "each owner in spec.databases must be declared in spec.roles: add the role there",
        ),
    ]
}

/// The commonest mistakes. The operator checks the merged pod for the rest.
fn pod_rules() -> Vec<Rule> {
    const CONTAINER: &str = "spec.podTemplate.spec.containers.*";
    let unless_other = |holds: &str| format!("self.name != 'postgres' || {holds}");
    vec![
        rule(
            CONTAINER,
            unless_other("!(has(self.command) || has(self.args))"),
            "the postgres container's command and args run the agent: remove them",
        ),
        rule(
            CONTAINER,
            unless_other("!has(self.image)"),
            "set the postgres container's image in spec.image",
        ),
        rule(
            CONTAINER,
            unless_other(
                "!has(self.volumeMounts) || self.volumeMounts.all(it, !it.mountPath.matches('^/var/lib/pgkeel'))",
            ),
            "volumeMounts under /var/lib/pgkeel hold the data and the agent: mount elsewhere",
        ),
        rule(
            "spec.podTemplate.spec.volumes.*.name",
            "self != 'data' && !self.startsWith('pgkeel-')",
            "this volume holds the data or the agent: choose another name",
        ),
    ]
}

/// Any pod template, with just the fields that `pod_rules` reads spelt out.
pub(crate) fn pod_template(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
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
    schemars::Schema::try_from(template).unwrap_or_default()
}
