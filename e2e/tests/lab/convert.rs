//! Other operators' clusters, converted and applied.

use std::path::Path;

use anyhow::Result;
use pgkeel_e2e::lab::{Namespace, POSTGRES};
use pgkeel_e2e::{eventually, output, pgkeel};
use serde_json::Value;

/// A cluster, a role's Secret, a query as that role, and its answer.
const CHECKS: [[&str; 4]; 3] = [
    [
        "billing-db",
        "billing-db-invoices",
        "SELECT current_database() || ' ' || rolcreatedb FROM pg_roles WHERE rolname = user",
        "invoices true",
    ],
    [
        "orders",
        "orders-checkout",
        "SELECT current_database() || ' ' || current_setting('work_mem')",
        "orders 8MB",
    ],
    ["catalogue", "catalogue-curator", "SELECT count(*) FROM products WHERE name % 'keel'", "0"],
];

fn each_sample_becomes_a_ready_cluster(name: &str, adapt: impl Fn(&mut Value)) -> Result<()> {
    let ns = Namespace::shared(name)?;
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/convert/tests/samples");
    let files = "zalando.yaml crunchy.yaml cloudnative-pg.yaml";
    let mut convert = pgkeel(&format!("convert -o json --image {POSTGRES} -f {files}"))?;
    let mut list: Value = serde_json::from_str(&output(convert.current_dir(samples))?)?;
    for cluster in list["items"].as_array_mut().into_iter().flatten() {
        adapt(&mut cluster["spec"]);
        ns.apply(cluster)?;
    }
    for [cluster, secret, query, answer] in CHECKS {
        ns.await_condition_of(&format!("keel {cluster}"), "Ready", "True", &[])?;
        let database = ns.database(&format!("{cluster}-rw"), secret)?;
        assert_eq!(eventually("an answer", || database.value(query))?, answer);
    }

    let mut reader = ns.database("billing-db-rw", "billing-db-ledger-reader-user")?;
    reader.config.dbname("ledger");
    assert_eq!(eventually("a schema", || reader.value("SELECT current_schema || ''"))?, "books");
    Ok(())
}

#[test]
fn with_one_instance_each() -> Result<()> {
    each_sample_becomes_a_ready_cluster("convert", |spec| spec["instances"] = 1.into())
}

#[test]
fn soak_as_they_are() -> Result<()> {
    each_sample_becomes_a_ready_cluster("convert-whole", |_| ())
}
