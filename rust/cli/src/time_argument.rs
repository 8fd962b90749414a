//! Parses the values of `--since` and `--until`.

use std::time::UNIX_EPOCH;

use chrono::DateTime;
use keypulse_event::current_time_millis;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration before now, such as 90m, or a timestamp, such as 2027-01-04T08:00:00Z")]
pub struct InvalidTime;

/// Returns milliseconds since the epoch.
pub fn parse_time(text: &str) -> Result<i64, InvalidTime> {
    let text = text.trim();
    parse_relative_time(text).or_else(|| parse_timestamp(text)).ok_or(InvalidTime)
}

fn parse_relative_time(text: &str) -> Option<i64> {
    let duration = humantime::parse_duration(text.to_lowercase().trim_end_matches("ago")).ok()?;
    current_time_millis().checked_sub(duration.as_millis().try_into().ok()?)
}

/// A timestamp without a zone is in UTC, and may omit the seconds or the whole time of day.
fn parse_timestamp(text: &str) -> Option<i64> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp_millis());
    }
    for suffix in ["", ":00", " 00:00:00"] {
        if let Ok(time) = humantime::parse_rfc3339_weak(&format!("{text}{suffix}")) {
            return time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_timestamps() {
        for text in
            ["2027-01-04", "2027-01-04 00:00", " 2027-01-04T00:00:00Z", "2027-01-04T01:00:00.000+01:00"]
        {
            assert_eq!(parse_time(text), Ok(1_799_020_800_000), "{text}");
        }
    }

    #[test]
    fn parses_relative_times() {
        for text in ["90m", "1h 30min", "90 Minutes ago"] {
            let age = current_time_millis() - parse_time(text).unwrap();
            assert!((age - 5_400_000).abs() < 60_000, "{text}");
        }
    }

    #[test]
    fn rejects_invalid_times() {
        for text in ["", "yesterday", "04/01/2027", "90", "2027-13-01"] {
            assert_eq!(parse_time(text), Err(InvalidTime), "{text}");
        }
    }
}
