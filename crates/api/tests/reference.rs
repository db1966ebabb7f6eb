//! Renders docs/reference.md from the CRDs, and fails when the file differs.

use std::fmt::{self, Write};
use std::fs;

use serde_json::Value;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
const OPENING: &str = "\
# Field reference

<!-- `cargo xtask reference` writes this page from crates/api. Edit the types, not the page. -->

Every field of every resource, as `kubectl explain` gives it. `[]` stands for each item of a list. A field marked required is needed only
when the object that holds it is there. Under each table is what the API server answers to a wrong value.
";

#[test]
fn the_reference_is_that_of_the_types() {
    let crds = [
        pgkeel_api::crd(),
        pgkeel_api::access_crd(),
        pgkeel_api::backup_crd(),
        pgkeel_api::cloud_sql_crd(),
    ];
    let page = render(&crds).unwrap();
    if std::env::var_os("PGKEEL_REWRITE").is_some() {
        fs::write(FILE, &page).unwrap();
    }
    let is_current = fs::read_to_string(FILE).is_ok_and(|written| written == page);
    assert!(is_current, "docs/reference.md differs from the types; run `cargo xtask reference`");
}

fn render(crds: &[Value]) -> Result<String, fmt::Error> {
    let mut page = format!("{OPENING}\n");
    for kind in crds.iter().map(|crd| text(&crd["spec"]["names"]["kind"])) {
        writeln!(page, "- [{kind}](#{})", kind.to_lowercase())?;
    }
    for crd in crds {
        resource(&mut page, &crd["spec"])?;
    }
    Ok(page)
}

fn resource(page: &mut String, crd: &Value) -> fmt::Result {
    let (kind, version) = (text(&crd["names"]["kind"]), &crd["versions"][0]);
    let schema = &version["schema"]["openAPIV3Schema"];
    write!(page, "\n## {kind}\n\n{} ", prose(&schema["description"]))?;
    write!(page, "Its `apiVersion` is `{}/{}`", text(&crd["group"]), text(&version["name"]))?;
    for name in items(&crd["names"]["shortNames"]) {
        write!(page, ", and its short name `{}`", text(name))?;
    }
    page.push_str(".\n");

    // In a long spec, each field with many of its own gets a section.
    let spec = &schema["properties"]["spec"];
    let mut top = Section::default();
    top.note_rules("", schema);
    top.note_rules("spec", spec);
    let (mut seen, mut own) = (Vec::new(), Vec::new());
    for (name, field) in fields(spec) {
        let (path, mut section) = (format!("spec.{name}"), Section::default());
        section.walk(&path, field, is_required(spec, name), &mut seen);
        if section.rows.len() > 3 && fields(spec).len() > 10 {
            let anchor = format!("{}-spec{}", kind.to_lowercase(), name.to_lowercase());
            top.row(&path, field, is_required(spec, name), &format!("[Its fields](#{anchor})."));
            own.push((path, section));
        } else {
            top.rows.extend(section.rows);
            top.rules.extend(section.rules);
        }
    }
    top.write(page, kind, "spec")?;
    for (path, section) in own {
        section.write(page, kind, &path)?;
    }
    let mut status = Section::default();
    for (name, field) in fields(&schema["properties"]["status"]) {
        status.walk(&format!("status.{name}"), field, false, &mut seen);
    }
    status.write(page, kind, "status")
}

#[derive(Default)]
struct Section {
    rows: Vec<String>,
    rules: Vec<String>,
}

impl Section {
    /// `seen` has the path of each set of fields that has been listed, so that none is listed twice.
    fn walk<'a>(
        &mut self,
        path: &str,
        field: &'a Value,
        required: bool,
        seen: &mut Vec<(String, &'a Value)>,
    ) {
        self.note_rules(path, field);
        let (below, object) = match field.get("items") {
            Some(item) => (format!("{path}[]"), item),
            None => (path.to_owned(), field),
        };
        if below != path {
            self.note_rules(&below, object);
        }
        let own = &object["properties"];
        if let Some((first, _)) = seen.iter().find(|(_, it)| *it == own) {
            return self.row(path, field, required, &format!("Its fields are those of `{first}`."));
        }
        self.row(path, field, required, "");
        seen.extend((fields(object).len() > 2).then(|| (below.clone(), own)));
        for (name, field) in fields(object) {
            self.walk(&format!("{below}.{name}"), field, is_required(object, name), seen);
        }
    }

    fn row(&mut self, path: &str, field: &Value, required: bool, more: &str) {
        let mut facts = vec![type_of(field)];
        facts.extend(required.then(|| "**required**".to_owned()));
        facts.extend(bounds(field));
        let about = format!("{} {more}", prose(&field["description"]));
        self.rows.push(format!("| `{path}` | {} | {} |", facts.join(", "), about.trim()));
    }

    fn note_rules(&mut self, path: &str, field: &Value) {
        for rule in items(&field["x-kubernetes-validations"]) {
            let place = if path.is_empty() { String::new() } else { format!("`{path}`: ") };
            self.rules.push(format!("- {place}{}", prose(&rule["message"])));
        }
    }

    fn write(&self, page: &mut String, kind: &str, path: &str) -> fmt::Result {
        writeln!(page, "\n### {kind} `{path}`\n\n| Field | Type | Description |\n|---|---|---|")?;
        writeln!(page, "{}", self.rows.join("\n"))?;
        if !self.rules.is_empty() {
            let rules = self.rules.join("\n");
            writeln!(page, "\n<details><summary>Refusals</summary>\n\n{rules}\n\n</details>")?;
        }
        Ok(())
    }
}

fn type_of(field: &Value) -> String {
    let choices = items(&field["enum"]).iter().filter_map(Value::as_str);
    let choices: Vec<_> = choices.map(|it| format!("`{it}`")).collect();
    match text(&field["type"]) {
        _ if !choices.is_empty() => choices.join(" or "),
        _ if field["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        "array" => format!("list of {}", type_of(&field["items"])),
        "object" if field["additionalProperties"].is_object() => {
            format!("map to {}", type_of(&field["additionalProperties"]))
        }
        "string" if field["format"] == "date-time" => "time".into(),
        "" => "any value".into(),
        other => other.into(),
    }
}

/// Those that a person could meet. The lengths of strings are there only to bound the rules' cost.
fn bounds(field: &Value) -> Option<String> {
    let number = |names: &[&str]| names.iter().find_map(|it| field[it].as_f64());
    match (number(&["minimum"]), number(&["maximum", "maxItems", "maxProperties"])) {
        (Some(least), Some(most)) => Some(format!("{least} to {most}")),
        (Some(least), None) => Some(format!("from {least}")),
        (None, most) => Some(format!("at most {}", most?)),
    }
}

/// The required ones first, and then by name.
fn fields(object: &Value) -> Vec<(&String, &Value)> {
    let mut fields: Vec<_> = object["properties"].as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(name, _)| (!is_required(object, name), *name));
    fields
}

fn is_required(object: &Value, name: &str) -> bool {
    items(&object["required"]).iter().any(|it| it == name)
}

/// On one line, with nothing outside its code spans that Markdown would take for its own.
fn prose(value: &Value) -> String {
    let line = text(value).split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    let escape = |(nth, part): (usize, &str)| match nth % 2 {
        0 => part.replace('<', "&lt;").replace('*', "\\*").replace('$', "\\$"),
        _ => part.to_owned(),
    };
    line.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
