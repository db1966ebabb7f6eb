//! Volumes that fill up: small file systems in memory, which can really be grown.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use pgkeel_e2e::{Dev, Ledger, complaint, eventually, mentions, output, require, skip};

const INSTANCES: [&str; 3] = ["dev-0", "dev-1", "dev-2"];

struct Mount(PathBuf);

impl Mount {
    fn new(at: &Path) -> Result<Self> {
        std::fs::create_dir_all(at)?;
        let moved = "cp -a \"$1\" \"$1.old\" && mount -t tmpfs -o size=480m tmpfs \"$1\" && cp -aT \"$1.old\" \"$1\"";
        let mount = Self(at.to_owned());
        output(Command::new("sh").args(["-c", moved, "sh"]).arg(at)).map(|_| mount)
    }

    fn grow(&self, size: &str) -> Result<()> {
        output(Command::new("mount").arg(format!("-oremount,size={size}")).arg(&self.0)).map(drop)
    }

    /// Takes all but so many bytes at once, as no writer could.
    fn leave(&self, bytes: u64) -> Result<()> {
        let found = nix::sys::statvfs::statvfs(&self.0)?;
        let excess = (found.blocks_available() * found.fragment_size()).saturating_sub(bytes);
        let mut filler = File::options().create(true).append(true).open(self.0.join("filler"))?;
        std::io::copy(&mut std::io::repeat(0).take(excess), &mut filler).ok();
        Ok(())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        output(Command::new("umount").arg("--lazy").arg(&self.0)).ok();
    }
}

#[test]
fn a_full_disk_warns_turns_read_only_moves_nothing_and_heals_when_it_grows() -> Result<()> {
    if !nix::unistd::Uid::effective().is_root() {
        return skip("mounting a small volume takes root");
    }
    const FLAGS: &str = "-c max_wal_size=64MB -c min_wal_size=32MB";
    let mut dev = Dev::up(FLAGS)?;
    dev.stop(Signal::SIGINT)?;
    let mounts: Vec<_> =
        INSTANCES.iter().map(|it| Mount::new(&dev.volume(it))).collect::<Result<_>>()?;
    let before = dev.start(FLAGS)?;
    let (database, primary) = (dev.database()?, before.text("primary"));
    let ledger = Ledger::start(&database)?;
    let disk = || Ok::<_, anyhow::Error>(dev.record()?["reports"][primary]["notes"]["disk"].take());
    let await_reason =
        |reason| eventually(reason, || mentions(dev.status()?.text("reason"), &[reason]));

    database.query(
        "CREATE TABLE bulk (filler text); ALTER TABLE bulk ALTER filler SET STORAGE PLAIN",
    )?;
    let add = |rows: u32| {
        database.query(&format!(
            "INSERT INTO bulk SELECT repeat('x', 2000) FROM generate_series(1, {rows})"
        ))
    };
    assert!(disk()?.is_null());
    mounts.iter().try_for_each(|it| it.leave(70 << 20))?;
    eventually("a warning", || require(disk()? == "Low"))?;
    dev.await_ready()?;
    eventually("writes to be refused", || mentions(&complaint(add(2000)), &["read-only"]))?;
    await_reason("DiskFull")?;
    let rows = database.value("SELECT count(*) FROM bulk")?;

    // A writer that outruns the guard stops Postgres itself.
    let (postgres, own) = (
        dev.status()?.primary()?.postgres,
        &mounts[INSTANCES.iter().position(|it| *it == primary).unwrap_or(0)],
    );
    own.leave(0)?;
    database.query("SET default_transaction_read_only = off; COMMIT; DO 'BEGIN LOOP PERFORM pg_logical_emit_message(false, ''a'', repeat(''x'', 1000000)); END LOOP; END'").ok();
    eventually("Postgres to come back", || {
        require(dev.status()?.primary()?.postgres != postgres)?;
        require(database.value("SELECT count(*) FROM bulk")? == rows)
    })?;
    mentions(&dev.log(primary), &["No space left on device"])?;
    ensure!(dev.status()?.epoch() == before.epoch(), "the primary moved: {}", dev.log(primary));

    mounts.iter().try_for_each(|it| it.grow("1500m"))?;
    assert_eq!(dev.await_ready()?.epoch(), before.epoch());
    ledger.verify(&database)?;
    assert_eq!(database.value("SELECT count(*) FROM bulk")?, rows);
    dev.stop(Signal::SIGINT)?;
    for name in INSTANCES {
        output(
            Command::new(dev.pg_bin.join("pg_checksums"))
                .arg("-D")
                .arg(dev.volume(name).join("pgdata")),
        )?;
    }
    Ok(())
}
