//! Replaying an archive onto a restored copy, in a server that no client can reach.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;
use tokio::time::{sleep, timeout};

use crate::config::{CONFIG_FILE, Parameters, lines, make_private_dir, replace};
use crate::control::{Control, standby_minimums};
use crate::postmaster::{self, Postmaster, StartAs};
use crate::process::{Runner, run};
use crate::session::{QUIET, Sample, Session};

pub(crate) const PORT: u16 = 5432;
const STOP_LIMIT: Duration = Duration::from_secs(3600);
/// WAL that is yet to be read may prepare more transactions than the backup knew of.
const FEWEST_PREPARED: u64 = 1000;

/// The archive ended, and Postgres had seen no commit later than the target.
#[derive(Debug, thiserror::Error)]
#[error("the archive ends before the target")]
pub struct EndedEarly;

/// A copy that has been promoted, and runs.
pub struct Recovered {
    postmaster: Postmaster,
    pub session: Session,
}

/// Writes the files for a server that only this process can reach. `own` outranks all else.
pub(crate) async fn configure(
    runner: &Runner,
    data: &Path,
    run_dir: &Path,
    users: &Parameters,
    own: Parameters,
) -> Result<()> {
    let mut all: Parameters =
        users.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
    // It would end the loading of a dump.
    all.remove("transaction_timeout");
    for (name, minimum) in standby_minimums(runner, data).await? {
        let floor = if name == "max_prepared_transactions" { FEWEST_PREPARED } else { 0 };
        all.insert(name.to_owned(), minimum.max(floor).to_string());
    }
    let path = |name: &str| run_dir.join(name).display().to_string();
    let fixed = [
        // With no readers, Postgres does not need its limits to match those in the WAL.
        ("hot_standby", "off"),
        ("recovery_target_action", "promote"),
        ("listen_addresses", ""),
        ("huge_pages", "off"),
        ("lc_messages", "C"),
        ("logging_collector", "off"),
        ("log_destination", "stderr"),
        ("restart_after_crash", "off"),
        // The source's subscriptions must not begin to take changes.
        ("max_logical_replication_workers", "0"),
        ("unix_socket_directories", &path("")),
        ("hba_file", &path("pg_hba.conf")),
        ("ident_file", &path("pg_ident.conf")),
    ];
    // The log's end goes into a status, and a dump's statements hold passwords.
    let quiet = QUIET.split_whitespace().filter_map(|it| it.split_once('='));
    let fixed =
        fixed.into_iter().chain(quiet).map(|(name, value)| (name.to_owned(), value.to_owned()));
    all.extend(fixed.chain(own));
    make_private_dir(run_dir)?;
    replace(run_dir, "pg_hba.conf", "local all all trust\n")?;
    replace(run_dir, "pg_ident.conf", "")?;
    replace(run_dir, CONFIG_FILE, &lines(&all))
}

/// Replays until Postgres promotes. `recovery` holds the target and the command that fetches WAL.
pub async fn recover(
    runner: &Runner,
    data: &Path,
    run_dir: &Path,
    users: &Parameters,
    recovery: Parameters,
) -> Result<Recovered> {
    configure(runner, data, run_dir, users, recovery).await?;
    postmaster::prepare(data, StartAs::Primary)?;
    let signal = data.join("recovery.signal");
    fs::write(&signal, "")?;

    let postmaster = Postmaster::start(runner, data, run_dir, PORT, StartAs::Primary)?;
    // The Job's deadline bounds this.
    let promoted = async {
        loop {
            sleep(Duration::from_millis(50)).await;
            if !signal.exists()
                && let Ok(session) = Session::open(run_dir, PORT).await
                && matches!(session.sample().await, Ok(Sample::Primary { .. }))
            {
                return session;
            }
        }
    };
    tokio::select! {
        session = promoted => Ok(Recovered { postmaster, session }),
        why = postmaster.ended() => Err(match why.contains("ended before configured recovery target") {
            true => EndedEarly.into(),
            false => anyhow!("Postgres cannot replay the WAL: {why}"),
        }),
    }
}

pub(crate) async fn stop(postmaster: &Postmaster, data: &Path) -> Result<()> {
    postmaster.signal(Signal::SIGINT);
    let why = timeout(STOP_LIMIT, postmaster.ended()).await.context("Postgres does not stop")?;
    anyhow::ensure!(Control::read(data)?.shut_down, "Postgres did not stop cleanly: {why}");
    Ok(())
}

impl Recovered {
    pub async fn stop(self, data: &Path) -> Result<()> {
        stop(&self.postmaster, data).await
    }

    /// Opens each database and reads its list of tables. Returns how many there are of each.
    pub async fn read_catalogs(&self, run_dir: &Path) -> Result<(usize, i64)> {
        let sql = "SELECT datname::text FROM pg_database WHERE datallowconn AND datconnlimit <> -2";
        let (databases, mut tables) = (self.session.rows(sql).await?, 0);
        for row in &databases {
            let name: &str = row.try_get(0)?;
            let count = async {
                let session = Session::open_database(run_dir, PORT, name).await?;
                anyhow::Ok(
                    session
                        .row("SELECT count(*) FROM pg_stat_user_tables")
                        .await?
                        .try_get::<_, i64>(0)?,
                )
            };
            tables += count.await.with_context(|| format!("cannot read the database {name:?}"))?;
        }
        Ok((databases.len(), tables))
    }
}

/// Reads every page of a stopped server's data, and checks its checksum. False if it has none, as
/// imported data may.
pub async fn check_pages(runner: &Runner, data: &Path) -> Result<bool> {
    match run(runner.command("pg_checksums").args(["--check", "-D"]).arg(data), "").await {
        Err(cause) if cause.to_string().contains("not enabled") => Ok(false),
        checked => checked.map(|_| true),
    }
}
