//! Replication slots. Every instance keeps one for each of the others, so that whichever is
//! promoted still has the WAL that they need. `max_slot_wal_keep_size` bounds what they hold.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use pgkeel_election::{Lsn, Names};
use postgres_protocol::escape::escape_literal;

use crate::session::{Session, lsn};

/// The slot that `instance` streams from.
pub fn name(instance: &str) -> String {
    format!("pgkeel_{}", instance.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

const OURS: &str =
    "pg_replication_slots WHERE slot_type = 'physical' AND starts_with(slot_name, 'pgkeel_')";

impl Session {
    /// Has a working slot for each of `peers`, and none for anybody else.
    pub async fn keep_slots(&self, peers: &Names) -> Result<()> {
        let mut missing: BTreeSet<_> = peers.iter().map(|peer| name(peer)).collect();
        // A former primary's slot may carry an xmin, which nobody would ever advance.
        let sql = format!(
            "SELECT slot_name::text, active, restart_lsn IS NULL OR wal_status = 'lost' \
             OR (pg_is_in_recovery() AND xmin IS NOT NULL) FROM {OURS}"
        );
        for row in self.rows(&sql).await? {
            let (slot, active, spoilt): (String, bool, bool) =
                (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            if active || (missing.contains(&slot) && !spoilt) {
                missing.remove(&slot);
            } else {
                self.rows(&format!("SELECT pg_drop_replication_slot({})", escape_literal(&slot)))
                    .await?;
            }
        }
        for slot in missing.iter().map(|slot| escape_literal(slot)) {
            self.rows(&format!("SELECT pg_create_physical_replication_slot({slot}, true)")).await?;
        }
        Ok(())
    }

    /// On `primary`: from where each slot's owner may still need WAL.
    pub async fn slot_positions(&self, primary: &str) -> Result<BTreeMap<String, Lsn>> {
        // Once deposed, the primary itself would be rewound to its last checkpoint.
        let sql = format!(
            "SELECT slot_name::text, restart_lsn FROM {OURS} \
             UNION ALL SELECT {}, redo_lsn FROM pg_control_checkpoint()",
            escape_literal(&name(primary)),
        );
        self.rows(&sql).await?.iter().map(|row| Ok((row.try_get(0)?, lsn(row, 1)?))).collect()
    }

    /// On a standby: lets go of the WAL that the primary's slots have passed.
    pub async fn advance_slots(&self, positions: &BTreeMap<String, Lsn>) -> Result<()> {
        for (slot, position) in positions {
            let sql = format!(
                "SELECT pg_replication_slot_advance(slot_name, target) \
                 FROM least('{position}'::pg_lsn, pg_last_wal_replay_lsn()) AS target, {OURS} \
                 AND slot_name = {} AND NOT active AND restart_lsn < target",
                escape_literal(slot),
            );
            self.rows(&sql).await?;
        }
        Ok(())
    }
}
