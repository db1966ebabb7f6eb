//! An election: fence, report, and claim if provably safe.

use std::time::Duration;

use super::{EpochMemory, Turn, with_back_off};
use crate::{Activity, Data, Id, Position, Postgres, Record, Step};

/// How long a stopped instance leaves the processors to an election among running standbys.
const HEAD_START: Duration = Duration::from_millis(500);

pub(super) fn decide(turn: &mut Turn, memory: &mut EpochMemory) {
    let (seen, record) = (turn.seen, turn.record);
    turn.report.activity = Activity::Voting;
    turn.report.warm = matches!(seen.postgres, Postgres::Standby(_));
    if !turn.fence(None) {
        return;
    }
    if !record.served {
        return found_again(turn, memory);
    }
    let data = match (seen.data, seen.postgres) {
        (Data::Whole { id }, _) => *id,
        (Data::Joining { .. }, Postgres::Standby(standby)) if standby.consistent => {
            turn.step = Some(Step::Accept);
            return;
        }
        _ => return,
    };

    let waited = seen.now.saturating_sub(memory.began_at);
    let Some(position) = seen.wal_end else {
        let crashed = matches!(seen.postgres, Postgres::Stopped { clean: false });
        if !crashed || seen.leaving || waited >= HEAD_START {
            turn.step = Some(Step::Measure);
        }
        return;
    };
    // The report is a promise to take no more of the old epoch's WAL, even after a restart.
    if !turn.durable {
        return;
    }
    turn.report.position = Some(position);

    let safe = holds_every_commit(record, seen.me, data, position);
    if safe && !seen.leaving && waited >= courtesy(turn, position) {
        turn.next.grant(memory.fresh_id(seen), seen.me, data, position);
        turn.report.activity = Activity::Promoting;
    }
}

/// Starts over a cluster that never served. An instance that knows better would not join this
/// epoch, but open a roll call. The new incarnation makes earlier clones start again.
fn found_again(turn: &mut Turn, memory: &mut EpochMemory) {
    let (seen, record) = (turn.seen, turn.record);
    let is_first = seen.wanted.members.first().is_some_and(|first| first == seen.me);
    if is_first && record.unheard(&seen.wanted.members).is_empty() {
        let epoch = record.epoch.saturating_add(1);
        *turn.next = Record::found(memory.fresh_id(seen), epoch, seen.me, seen.wanted);
    }
}

/// The safety rule: whether WAL that ends at `position` holds every acknowledged commit.
fn holds_every_commit(record: &Record, me: &str, data: Id, position: Position) -> bool {
    if !record.voters().contains(me) {
        return false;
    }
    let mut no_better = record.who(|report| report.position.is_some_and(|it| it <= position));
    no_better.insert(me.to_owned());

    // The latest claimant held every commit when it claimed, and only it has made any since.
    let latest = &record.claim;
    let latest_data = if latest.primary == me {
        Some(data)
    } else {
        record.report(&latest.primary).and_then(|it| it.data)
    };
    let matches_latest = latest_data == Some(latest.data) && no_better.contains(&latest.primary);

    matches_latest || (record.can_elect(&no_better) && !record.behind.contains(me))
}

/// How long to leave the claim to a better-suited voter. Safety does not depend on it.
fn courtesy(turn: &Turn, position: Position) -> Duration {
    let (seen, record) = (turn.seen, turn.record);
    let patience = seen.wanted.detect_after;
    if record.successor.as_deref() == Some(seen.me) || record.voters().len() == 1 {
        return Duration::ZERO;
    }
    // It has just been deposed, perhaps because the others cannot reach it.
    if record.claim.primary == seen.me {
        return with_back_off(patience * 2, record);
    }
    let better = record.who(|report| report.warm && report.position > Some(position));
    let outranked = !better.is_disjoint(&record.voters());
    let unwanted = !seen.wanted.members.contains(seen.me);
    if record.successor.is_some() || outranked || unwanted {
        patience
    } else if turn.report.warm {
        Duration::ZERO
    } else {
        HEAD_START
    }
}
