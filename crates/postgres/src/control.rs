//! The control file, and the data directory's version.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use pgkeel_election::{Lsn, Position};

use crate::process::{Runner, run};

/// The start of `pg_control`, which is laid out alike from Postgres 14 to 18.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    pub system_id: u64,
    /// It was stopped as a primary, with a checkpoint.
    pub shut_down: bool,
    /// Where the last checkpoint's record begins.
    pub checkpoint: Position,
}

impl Control {
    pub fn read(data: &Path) -> Result<Self> {
        let path = data.join("global/pg_control");
        let mut bytes = [0; 52];
        fs::File::open(&path)
            .and_then(|mut file| file.read_exact(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            system_id: u64_at(&bytes, 0),
            shut_down: u32_at(&bytes, 16) == 1,
            checkpoint: Position { lsn: Lsn(u64_at(&bytes, 32)), timeline: u32_at(&bytes, 48) },
        })
    }
}

/// Where replay begins in data that was just copied or rewound.
pub fn label_start(data: &Path) -> Result<Lsn> {
    let label =
        fs::read_to_string(data.join("backup_label")).context("cannot read backup_label")?;
    let start = label.strip_prefix("START WAL LOCATION: ").and_then(|it| it.split(' ').next());
    start.and_then(|it| it.parse().ok()).context("backup_label does not say where the WAL starts")
}

/// The major version that wrote a data directory, if it is one.
pub fn major_version(data: &Path) -> Option<String> {
    Some(fs::read_to_string(data.join("PG_VERSION")).ok()?.trim().to_owned())
}

/// The settings that a standby must have at least as high as the primary whose WAL it replays.
pub async fn standby_minimums(runner: &Runner, data: &Path) -> Result<BTreeMap<&'static str, u64>> {
    const LABELS: [(&str, &str); 5] = [
        ("max_connections setting", "max_connections"),
        ("max_worker_processes setting", "max_worker_processes"),
        ("max_wal_senders setting", "max_wal_senders"),
        ("max_prepared_xacts setting", "max_prepared_transactions"),
        ("max_locks_per_xact setting", "max_locks_per_transaction"),
    ];
    let printed = run(runner.command("pg_controldata").arg("-D").arg(data), "").await?;
    let fields: BTreeMap<_, _> = printed.lines().filter_map(|line| line.split_once(':')).collect();
    let value = |label| fields.get(label)?.trim().parse().ok();
    Ok(LABELS.into_iter().filter_map(|(label, name)| Some((name, value(label)?))).collect())
}

pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(std::array::from_fn(|i| bytes[at + i]))
}
