//! Each runbook's commands, run in the trouble that they are for; and the way to production.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use pgkeel_e2e::apps::{object, text, with};
use pgkeel_e2e::lab::{HOST, Namespace, kubectl, shop};
use pgkeel_e2e::manual::Reader;
use pgkeel_e2e::patroni::Patroni;
use pgkeel_e2e::s3::{S3, secret};
use pgkeel_e2e::{Ledger, complaint, eventually, given, mentions, output, require};
use serde_json::{Value, json};

#[test]
fn alone_soak_lost_quorum() -> Result<()> {
    let mut ns = Namespace::exclusive("runbook")?;
    let mut page = Reader::open(&ns, "docs/runbooks/lost-quorum.md")?;
    ns.deploy(&shop(json!({})))?;
    let (database, claim) = (ns.read_write()?, ns.get("pvc data-shop-0")?);
    ns.stop_operator()?;
    let nodes = [ns.node_of("shop-2")?, ns.node_of("shop-0")?];
    nodes.iter().try_for_each(|node| ns.cut(node))?;
    let missing = ["Missing: shop-0, shop-2"];
    eventually("the loss", || mentions(&output(&mut ns.pgkeel("status")?)?, &missing))?;

    mentions(&page.section("See who is missing")?, &missing)?;
    page.section("Or accept the loss")?;
    let ledger = Ledger::start(&database)?;
    ns.heal(&nodes[0])?;
    page.section("Get back to full strength")?;
    // The lab has three nodes, and the scheduler may choose this one again.
    ns.heal(&nodes[1])?;
    ns.start_operator()?;
    page.section("Check")?;
    assert_eq!(ns.await_ready()?.0["acknowledgements"], 1);
    assert_ne!(ns.get("pvc data-shop-0")?["metadata"]["uid"], claim["metadata"]["uid"]);
    ledger.verify(&database)?;
    page.finish()
}

#[test]
fn soak_restore() -> Result<()> {
    let (ns, s3) = (Namespace::shared("runbook")?, S3::new()?);
    s3.share_with(&ns)?;
    let key = json!({"passphraseSecretRef": {"name": "s3", "key": "passphrase"}});
    let repository = s3.repository("shop", json!({"encryption": key}));
    ns.deploy(&shop(json!({"backups": {"repositories": [repository], "archiveTimeout": "1s"}})))?;
    output(&mut ns.pgkeel("backup")?)?;
    let database = ns.read_write()?;
    database.query("CREATE TABLE orders AS SELECT generate_series(1, 4321)")?;
    let moment = database.value("SELECT now()")?;
    database.query("DROP TABLE orders; CREATE TABLE since AS SELECT 1")?;

    let mut page = Reader::open(&ns, "docs/runbooks/restore.md")?;
    let minio =
        format!("endpoint: 'https://{}', caSecretRef: {{name: s3, key: ca.crt}}", s3.address);
    page.substitute("2026-01-02 03:04:05+01:00", &moment);
    page.substitute("region: eu-central-1", &minio);
    page.substitute("s3-keys", "s3");
    page.substitute("backup-key", "s3");
    mentions(&page.section("Data was deleted, and the cluster runs")?, &["4321"])?;
    page.section("Copy a table back")?;
    let both = "SELECT count(*) FROM orders, since";
    assert_eq!(database.value(both)?, "4321");
    page.section("Remove the copy")?;

    output(&mut ns.pgkeel("backup")?)?;
    ns.run("delete keel,pvc --all")?;
    eventually("the instances to go", || require(ns.pod_uids()?.is_empty()))?;
    page.section("The cluster is gone")?;
    assert_eq!(eventually("the rows", || ns.read_write()?.value(both))?, "4321");
    ns.await_condition("BackupsHealthy", "True", &[])?;
    page.finish()
}

/// Gives `shop-0` a small volume in memory, of a class that may grow. The command that is returned
/// stands in for the storage driver, and grows it.
fn small_volume(ns: &mut Namespace) -> Result<Command> {
    let name = ns.name.clone();
    let mut spec = ns.get("pv node1-1")?["spec"].take();
    let path = format!("{}-{name}", text(&spec["local"]["path"]));
    let on_node = |words: &str| {
        let mut command = Command::new(given("KUBELAB")?);
        command.args(["on", "node1"]).args(words.split(' ')).arg(&path);
        anyhow::Ok(command)
    };
    fs::create_dir(&path)?;
    output(&mut on_node("mount -t tmpfs -o size=500m tmpfs")?)?;
    ns.finally(on_node("umount --lazy")?);
    ns.finally(kubectl(&format!("delete --wait=false storageclass/{name} pv/{name}"))?);
    ns.apply(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": true,
    }))?;
    spec["claimRef"] = Value::Null;
    let ours = json!({"capacity": {"storage": "500Mi"}, "storageClassName": name, "local": {"path": path}});
    ns.apply(&object("v1", "PersistentVolume", &name, with(spec, ours)))?;
    on_node("mount -o remount,size=2g")
}

#[test]
fn soak_full_disk() -> Result<()> {
    let mut ns = Namespace::shared("runbook")?;
    let mut page = Reader::open(&ns, "docs/runbooks/full-disk.md")?;
    let mut grow = small_volume(&mut ns)?;
    let storage = json!({"size": "500Mi", "storageClassName": ns.name});
    ns.deploy(&shop(json!({"instances": 1, "storage": storage})))?;
    let database = ns.read_write()?;
    let write =
        || database.query("CREATE TABLE IF NOT EXISTS orders (); INSERT INTO orders SELECT");
    let fill = |ns: &Namespace| {
        eventually("a table", || database.query("CREATE TABLE scratch (filler text)"))?;
        let more = "INSERT INTO scratch SELECT repeat('x', 1000) FROM generate_series(1, 4000)";
        ensure!((0..500).any(|_| database.query(more).is_err()), "the volume never filled");
        ns.await_condition("Ready", "False", &["DiskFull"])?;
        mentions(&complaint(write()), &["read-only transaction"])
    };

    fill(&ns)?;
    mentions(&page.section("See what is full")?, &["is full", "pgdata/base"])?;
    mentions(&page.section("Or make room")?, &["scratch", "DROP TABLE"])?;
    eventually("writes", write)?;
    ns.await_ready()?;

    fill(&ns)?;
    page.section("Grow the volumes")?;
    eventually("the claim", || {
        require(ns.get("pvc data-shop-0")?["spec"]["resources"]["requests"]["storage"] == "20Gi")
    })?;
    output(&mut grow)?;
    page.section("Check")?;
    eventually("writes", write)?;
    page.finish()
}

/// Patroni is real. The manifest and the Secrets are shaped as Zalando's operator has them.
#[test]
fn soak_from_another_operator_to_production() -> Result<()> {
    let ns = Namespace::shared("moving")?;
    let old = Patroni::start(&given("PGKEEL_PG_BIN_17")?, 1)?;
    let admin = old.database(Patroni::SUPERUSER, "postgres")?;
    admin.query(&format!("CREATE ROLE app LOGIN PASSWORD $${}$$", Patroni::PASSWORD))?;
    admin.query("CREATE DATABASE app OWNER app")?;
    for name in ["old-standby", "app.old.credentials.postgresql.acid.zalan.do"] {
        ns.apply(&secret(name, json!({"password": Patroni::PASSWORD})))?;
    }
    let source = old.database("app", "app")?;
    let ledger = Ledger::start(&source)?;

    let mut page = Reader::open(&ns, "docs/production.md")?;
    let spec = json!({
        "teamId": "shop", "numberOfInstances": 3, "volume": {"size": "1Gi"},
        "postgresql": {"version": "17"}, "users": {"app": []}, "databases": {"app": "app"},
    });
    fs::write(
        page.file("old.yaml"),
        object("acid.zalan.do/v1", "postgresql", "old", spec).to_string(),
    )?;
    page.section("1. Install, and convert the manifest")?;
    let mut new: Value = serde_saphyr::from_str(&fs::read_to_string(page.file("shop.yaml"))?)?;
    let password = json!({"name": "old-standby", "key": "password"});
    let from = json!({"host": HOST, "port": old.port, "user": Patroni::REPLICATOR, "passwordSecretRef": password});
    new["spec"]["import"] = json!({"method": "Physical", "from": from});
    new["spec"]["backups"] = json!({"repositories": [{"name": "main", "volume": {"size": "1Gi"}}]});
    fs::write(page.file("shop.yaml"), new.to_string())?;
    page.section("3. Copy the data")?;
    ns.await_condition("Ready", "False", &["Importing", "caught up"])?;

    ledger.verify(&source)?;
    page.section("4. Cut over")?;
    page.section("5. Back up, and rehearse")?;
    let (mut moved, rows) = (ns.read_write()?, "SELECT count(*) || ' ' || sum(id) FROM ledger");
    moved.config.password(Patroni::PASSWORD);
    assert_eq!(eventually("the rows", || moved.value(rows))?, source.value(rows)?);
    page.finish()
}
