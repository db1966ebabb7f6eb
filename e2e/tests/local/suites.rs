//! Drivers' own tests, run directly and through the proxy by `cargo xtask driver-suite`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pgkeel_e2e::{Dev, given};

use crate::moves::as_superuser;

const OUTCOMES: [&str; 6] = ["PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "XPASS"];

/// Left out: what checks the driver's source, and what needs servers or addresses of its own.
#[test]
#[ignore = "run by `cargo xtask driver-suite`"]
fn asyncpg() -> Result<()> {
    let own_servers = "test_adversity or test_connect.py or TestHotStandby or TestPoolReconnect";
    compare("asyncpg", &format!("not (test__ or {own_servers})"))
}

#[test]
#[ignore = "run by `cargo xtask driver-suite`"]
fn psycopg2() -> Result<()> {
    compare("psycopg2", "not test_replication.py")
}

fn compare(driver: &str, selection: &str) -> Result<()> {
    let direct = outcomes(driver, selection, false)?;
    let proxied = outcomes(driver, selection, true)?;
    let names: BTreeSet<_> = direct.keys().chain(proxied.keys()).collect();
    let differing: Vec<_> =
        names.into_iter().filter(|name| direct.get(*name) != proxied.get(*name)).collect();
    for name in &differing {
        let [direct, proxied] = [&direct, &proxied].map(|it| it.get(*name).map_or("-", |it| it));
        println!("{driver} {name}: {direct} directly, {proxied} through the proxy");
    }
    ensure!(differing.is_empty(), "{} outcomes differ", differing.len());
    Ok(())
}

/// Each run has a new cluster, since the tests leave things behind.
fn outcomes(driver: &str, selection: &str, proxied: bool) -> Result<BTreeMap<String, String>> {
    let suites = given("PGKEEL_SUITES")?;
    let mut folders = std::fs::read_dir(&suites)?.flatten();
    let source = folders.find(|it| it.file_name().to_string_lossy().starts_with(driver));
    let dev = Dev::up("--instances 1 -c max_prepared_transactions=10 -c jit=off")?;
    as_superuser(&dev, "ALTER ROLE app SUPERUSER; CREATE EXTENSION hstore")?;
    let (way, database) = match proxied {
        true => ("proxied", dev.database()?),
        false => ("direct", dev.database_at(&dev.status()?.primary()?.url)?),
    };
    let password = database.config.get_password().context("no password")?;

    let mut pytest = Command::new(suites.join("bin/pytest"));
    pytest.args(["-v", "--tb=short", "--timeout=60", "-k", selection, "tests"]);
    pytest.current_dir(source.context("its source is missing")?.path());
    pytest.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "app"), ("PGDATABASE", "app")]);
    pytest.env("PGPORT", database.config.get_ports()[0].to_string());
    pytest.env("PGPASSWORD", str::from_utf8(password)?).env("PSYCOPG2_TESTDB", "app");
    let ended = pytest.output()?;
    let (printed, log) =
        (String::from_utf8_lossy(&ended.stdout), suites.join(format!("{way}-{driver}.log")));
    std::fs::write(&log, [ended.stdout.as_slice(), &ended.stderr].concat())?;
    println!("{}: {}", log.display(), printed.lines().last().unwrap_or_default());

    let outcome = |line: &str| {
        let mut words = line.strip_prefix("tests/")?.split(' ');
        Some((words.next()?.to_owned(), words.find(|it| OUTCOMES.contains(it))?.to_owned()))
    };
    let outcomes: BTreeMap<_, _> = printed.lines().filter_map(outcome).collect();
    // Two runs that never reached the database would agree too.
    let passed = outcomes.values().filter(|it| *it == "PASSED").count();
    ensure!(passed * 4 > outcomes.len() * 3, "only {passed} of {} passed", outcomes.len());
    Ok(outcomes)
}
