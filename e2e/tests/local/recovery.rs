//! Getting back: rewinds, new clones, and a record that is lost.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP};
use pgkeel_e2e::{Dev, Status, eventually, mentions, output, require, signal};

use crate::moves::as_superuser;
use crate::survives;

/// Has the primary write WAL that no standby gets, and then kills it.
pub fn diverge_and_kill(dev: &Dev, before: &Status) -> Result<()> {
    let primary = before.primary()?;
    signal(&primary.processes_titled("walsender"), SIGSTOP);
    let unreplicated =
        "SET synchronous_commit = local; CREATE TABLE diverged AS SELECT generate_series(1, 10000)";
    dev.database_at(&primary.url)?.query(unreplicated)?;
    signal(&primary.postgres_processes(), SIGKILL);
    dev.await_failover(before)?;
    ensure!(dev.database()?.value("SELECT to_regclass('diverged') IS NULL")? == "t");
    Ok(())
}

#[test]
fn a_standby_that_falls_past_its_slots_limit_is_cloned_again() -> Result<()> {
    let dev = Dev::up(
        "-c max_slot_wal_keep_size=16MB -c max_wal_size=32MB -c min_wal_size=32MB -c wal_sender_timeout=2s",
    )?;
    survives(&dev, |before, _| {
        let (database, standby) = (dev.database()?, before.with_role("standby").remove(0));
        signal(&standby.all_processes(), SIGSTOP);
        database.query("CREATE TABLE filler (text text)")?;
        let slot = "SELECT coalesce(restart_lsn, 'FFFFFFFF/0') FROM pg_replication_slots WHERE slot_name ~ '^pgkeel_1_'";
        let held = database.value(slot)?;
        let dropped = eventually("the slot to let go", || {
            database.query(
                "INSERT INTO filler SELECT repeat('x', 1000) FROM generate_series(1, 20000)",
            )?;
            require(
                database.value(&format!("SELECT ({slot}) - '{held}' > 80e6"))? == "t"
                    && database
                        .value(&format!("SELECT pg_current_wal_lsn() - '{held}' > 150e6"))?
                        == "t",
            )
        });
        signal(&standby.all_processes(), SIGKILL);
        dropped?;
        eventually("a second clone", || {
            require(dev.log("dev-1").matches("INFO clone dev-0").count() == 2)
        })
    })?;
    assert!(!dev.volume("dev-1").join("set-aside").exists(), "the primary held all of that data");
    Ok(())
}

#[test]
fn a_rewind_that_fails_is_followed_by_a_clone() -> Result<()> {
    let dev = Dev::up("")?;
    survives(&dev, |before, _| {
        // Crash recovery, which comes before the rewind, cannot start without this.
        let agent = before.primary()?.agent;
        signal(&[agent], SIGSTOP);
        let diverged = diverge_and_kill(&dev, before);
        fs::remove_dir_all(dev.volume("dev-0").join("pgdata/pg_xact"))?;
        signal(&[agent], SIGCONT);
        diverged
    })?;
    mentions(&dev.log("dev-0"), &["failed to rewind", "INFO clone"])
}

#[test]
fn a_former_primary_that_returns_after_the_forks_wal_is_gone_is_cloned() -> Result<()> {
    let dev = Dev::up("-c max_slot_wal_keep_size=16MB -c max_wal_size=32MB -c min_wal_size=32MB")?;
    survives(&dev, |before, _| {
        let agent = before.primary()?.agent;
        signal(&[agent], SIGSTOP);
        let outrun = diverge_and_kill(&dev, before).and_then(|()| {
            let at_fork = as_superuser(&dev, "SELECT pg_walfile_name(pg_current_wal_lsn())")?;
            let outrun = "DO 'BEGIN PERFORM pg_switch_wal(); END'; CHECKPOINT;".repeat(5)
                + "SELECT min(name) FROM pg_ls_waldir() WHERE length(name) = 24";
            eventually("the fork's WAL to go", || require(as_superuser(&dev, &outrun)? > at_fork))
        });
        signal(&[agent], SIGCONT);
        outrun
    })?;
    mentions(&dev.log("dev-0"), &["no longer has all the WAL", "INFO clone"])
}

#[test]
fn a_damaged_page_on_the_primary_is_reported_and_stops_no_clone() -> Result<()> {
    let mut dev = Dev::up("")?;
    let database = dev.database()?;
    database.query("CREATE TABLE damaged WITH (autovacuum_enabled = off) AS SELECT 42")?;
    let file = database.value("SELECT pg_relation_filepath('damaged')")?;
    dev.stop(SIGINT)?;
    let table = dev.volume("dev-0").join("pgdata").join(&file);
    fs::OpenOptions::new().write(true).open(table)?.write_all_at(b"rot", 4096)?;
    for standby in ["dev-1", "dev-2"] {
        fs::remove_dir_all(dev.volume(standby).join("pgdata"))?;
    }
    dev.start("")?;
    mentions(&dev.log("dev-1"), &["wrong checksums"])?;
    mentions(&dev.log("dev-0"), &["checksum verification failed", &file])
}

#[test]
fn a_deleted_or_rolled_back_record_is_rebuilt_with_no_new_database() -> Result<()> {
    let dev = Dev::up("")?;
    let (old_text, old) = (fs::read(dev.record_file())?, dev.record()?);
    output(&mut dev.command("switchover")?)?;
    let current = dev.await_ready()?;

    let rebuilt =
        || eventually("the record", || require(dev.record()?["epoch"] == current.epoch()));
    survives(&dev, |_, _| {
        fs::remove_file(dev.record_file()).map_err(Into::into).and_then(|()| rebuilt())
    })?;
    let after = survives(&dev, |_, _| {
        let draft = dev.dir.join("shared/record/restored");
        fs::write(&draft, &old_text)?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644))?;
        fs::rename(draft, dev.record_file())?;
        rebuilt()
    })?;
    assert_eq!(after.text("primary"), current.text("primary"));
    assert_eq!(dev.record()?["systemId"], old["systemId"]);
    Ok(())
}

#[test]
fn a_lost_record_and_a_wiped_founder_cause_no_initdb() -> Result<()> {
    let mut dev = Dev::up("")?;
    dev.database()?.query("CREATE TABLE precious AS SELECT 42")?;
    dev.stop(SIGINT)?;
    fs::remove_file(dev.record_file())?;
    fs::remove_dir_all(dev.volume("dev-0"))?;
    dev.start("")?;
    assert_eq!(dev.database()?.value("TABLE precious")?, "42");
    Ok(())
}

#[test]
fn a_founder_that_dies_in_initdb_starts_over_once_the_others_agree() -> Result<()> {
    let (mut dev, programs) = (Dev::new()?, tempfile::tempdir()?);
    let (real, initdb) = (dev.pg_bin.clone(), programs.path().join("initdb"));
    for entry in fs::read_dir(&real)? {
        let name = entry?.file_name();
        std::os::unix::fs::symlink(real.join(&name), programs.path().join(name))?;
    }
    fs::rename(&initdb, initdb.with_extension("real"))?;
    let kills_its_agent_once = r#"#!/bin/sh
        mkdir "$0.tried" 2>/dev/null || exec "$0.real" "$@"
        kill -KILL $PPID"#;
    fs::write(&initdb, kills_its_agent_once)?;
    for path in [programs.path(), &initdb] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777))?;
    }
    dev.pg_bin = programs.path().to_owned();
    let status = dev.start("")?;
    // The first founding, the epoch in which all agreed, and the second founding.
    assert_eq!((status.epoch(), &dev.record()?["witnessed"]), (3, &true.into()));
    Ok(())
}

#[test]
fn a_loosened_mode_and_orphaned_backends_do_not_stop_a_start() -> Result<()> {
    let dev = Dev::up("--instances 1")?;
    survives(&dev, |before, _| {
        let primary = before.primary()?;
        let orphans = primary.processes_titled("checkpointer");
        signal(&orphans, SIGSTOP);
        signal(&[primary.agent, primary.postgres], SIGKILL);
        fs::set_permissions(
            dev.volume("dev-0").join("pgdata"),
            fs::Permissions::from_mode(0o2777),
        )?;
        eventually("the orphan to end", || {
            require(fs::read_link(format!("/proc/{}/cwd", orphans[0])).is_err())
        })
    })
    .map(drop)
}

#[test]
fn fields_from_a_later_release_survive_this_ones_writes() -> Result<()> {
    let mut dev = Dev::up("")?;
    dev.stop(SIGINT)?;
    let mut record = dev.record()?;
    (record["fromTheFuture"], record["quorum"]["fromTheFuture"]) = (1.into(), 2.into());
    fs::write(dev.record_file(), record.to_string())?;
    dev.start("")?;
    output(&mut dev.command("switchover")?)?;
    let record = dev.record()?;
    assert_eq!(
        (&record["fromTheFuture"], &record["quorum"]["fromTheFuture"]),
        (&1.into(), &2.into())
    );
    for file in ["record.json", "data.json"] {
        mentions(
            &fs::read_to_string(dev.volume("dev-0").join("pgkeel").join(file))?,
            &[r#"{"format":1,"#],
        )?;
    }
    Ok(())
}
