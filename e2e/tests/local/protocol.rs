//! The corners of the protocol, before and across a switchover.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use pgkeel_e2e::{Database, Dev, Raw, complaint, eventually, mentions, require};

use crate::moves::{as_superuser, switch_over};

const SLEEP: &str = "SELECT pg_sleep(900)";

fn cancels(database: &Database, session: &mut Raw) -> Result<()> {
    session.send_query(SLEEP)?;
    let sleeps = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the statement", || require(!database.query(sleeps)?.is_empty()))?;
    Raw::cancel(database.config.get_ports()[0], session.greeted(b'K'))?;
    mentions(&complaint(session.answer()), &["57014"])
}

/// Always has several inserts on their way, so it is never idle by itself. Returns how many it made.
fn pipeline(mut session: Raw, is_done: &AtomicBool) -> Result<usize> {
    let (mut sent, mut answered) = (0, 0);
    while answered < sent || !is_done.load(Ordering::Relaxed) {
        while sent < answered + 5 && !is_done.load(Ordering::Relaxed) {
            sent += 1;
            session.send(
                b'P',
                format!("\0INSERT INTO piped VALUES ({sent}) RETURNING n\0\0\0").as_bytes(),
            )?;
            [(b'B', 8), (b'E', 5), (b'S', 0)]
                .iter()
                .try_for_each(|(tag, zeros)| session.send(*tag, &vec![0; *zeros]))?;
        }
        if answered < sent {
            answered += 1;
            assert_eq!(session.answer()?, answered.to_string());
        }
    }
    Ok(sent)
}

#[test]
fn every_kind_of_traffic_crosses_a_switchover() -> Result<()> {
    let dev = Dev::up("")?;
    let database = dev.database()?;
    as_superuser(&dev, "ALTER ROLE app REPLICATION")?;
    database.query("CREATE TABLE piped (n serial PRIMARY KEY); CREATE TABLE copied (line text)")?;
    let session = || Raw::log_in(&database);

    let (mut old, mut new) = (session()?, Raw::log_in_with(&database, 9, "_pq_.odd\0on\0")?);
    assert_eq!((old.greeted(b'v'), old.greeted(b'K').len()), (&b""[..], 8));
    assert_eq!(
        (new.greeted(b'v'), new.greeted(b'K').len()),
        (&b"\0\x03\0\x02\0\0\0\x01_pq_.odd\0"[..], 36)
    );
    assert_eq!(old.query("DO 'BEGIN RAISE NOTICE ''hello''; END'")?, "00000: hello");
    old.query("SELECT nextval('piped_n_seq')")?;
    new.send(b'P', b"\0SELECT 'unnamed'\0\0\0")?;
    new.send(b'S', b"")?;
    new.answer()?;

    let mut listener = session()?;
    assert_eq!(listener.query("LISTEN news; NOTIFY news, 'now'")?, "news/now/");
    let mut replica = Raw::log_in_with(&database, 0, "replication\0database\0")?;
    assert_eq!(replica.query("SHOW wal_segment_size")?, "16MB");
    let mut victim = session()?;
    assert!(
        victim
            .query("SELECT pg_terminate_backend(pg_backend_pid())")
            .is_err_and(|it| it.to_string().contains("administrator"))
    );

    // One row is far longer than any buffer, on its way in and on its way out.
    let (mut copier, line) = (session()?, "x".repeat(20 << 20) + "\n");
    copier.send_query("COPY copied FROM STDIN")?;
    copier.send(b'd', line.as_bytes())?;
    let (piped, is_done) = (session()?, AtomicBool::new(false));
    let made = std::thread::scope(|scope| {
        let (made, moved) =
            (scope.spawn(|| pipeline(piped, &is_done)), scope.spawn(|| switch_over(&dev)));
        // The listener is closed once the drain has begun, and the `COPY` ends only after that.
        let drained = mentions(&complaint(listener.answer()), &["57P01", "LISTEN"])
            .and_then(|()| copier.send(b'd', b"last\n"))
            .and_then(|()| copier.send(b'c', b""))
            .and_then(|()| copier.answer());
        let moved = moved.join().map_err(|_| anyhow!("the switchover panicked"));
        is_done.store(true, Ordering::Relaxed);
        drained.and(moved?).and(made.join().map_err(|_| anyhow!("the pipeline panicked"))?)
    })?;
    assert_eq!(database.value("SELECT count(*) FROM piped")?, made.to_string());
    assert!(copier.query("COPY copied TO STDOUT")? == format!("{line} last\n"));

    [(b'B', 8), (b'E', 5), (b'S', 0)]
        .iter()
        .try_for_each(|(tag, zeros)| new.send(*tag, &vec![0; *zeros]))?;
    assert_eq!(new.answer()?, "unnamed");
    cancels(&database, &mut old)?;
    cancels(&database, &mut new)?;
    mentions(&complaint(old.query("SELECT lastval()")), &["57P01", "lastval"])?;
    mentions(&complaint(replica.query("SHOW wal_segment_size")), &["57P01"])?;

    new.stream.write_all(b"Q\0\0\0\x01")?;
    mentions(&complaint(new.answer()), &["08P01"])
}

#[test]
fn a_client_that_never_logs_in_or_never_reads_holds_up_nobody() -> Result<()> {
    let dev = Dev::up("")?;
    let database = dev.database()?;
    let port = database.config.get_ports()[0];
    let (mut mute, mut slow, mut oversized) =
        (Raw::dial(port)?, Raw::dial(port)?, Raw::dial(port)?);
    slow.send_packet(b"\0\x03\0\0user\0app\0\0")?;
    oversized.send_packet(&[b'x'; 10_001])?;
    mentions(&complaint(oversized.answer()), &["08P01", "10000 bytes"])?;

    let (mut deaf, mut other) = (Raw::log_in(&database)?, Raw::log_in(&database)?);
    deaf.send_query("SELECT repeat('x', 1000) FROM generate_series(1, 1000000)")?;
    let is_blocked = "SELECT FROM pg_stat_activity WHERE wait_event = 'ClientWrite'";
    eventually("back-pressure", || require(!database.query(is_blocked)?.is_empty()))?;
    other.query("SET app.x = 'kept'")?;
    switch_over(&dev)?;
    assert_eq!(other.query("SHOW app.x")?, "kept");
    mentions(&complaint(deaf.answer()), &["57P01", "drainTimeout"])?;
    mentions(&complaint(slow.answer()), &["08P01", "too long"])?;
    mentions(&complaint(mute.answer()), &["failed to fill"])
}

#[test]
fn prepared_statements_that_would_not_be_the_same_close_their_sessions() -> Result<()> {
    let dev = Dev::up("--durability Async")?;
    let database = dev.database()?;
    let after = |sql: &str| Raw::log_in(&database).and_then(|mut it| it.query(sql).map(|_| it));
    let mut zoned =
        after("PREPARE p AS SELECT '2020-01-01'::timestamptz; SET TIME ZONE 'Asia/Tokyo'")?;
    let mut stale =
        after("CREATE TABLE t (a int); PREPARE old AS TABLE t; PREPARE good AS SELECT 7")?;
    stale.query("ALTER TABLE t ADD b int")?;
    let mut fetcher = after("BEGIN; DECLARE c CURSOR FOR SELECT 1")?;
    fetcher.send(b'P', b"next\0FETCH c\0\0\0")?;
    fetcher.query("COMMIT")?;

    let before = dev.status()?;
    switch_over(&dev)?;
    mentions(&complaint(zoned.query("EXECUTE p")), &["57P01", "time zone"])?;
    mentions(&complaint(fetcher.query("SELECT")), &["57P01", "FETCH"])?;
    assert_eq!(stale.query("EXECUTE good")?, "7");
    mentions(&complaint(stale.query("EXECUTE old")), &["57P01", "\"old\""])?;
    require(!dev.log(before.text("primary")).contains("Segmentation fault"))
}
