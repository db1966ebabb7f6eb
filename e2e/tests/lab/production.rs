//! What production specs ask for, and changing it while the cluster serves.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgkeel_e2e::apps::{IDLE, access, deployment, object, template, text, with};
use pgkeel_e2e::lab::{Namespace, shop};
use pgkeel_e2e::s3::secret;
use pgkeel_e2e::{Database, Ledger, complaint, eventually, mentions, output, require};
use serde_json::{Value, json};

use crate::{is_refused, replaced_since, setting};

const ROLE: &str = "O'Brien \"é\":@%";
const DATABASE: &str = "My db/ü?";

#[test]
fn the_api_server_refuses_trust_and_other_mistakes() -> Result<()> {
    let ns = Namespace::shared("mistakes")?;
    let rule = |rule: Value| json!({"hba": [rule]});
    for (changes, parts) in [
        (rule(json!({"method": "trust"})), ["spec.hba[0].method", "scram-sha-256"]),
        (
            rule(json!({"method": "md5", "address": "all trust #"})),
            ["spec.hba[0].address", "10.0.0.0/8"],
        ),
        (rule(json!({"method": "md5", "roles": ["a\nb"]})), ["spec.hba[0].roles[0]", "control"]),
        (
            json!({"roles": [{"name": "app", "memberOf": ["postgres"]}]}),
            ["memberOf[0]", "reserved"],
        ),
        (
            json!({"resources": {"limits": {"memory": "4GB"}}}),
            ["spec.resources.limits.memory", "should match"],
        ),
        (json!({"parameters": {"fsync": false}}), ["spec.parameters", "fsync cannot be set"]),
    ] {
        is_refused(&ns, &shop(changes), &parts)?;
    }
    Ok(())
}

#[test]
fn a_production_spec_is_kept_through_growth_hibernation_and_a_lost_wal_volume() -> Result<()> {
    let mut ns = Namespace::shared("production")?;
    let class = growing_class(&mut ns)?;
    let cluster = |sql: &str, groups: Value, changes: Value| {
        let spec = json!({
            "instances": 2, "durability": "Required",
            "storage": {"size": "1Gi", "storageClassName": class, "wal": {"size": "1Gi"}},
            "resources": {"requests": {"cpu": 0.01, "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
            "parameters": {"random_page_cost": 1.5, "jit": false, "max_connections": 40},
            "roles": [
                {"name": ROLE, "secretName": "odd", "createDatabase": true, "connectionLimit": 9, "memberOf": groups},
                {"name": "readers", "login": false},
            ],
            "databases": [{"name": DATABASE, "owner": ROLE, "extensions": ["pg_trgm"], "initSql": ["CREATE TABLE once (a int)", sql]}],
            "hba": [{"roles": [ROLE], "databases": ["postgres"], "address": "0.0.0.0/0", "method": "reject"}],
        });
        shop(with(spec, changes))
    };
    const FILL: &str = "INSERT INTO once VALUES (similarity('a', 'a'))";
    ns.apply(&cluster("SELEC 1", json!(["readers", "pg_monitor"]), json!({})))?;
    ns.await_condition("Ready", "False", &["initSql[1] failed", "syntax error"])?;
    ns.deploy(&cluster(FILL, json!(["readers"]), json!({})))?;

    let database = ns.database("shop-rw", "odd")?;
    let facts = "SELECT concat_ws(' ', rolcreatedb, rolconnlimit, pg_has_role('readers', 'member'), \
        pg_has_role('pg_monitor', 'member'), (SELECT sum(a) FROM once)) FROM pg_roles WHERE rolname = user";
    assert_eq!(database.value(facts)?, "t 9 t f 1");
    for (name, value) in [("shared_buffers", "256MB"), ("random_page_cost", "1.5"), ("jit", "off")]
    {
        assert_eq!(setting(&ns, name)?, [value; 2]);
    }
    let mut elsewhere = database.clone();
    elsewhere.config.dbname("postgres");
    mentions(&complaint(elsewhere.query("SELECT")), &["pg_hba.conf rejects"])?;
    mentions(
        &ns.exec("shop-1", "readlink /var/lib/pgkeel/data/pgdata/pg_wal")?,
        &["/var/lib/pgkeel/wal/"],
    )?;

    let primary = ns.await_ready()?.text("primary").to_owned();
    let ledger = Ledger::start(&database)?;
    let larger = json!({"size": "3Gi", "storageClassName": class, "wal": {"size": "2Gi"}});
    ns.apply(&cluster(FILL, json!([]), json!({"hibernate": true})))?;
    ns.await_condition("Available", "False", &["Hibernating", "volumes are kept"])?;
    mentions(ns.status()?.text("message"), &["Remove spec.hibernate"])?;
    mentions(&pgkeel_e2e::refusal(&mut ns.pgkeel("restart")?, 1)?, &["no pod to restart"])?;
    ns.apply(&cluster(FILL, json!([]), json!({"hibernate": true, "storage": larger})))?;
    // The lab has nothing that grows a volume, so this ends at the claims.
    ns.await_condition("StorageHealthy", "False", &["growing from 1Gi"])?;
    eventually("the claims", || {
        require(
            ns.run("get pvc -o jsonpath={..spec.resources.requests.storage}")? == "3Gi 3Gi 2Gi 2Gi",
        )
    })?;

    let standby = if primary == "shop-0" { "shop-1" } else { "shop-0" };
    let claim = ns.get(&format!("pvc wal-{standby}"))?;
    let volume = ns.get(&format!("pv {}", text(&claim["spec"]["volumeName"])))?;
    for entry in std::fs::read_dir(text(&volume["spec"]["local"]["path"]))? {
        std::fs::remove_dir_all(entry?.path())?;
    }
    ns.deploy(&cluster(FILL, json!([]), json!({"storage": larger})))?;
    ledger.verify(&database)?;
    assert_eq!(database.value(facts)?, "t 9 f f 1");
    mentions(&ns.exec(standby, "ls /var/lib/pgkeel/data/set-aside")?, &["-data"])
}

/// A class that allows growth, with four volumes of 1Gi.
fn growing_class(ns: &mut Namespace) -> Result<String> {
    let name = ns.name.clone();
    let remove = format!("delete storageclass,pv -l app={name} --wait=false");
    ns.change_lab(&remove, &remove)?;
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": true, "volumeBindingMode": "WaitForFirstConsumer"});
    let mut base = object("storage.k8s.io/v1", "StorageClass", &name, Value::Null);
    base.as_object_mut().map(|it| it.remove("spec"));
    ns.apply(&with(base, class))?;
    let mut spec = ns.get("pv node1-1")?["spec"].take();
    for nth in 0..4 {
        let path = format!("{}-{name}-{nth}", text(&spec["local"]["path"]));
        std::fs::create_dir(&path)?;
        spec["claimRef"] = Value::Null;
        let changes = json!({"capacity": {"storage": "1Gi"}, "storageClassName": name, "local": {"path": path}});
        let mut volume =
            object("v1", "PersistentVolume", &format!("{name}-{nth}"), with(spec.clone(), changes));
        volume["metadata"]["labels"]["app"] = name.as_str().into();
        ns.apply(&volume)?;
    }
    Ok(name)
}

#[test]
fn rotating_the_ca_and_a_password_breaks_no_open_session() -> Result<()> {
    let ns = Namespace::shared("rotation")?;
    let cluster = |certificates: Value| {
        let roles =
            json!([{"name": "app", "passwordSecretRef": {"name": "login", "key": "password"}}]);
        shop(
            json!({"instances": 2, "roles": roles, "gateway": {"replicas": 1}, "certificates": certificates}),
        )
    };
    ns.apply(&secret("login", json!({"password": "the first"})))?;
    ns.apply(&access("web", json!({})))?;
    let before = ns.deploy(&cluster(json!({})))?;
    ns.apply(&deployment("web", 1, template("web", IDLE)))?;
    let (pod, pods) = (ns.await_pod("web")?, ns.pod_uids()?);
    let (direct, gateway) = (ns.read_write()?, ns.database("shop-gateway", "shop-app")?);
    let mut ledger = Ledger::patient(&direct, Duration::from_secs(120))?;
    eventually("the gateway", || gateway.query("SELECT"))?;
    ledger.add_writer(&gateway, Duration::from_secs(120));
    let writer = "(until [ -e /tmp/stop ]; do echo 'SELECT 1;'; sleep 0.2; done | psql -v ON_ERROR_STOP=1 -o /dev/null \"$DATABASE_URL\"; echo $? >/tmp/end) >/dev/null 2>&1 &";
    ns.in_app(&pod, writer)?;
    eventually("every writer", || {
        require(direct.value("SELECT count(*) FROM pg_stat_activity WHERE datname = 'app'")? == "7")
    })?;

    let root = own_certificates(&ns)?;
    ns.apply(&secret("login", json!({"password": "p@ss: 'w%rd' ß"})))?;
    ns.apply(&cluster(json!({"authoritySecretName": "front", "overlap": "2s"})))?;
    ns.await_condition("Ready", "False", &["CertificateFailed", "not that of a CA"])?;
    let old_ca = ns.get("keel shop")?["status"]["caCertificate"].take();
    ns.apply(&cluster(json!({"authoritySecretName": "ours", "gatewaySecretName": "front", "rotation": "2", "overlap": "2s"})))?;
    eventually("the old CA to go", || {
        let status = ns.get("keel shop")?["status"].take();
        ensure!(
            status["caRotation"].is_null()
                && !text(&status["caCertificate"]).contains(text(&old_ca)),
            "{status}"
        );
        Ok(())
    })?;
    assert_eq!(ns.await_ready()?.epoch(), before.epoch());

    // Each of these trusts the user's root alone, and binds its login to the certificate.
    let trusting = |like: &Database, host: &str| {
        let uri = format!("postgresql://app@{host}/app?sslmode=require&channel_binding=require");
        let mut database = Database::new(&uri, &root)?;
        database.config.password("p@ss: 'w%rd' ß");
        database.address = like.address;
        anyhow::Ok(database)
    };
    let new = trusting(&direct, "shop-rw")?;
    ledger.await_writes()?;
    ns.in_app(&pod, "touch /tmp/stop")?;
    assert_eq!(
        eventually("the sidecar's session to end", || ns.in_app(&pod, "grep . /tmp/end"))?,
        "0"
    );
    let audit = ledger.verify(&new)?;
    assert_eq!((audit.errors, replaced_since(&ns, &pods)?), (0, 0), "{audit:?}");
    mentions(&complaint(direct.query("SELECT")), &["certificate"])?;

    // The kubelet would take up to a minute over their Secrets.
    ns.run("annotate pods --all refresh=now")?;
    eventually("the gateway's own certificate", || {
        trusting(&gateway, "db.example")?.query("SELECT")
    })?;
    eventually("the sidecar", || ns.query_from(&pod, "DATABASE_URL", &["SELECT"]))?;
    output(&mut ns.pgkeel("switchover")?)?;
    ns.await_ready().map(drop)
}

/// As a company's are: an RSA intermediate in `ours`, and in `front` a certificate that the P-384
/// root signed. Returns the root.
fn own_certificates(ns: &Namespace) -> Result<String> {
    let dir = tempfile::tempdir()?;
    let script = "make() { n=$1; shift; openssl req -x509 -noenc -sha384 -keyout $n.key -out $n.crt -subj /O=Example/CN=$n \"$@\"; }; \
        make root -newkey ec -pkeyopt ec_paramgen_curve:P-384 && \
        make ours -newkey rsa:2048 -CA root.crt -CAkey root.key && openssl rsa -traditional -in ours.key -out ours.key && \
        make front -newkey rsa:2048 -CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:db.example";
    output(Command::new("sh").args(["-c", script]).current_dir(dir.path()))?;
    let read = |file: String| std::fs::read_to_string(dir.path().join(file));
    let root = read("root.crt".into())?;
    for name in ["ours", "front"] {
        let (certificate, key) = (read(format!("{name}.crt"))?, read(format!("{name}.key"))?);
        ns.apply(&secret(name, json!({"tls.crt": certificate, "tls.key": key, "ca.crt": root})))?;
    }
    Ok(root)
}
