//! Times, schedules and sizes as people write them in a manifest.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;

/// Reads such as `500ms`, `3s` or `1h30m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

/// Reads a Kubernetes quantity of bytes, such as `10Gi` or `1.5T`.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000.0), |prefix| (prefix, 1024.0));
    let power =
        (0..).zip(["", "K", "M", "G", "T", "P"]).find(|(_, it)| prefix.eq_ignore_ascii_case(it));
    let bytes = number.parse::<f64>().ok()? * f64::powi(base, power.filter(|_| unit != "m")?.0);
    (bytes >= 0.0).then_some(bytes as u64)
}

/// Five fields, or such as `@daily`.
pub fn parse_schedule(text: &str) -> Result<Cron, String> {
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .build();
    parser.parse(text).map_err(|cause| {
        format!("{text:?} is no schedule ({cause}); give five cron fields, such as \"0 2 * * 0\"")
    })
}

/// A moment as people type it: with `T` or a space, and with `Z`, `UTC` or an offset.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let mut tidy = text.trim().replace("UTC", "Z");
    if let Some((time, zone)) =
        tidy.rsplit_once(' ').filter(|(_, zone)| zone.starts_with(['+', '-', 'Z', 'z']))
    {
        tidy = format!("{time}{zone}");
    }
    tidy.parse().map_err(|_| match tidy.parse::<jiff::civil::DateTime>() {
        Ok(_) => format!("{text:?} has no time zone, so it is ambiguous; add Z or an offset, as in \"2026-01-02 03:04:05+01:00\""),
        Err(_) => format!("{text:?} is no time; write it as in \"2026-01-02 03:04:05+01:00\""),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_read() {
        assert_eq!(parse_bytes("1Gi"), parse_bytes("1024Mi"));
        assert_eq!(parse_bytes("1.5G"), Some(1_500_000_000));
        assert_eq!((parse_bytes("10GB"), parse_bytes("10m")), (None, None));
        assert_eq!(parse_duration("1m30s"), Some(Duration::from_secs(90)));
        assert_eq!(parse_duration("1.5s"), Some(Duration::from_millis(1500)));
        assert_eq!(parse_duration("-1s"), None);
    }

    #[test]
    fn times_are_taken_as_people_type_them_but_never_without_a_zone() {
        let spellings = [
            "2026-01-02T03:04:00Z",
            "2026-01-02 03:04:00+00",
            "2026-01-02 04:04+01:00",
            "2026-01-01 22:04:00.000 -0500",
            " 2026-01-02 03:04:00 UTC",
        ];
        for text in spellings {
            assert_eq!(
                parse_time(text).map(|it| it.to_string()).as_deref(),
                Ok("2026-01-02T03:04:00Z"),
                "{text}"
            );
        }
        for text in ["2026-01-02 03:04:05", "2026-01-02"] {
            assert!(parse_time(text).unwrap_err().contains("ambiguous"));
        }
        assert!(parse_time("2026-02-30 03:04:05Z").unwrap_err().contains("is no time"));
    }
}
