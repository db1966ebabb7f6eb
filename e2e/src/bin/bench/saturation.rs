//! `cargo xtask bench saturation`: a primary that is overloaded in every way at once must stay.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use pgkeel_e2e::{Database, Dev, Ledger, complaint, output};
use tokio::time::{sleep, timeout_at};

use crate::overhead::pgbench;
use crate::writers::cheapen_logins;
use crate::{print, setting};

const SPINNERS_PER_CORE: usize = 16;
/// Each writes a file of this many MiB, flushes it, and begins again.
const SCRIBBLERS: [u64; 3] = [1024, 64, 1];
/// Each keeps a write of `FLOOD_BYTES` queued at the disk.
const FLOODERS: usize = 8;
const FLOOD_BYTES: usize = 32 << 20;
const KNOCKERS: usize = 4;
/// For them to fill the slots while a login is still quick.
const HEAD_START: Duration = Duration::from_secs(5);
const KNOCK_EVERY: Duration = Duration::from_millis(20);

pub fn on_this_machine() -> Result<()> {
    let seconds = setting("PGKEEL_SECONDS", 600)?;
    let whole = HEAD_START + Duration::from_secs(seconds as u64);
    let dev = Dev::up("")?;
    let before = dev.status()?;
    let (database, direct) = (dev.database()?, dev.database_at(&before.primary()?.url)?);
    cheapen_logins(&database)?;
    output(&mut pgbench(&dev, "--initialize --quiet --scale 4")?)?;
    // A writer that gave up its connection would get no other.
    let ledger = Ledger::patient(&database, whole + Duration::from_secs(60))?;
    let mut load = pgbench(&dev, &format!("-n -c 16 -j 2 -T {}", whole.as_secs()))?;
    let mut load = load.stdout(Stdio::null()).spawn()?;
    let connected = "SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'";
    pgkeel_e2e::eventually("pgbench", || {
        pgkeel_e2e::require(direct.query(connected)?.len() >= 16)
    })?;

    let (began, waits) = (Instant::now(), pressure());
    let refusals = overload(dev.scratch(), &direct, began + whole)?;
    let (length, waits) = (began.elapsed().as_secs_f64(), waits.into_iter().zip(pressure()));
    let (has_lasted, audit) = (load.wait()?.success(), ledger.verify(&database)?);

    let epochs = dev.await_ready()?.epoch() - before.epoch();
    print(&format!("New epochs in {seconds} s of overload"), "", Some(0.0), vec![epochs as f64]);
    print("The writers' errors", "", Some(0.0), vec![audit.errors as f64]);
    print("Their longest pause", "s", None, vec![audit.longest_pause.as_secs_f64()]);
    print("Logins refused for want of a slot", "/s", None, vec![refusals as f64 / length]);
    for (name, (from, to)) in ["a core", "the disk"].into_iter().zip(waits) {
        let Some(waited) = from.zip(to).map(|(from, to)| to - from) else { continue };
        print(&format!("Some task waited for {name}"), "%", None, vec![waited / length * 100.0]);
    }
    let logs = || ["dev-0", "dev-1", "dev-2"].map(|name| dev.log(name)).concat();
    let is_the_agents = |line: &&str| line.starts_with("20") && !line.contains(" postgres: ");
    ensure!(epochs == 0, "{}", logs().lines().filter(is_the_agents).collect::<Vec<_>>().join("\n"));
    ensure!(has_lasted && refusals > 0, "pgbench failed, or the slots were never full");
    Ok(())
}

/// Returns how many logins were refused.
fn overload(dir: &Path, database: &Database, end: Instant) -> Result<usize> {
    let cores = std::thread::available_parallelism()?.get();
    std::thread::scope(|scope| {
        let knockers = [(); KNOCKERS].map(|()| scope.spawn(|| take_slots(database, end)));
        std::thread::sleep(HEAD_START);
        let spinners = (0..cores * SPINNERS_PER_CORE).map(|_| scope.spawn(|| spin(end)));
        let spinners: Vec<_> = spinners.collect();
        let scribblers = SCRIBBLERS.map(|size| scope.spawn(move || scribble(dir, size, end)));
        let flooders = [(); FLOODERS].map(|()| scope.spawn(|| flood(dir, end)));
        let panicked = |_| anyhow!("a thread panicked");
        let mut loads = spinners.into_iter().chain(scribblers).chain(flooders);
        loads.try_for_each(|it| it.join().map_err(panicked)?)?;
        knockers.into_iter().map(|it| it.join().map_err(panicked)?).sum()
    })
}

/// In a session of its own, since Linux may share the cores out by session, and each of Postgres's
/// processes has one.
fn spin(end: Instant) -> Result<()> {
    let seconds = end.duration_since(Instant::now()).as_secs().max(1).to_string();
    let words = ["timeout", &seconds, "sh", "-c", "while :; do :; done"];
    let ended = Command::new("setsid").args(words).status()?;
    ensure!(ended.code() == Some(124), "a spinner ended early, with {ended}");
    Ok(())
}

fn scribble(dir: &Path, mebibytes: u64, end: Instant) -> Result<()> {
    let block: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    while Instant::now() < end {
        // A new file each time, so that the file system's journal is kept busy too.
        let file: File = tempfile::tempfile_in(dir)?;
        let mut places = (0..mebibytes).take_while(|_| Instant::now() < end);
        places.try_for_each(|place| file.write_all_at(&block, place << 20))?;
        file.sync_all()?;
    }
    Ok(())
}

/// Past the page cache, since copying into that takes more of a core than the spinners leave.
fn flood(dir: &Path, end: Instant) -> Result<()> {
    const PAGE: usize = 4096;
    let mut noise = vec![0; FLOOD_BYTES + PAGE];
    fastrand::fill(&mut noise);
    let aligned = &noise[noise.as_ptr().align_offset(PAGE)..][..FLOOD_BYTES];
    let file = tempfile::tempfile_in(dir)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).context("the disk takes no direct writes")?;
    while Instant::now() < end {
        file.write_all_at(aligned, 0)?;
    }
    Ok(())
}

/// Keeps every session that it gets, and asks for more. Returns how often it was refused.
fn take_slots(database: &Database, end: Instant) -> Result<usize> {
    Database::block_on(async {
        let (mut held, mut refusals) = (Vec::new(), 0);
        while let Ok(opened) = timeout_at(end.into(), database.connect()).await {
            refusals += usize::from(complaint(opened.map(|it| held.push(it))).starts_with("53300"));
            sleep(KNOCK_EVERY).await;
        }
        Ok(refusals)
    })
}

/// The seconds so far in which some task waited for a core, and for a disk, if Linux counts them.
fn pressure() -> [Option<f64>; 2] {
    ["cpu", "io"].map(|what| {
        let text = fs::read_to_string(format!("/proc/pressure/{what}")).ok()?;
        Some(text.lines().next()?.rsplit_once("total=")?.1.parse::<f64>().ok()? / 1e6)
    })
}
