//! Times and sizes as people write them in a manifest.

use std::time::Duration;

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
}
