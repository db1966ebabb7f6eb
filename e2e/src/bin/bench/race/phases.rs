//! Where a pause of ours went, by the agents' logs.

use anyhow::{Context, Result};
use jiff::Timestamp;
use pgkeel_e2e::{Audit, Dev};

/// Each with what the line that ends it says. One with no such line takes no time, and the last
/// lasts until a write is acknowledged.
pub const ALL: [(&str, Option<&str>); 6] = [
    ("sessions are parked", Some("INFO drain ")),
    ("the primary stops, or is missed", Some("INFO record epoch=")),
    ("fence, report and claim", Some("INFO record claimant=")),
    ("Postgres promotes", Some("INFO promote to timeline")),
    ("a standby follows, and the gate opens", Some("INFO admit clients")),
    ("the first client logs in and commits", None),
];

/// In milliseconds.
pub type Lengths = [f64; ALL.len()];

pub fn of(dev: &Dev, audit: &Audit) -> Result<Lengths> {
    let began = Timestamp::now() - audit.paused_at.context("there was no pause")?.elapsed();
    let logs = ["dev-0", "dev-1", "dev-2"].map(|name| dev.log(name)).concat();
    Ok(split(&logs, began, began + audit.longest_pause))
}

fn split(logs: &str, mut from: Timestamp, until: Timestamp) -> Lengths {
    ALL.map(|(_, words)| {
        let first = |words| {
            let lines = logs.lines().filter(|line| line.contains(words));
            let times = lines.filter_map(|line| line.split(' ').next()?.parse().ok());
            times.filter(|time| (from..until).contains(time)).min().unwrap_or(from)
        };
        let end = words.map_or(until, first);
        end.duration_since(std::mem::replace(&mut from, end)).as_secs_f64() * 1e3
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phase_ends_at_its_first_line_after_the_one_before() {
        let logs = "2026-01-01T00:00:00Z  INFO drain took=1ms\n\
            2026-01-01T00:00:02Z  INFO record claimant=dev-0 epoch=1 serving=false\n\
            2026-01-01T00:00:04Z  INFO record epoch=2 serving=false\n\
            2026-01-01T00:00:05Z  INFO record claimant=dev-1 epoch=2 serving=false\n\
            2026-01-01T00:00:03Z  INFO record epoch=2 serving=false\n\
            2026-01-01T00:00:06Z  INFO promote to timeline 2 took=1s\n\
            2026-01-01T00:00:09Z  INFO admit clients took=1ms\n";
        let at = |time| format!("2026-01-01T00:00:{time}Z").parse().unwrap();
        assert_eq!(split(logs, at("01"), at("10")), [0.0, 2e3, 2e3, 1e3, 3e3, 1e3]);
    }
}
