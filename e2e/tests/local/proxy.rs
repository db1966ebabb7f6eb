//! The proxy, as a client sees it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use pgkeel_e2e::{
    Database, Dev, Raw, complaint, eventually, explain, mentions, output, require, signal,
};
use tokio_postgres::NoTls;

#[test]
fn only_the_right_password_gets_in_and_garbage_harms_nobody() -> Result<()> {
    let dev = Dev::up("--instances 1")?;
    let (status, database) = (dev.status()?, dev.database()?);
    let changed = |change: fn(&mut tokio_postgres::Config)| {
        let mut other = database.clone();
        change(&mut other.config);
        complaint(other.query("SELECT"))
    };
    assert_eq!(
        changed(|it| _ = it.password("wrong")),
        r#"28P01: password authentication failed for user "app""#
    );
    assert_eq!(
        changed(|it| _ = it.user("postgres")),
        r#"28P01: password authentication failed for user "postgres""#
    );
    mentions(&changed(|it| _ = it.dbname("nowhere")), &["3D000"])?;

    for garbage in [&b"GET / HTTP/1.1\r\n"[..4], b"\0\0\0\x09\0\x03\0\0x", b"\0\0\0\x08\0\x02\0\0"]
    {
        let mut client = TcpStream::connect(("127.0.0.1", database.config.get_ports()[0]))?;
        client.write_all(garbage)?;
        let mut answer = Vec::new();
        client.read_to_end(&mut answer)?;
        mentions(&String::from_utf8_lossy(&answer), &["FATAL"])?;
    }

    // libpq, with far more data than the proxy's buffers hold.
    let copy = "COPY (SELECT repeat('x', 999) FROM generate_series(1, 5000)) TO STDOUT";
    assert_eq!(
        output(Command::new(dev.pg_bin.join("psql")).args([status.text("url"), "-Xc", copy]))?
            .len(),
        5_000_000
    );

    let mut plain = dev.database_at(&status.primary()?.url)?;
    assert_eq!(plain.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")?, "t");
    plain.config.ssl_mode(tokio_postgres::config::SslMode::Disable);
    mentions(&complaint(plain.query("SELECT")), &["28000"])
}

#[test]
fn new_clients_are_held_through_an_election_and_old_ones_closed() -> Result<()> {
    let dev = Dev::up("")?;
    let (primary, database) = (dev.status()?.primary()?, dev.database()?);
    Database::block_on(async {
        let old = database.connect().await?;
        // The frozen server can neither answer nor close, so whatever happens is the proxy's doing.
        signal(&primary.all_processes(), SIGSTOP);
        let (interrupted, held) = tokio::join!(old.batch_execute("SELECT"), database.connect());
        signal(&primary.all_processes(), SIGCONT);
        mentions(&complaint(interrupted.map_err(explain)), &["57P01"])?;
        let landed: String = held?.query_one("SHOW cluster_name", &[]).await?.get(0);
        assert_ne!(landed, primary.name);
        Ok(())
    })
}

/// Loses the primary's host, and returns what each session then says to its second statement.
fn after_a_crash(dev: &Dev, sessions: &[(&str, &str)]) -> Result<Vec<String>> {
    let (before, database) = (dev.status()?, dev.database()?);
    database.query(
        "CREATE TABLE t (n int); \
         CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n = 7; RETURN NEW; END'; \
         CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp(); \
         CREATE FUNCTION locks() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock(1)'",
    )?;
    let mut open = Vec::new();
    for (first, _) in sessions {
        let mut session = Raw::log_in(&database)?;
        let pid = session.query("SELECT pg_backend_pid()")?;
        session.query(first)?;
        // The proxy asks soon after a change, and a crash before that would close the session.
        let asked = format!(
            "SELECT FROM pg_stat_activity WHERE pid = {pid} AND state = 'idle' AND query ~ 'pg_catalog'"
        );
        if first.starts_with("SET") {
            eventually("the proxy to ask", || require(!database.query(&asked)?.is_empty()))?;
        }
        open.push(session);
    }
    let primary = before.primary()?.all_processes();
    signal(&primary, SIGSTOP);
    let failed_over = dev.await_failover(&before);
    signal(&primary, SIGKILL);
    failed_over?;
    let ask = |(mut session, (_, second)): (Raw, &(&str, &str))| {
        session.query(second).unwrap_or_else(|it| it.to_string())
    };
    Ok(open.into_iter().zip(sessions).map(ask).collect())
}

#[test]
fn a_failover_carries_the_idle_sessions_that_are_known_to_be_clean() -> Result<()> {
    let sessions = [
        ("INSERT INTO t VALUES (1)", "TABLE t"),
        ("SET app.x = 'kept'", "SHOW app.x"),
        ("BEGIN; INSERT INTO t VALUES (2)", "COMMIT"),
        ("SELECT locks()", "SELECT"),
        ("SET app.x = 1; LISTEN a", "SELECT"),
        ("SET synchronous_commit = off", "SELECT"),
    ];
    let said = after_a_crash(&Dev::up("--detect-after 1s")?, &sessions)?;
    assert_eq!(said[..2], ["7", "kept"]);
    for (said, cause) in said[2..].iter().zip(["outcome", "state was lost", "LISTEN", "may lack"]) {
        mentions(said, &["57P01", cause])?;
    }
    Ok(())
}

#[test]
fn a_failover_that_may_lose_commits_carries_no_session() -> Result<()> {
    let said =
        after_a_crash(&Dev::up("--detect-after 1s --durability Async")?, &[("SELECT", "SELECT")])?;
    mentions(&said[0], &["57P01", "may lack"])
}

#[test]
fn a_killed_proxy_is_restarted() -> Result<()> {
    let dev = Dev::up("--instances 1")?;
    let proxy = dev.status()?.0["proxyPid"].take();
    signal(&[serde_json::from_value(proxy.clone())?], SIGKILL);
    eventually("another proxy", || require(dev.status()?.if_ready()?.0["proxyPid"] != proxy))?;
    eventually("a query", || dev.database()?.query("SELECT")).map(drop)
}

#[test]
fn a_cancelled_commit_is_never_reported_as_a_success() -> Result<()> {
    let dev = Dev::up("")?;
    let (status, database) = (dev.status()?, dev.database()?);
    database.query("CREATE TABLE t (n int)")?;
    let receivers: Vec<_> = status
        .with_role("standby")
        .iter()
        .flat_map(|it| it.processes_titled("walreceiver"))
        .collect();

    // Runs `sql`, cancels it once it waits for `event`, and returns the client's error.
    let cancelled = |sql: &str, event: &str, by_sql: bool| {
        Database::block_on(async {
            let (client, other) = (database.connect().await?, database.connect().await?);
            let cancel = async {
                let waiting = format!(
                    "FROM pg_stat_activity WHERE wait_event = '{event}' AND query = '{sql}'"
                );
                while other.query(&format!("SELECT {waiting}"), &[]).await?.is_empty() {}
                match by_sql {
                    true => anyhow::Ok(
                        other
                            .batch_execute(&format!("SELECT pg_cancel_backend(pid) {waiting}"))
                            .await?,
                    ),
                    false => {
                        let proxy = tokio::net::TcpStream::connect((
                            "127.0.0.1",
                            database.config.get_ports()[0],
                        ))
                        .await?;
                        Ok(client.cancel_token().cancel_query_raw(proxy, NoTls).await?)
                    }
                }
            };
            let (outcome, ()) =
                tokio::try_join!(async { Ok(client.batch_execute(sql).await) }, cancel)?;
            Ok(complaint(outcome.map_err(explain)))
        })
    };
    signal(&receivers, SIGSTOP);
    let outcomes = (
        cancelled("SELECT pg_sleep(900)", "PgSleep", false),
        cancelled("INSERT INTO t VALUES (1)", "SyncRep", false),
        cancelled("INSERT INTO t VALUES (2)", "SyncRep", true),
    );
    signal(&receivers, SIGCONT);
    mentions(&outcomes.0?, &["57014"])?;
    mentions(&outcomes.1?, &["08007"])?;
    mentions(&outcomes.2?, &["08007"])
}
