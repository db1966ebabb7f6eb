//! Declared roles, whose memberships work differently from Postgres 16.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use pgkeel_e2e::{Dev, eventually, require};
use serde_json::{Value, json};

use crate::moves::as_superuser;

/// Gives the role `app` these attributes, as the operator would, and waits for `fact` to hold.
fn declare(dev: &Dev, attributes: &Value, fact: &str) -> Result<()> {
    let (file, draft) = (dev.dir.join("shared/bundle.json"), dev.dir.join("shared/draft"));
    let mut bundle: Value = serde_json::from_slice(&fs::read(&file)?)?;
    for (name, value) in attributes.as_object().into_iter().flatten() {
        bundle["settings"]["roles"][0][name] = value.clone();
    }
    bundle["revision"] = attributes.to_string().into();
    fs::write(&draft, bundle.to_string())?;
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    fs::rename(draft, file)?;
    eventually(fact, || require(dev.database()?.value(&format!("SELECT {fact}"))? == "t"))
}

#[test]
fn memberships_follow_the_spec_whoever_granted_them() -> Result<()> {
    let dev = Dev::up("--instances 1")?;
    let database = dev.database()?;
    as_superuser(&dev, "ALTER ROLE app CREATEROLE")?;
    database.query("CREATE ROLE listed; CREATE ROLE unlisted; CREATE ROLE other")?;
    database.query("GRANT unlisted TO other; GRANT unlisted TO app")?;

    let is_in_one = "pg_has_role('listed', 'usage') AND NOT pg_has_role('unlisted', 'usage')";
    declare(&dev, &json!({"memberOf": ["listed"]}), is_in_one)?;
    declare(&dev, &json!({"inherit": false}), "NOT pg_has_role('listed', 'usage')")?;
    database.query("SET ROLE listed")?;
    declare(&dev, &json!({"inherit": true}), is_in_one)?;
    declare(&dev, &json!({"memberOf": []}), "NOT pg_has_role('listed', 'usage')")?;
    database.query("REVOKE unlisted FROM other; GRANT listed TO other").map(drop)
}
