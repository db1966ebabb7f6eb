//! `pg_dump` and `pg_restore` through the proxy.

use std::process::Command;

use anyhow::{Result, anyhow};
use pgkeel_e2e::{Database, Dev, complaint, eventually, explain, mentions, output, refusal};

use crate::moves::{PATIENT, switch_over};

fn program(dev: &Dev, name: &str, words: &str) -> Result<Command> {
    let mut command = Command::new(dev.pg_bin.join(name));
    command.args(["--dbname", dev.status()?.text("url")]).args(words.split_whitespace());
    command.current_dir(dev.scratch());
    Ok(command)
}

#[test]
fn a_dump_is_restored() -> Result<()> {
    let dev = Dev::up("--instances 1")?;
    let database = dev.database()?;
    database.query(
        "CREATE TABLE narrow AS SELECT n, md5(n::text) || E'\\t\\\\.\\n雪' AS text \
           FROM generate_series(1, 50000) n; \
         ALTER TABLE narrow ADD PRIMARY KEY (n); \
         CREATE TABLE wide AS SELECT string_agg(text, '') FROM narrow; \
         SELECT lo_from_bytea(4242, convert_to(string_agg, 'UTF8')) FROM wide",
    )?;
    let contents = "SELECT md5(string_agg(narrow::text, '' ORDER BY n)) FROM narrow; \
                    SELECT md5(wide::text) FROM wide; SELECT md5(lo_get(4242)); \
                    SELECT indexdef FROM pg_indexes WHERE tablename = 'narrow'";
    let before = database.query(contents)?;
    // With several jobs, its sessions share a snapshot.
    output(&mut program(&dev, "pg_dump", "--format=directory --jobs=2 --file=dump")?)?;
    database.query("DROP TABLE narrow, wide; SELECT lo_unlink(4242)")?;
    output(&mut program(&dev, "pg_restore", "--exit-on-error --jobs=2 dump")?)?;
    assert_eq!(database.query(contents)?, before);
    Ok(())
}

#[test]
fn a_dump_that_outlasts_the_drain_fails_alone() -> Result<()> {
    let dev = Dev::up(PATIENT)?;
    let database = dev.database()?;
    // The policy makes its rows trickle out for a quarter of an hour.
    database.query(
        "CREATE TABLE slow AS SELECT repeat('x', 5000) FROM generate_series(1, 9000); \
         ALTER TABLE slow ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; \
         CREATE POLICY slowly ON slow USING (pg_sleep(0.1) IS NOT NULL)",
    )?;
    let mut dump = program(&dev, "pg_dump", "--enable-row-security --file=dump")?;
    let dump = std::thread::spawn(move || refusal(&mut dump, 1));
    let copying = "SELECT 1 FROM pg_stat_progress_copy WHERE tuples_processed > 0";
    eventually("the dump to copy", || database.value(copying))?;

    let (runtime, copy) = (tokio::runtime::Runtime::new()?, "COPY slow TO STDOUT");
    let connect = |database: &Database| runtime.block_on(database.connect());
    let (bystander, twin) = (connect(&database)?, connect(&database)?);
    runtime.block_on(bystander.batch_execute("SET app.tenant = 'acme'"))?;
    // pg_dump prints no SQLSTATE, so the same work is done by a client that does.
    let rows = runtime.block_on(twin.copy_out(copy))?;
    let twin = runtime.spawn(futures::TryStreamExt::try_for_each(rows, async |_| Ok(())));
    switch_over(&dev)?;

    let told = complaint(runtime.block_on(twin)?.map_err(explain));
    let message = told.strip_prefix("57P01: ").ok_or_else(|| anyhow!("it was told {told:?}"))?;
    assert!(!message.contains("administrator command"), "that is Postgres's own message");
    mentions(&dump.join().map_err(|_| anyhow!("it panicked"))??, &[message])?;
    let tenant = runtime.block_on(bystander.query_one("SHOW app.tenant", &[]))?;
    assert_eq!(tenant.get::<_, &str>(0), "acme");
    Ok(())
}
