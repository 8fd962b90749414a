//! Counts of the events that a route will never deliver.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// In the year 6429. Formatting fails after the year 9999.
const MAX_TIMESTAMP_MILLIS: i64 = 1 << 47;

/// A number of events, and the times of the earliest and the latest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropRange {
    pub events: u64,
    pub from: i64,
    pub until: i64,
}

impl DropRange {
    pub(crate) fn add_event(&mut self, time: i64) {
        self.merge(Self { events: 1, from: time, until: time });
    }

    pub fn merge(&mut self, other: Self) {
        if self.events == 0 {
            *self = other;
        } else if other.events > 0 {
            self.events += other.events;
            self.from = self.from.min(other.from);
            self.until = self.until.max(other.until);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DropStats {
    /// Discarded by `when-full=drop-oldest`.
    pub dropped: DropRange,
    /// Not stored, and of a transaction that could not be rejected.
    #[serde(rename = "unwritten")]
    pub write_failed: DropRange,
    /// Discarded by an operator.
    #[serde(default)]
    pub skipped: u64,
}

/// Formats milliseconds since the epoch as RFC 3339.
pub fn format_timestamp(millis: i64) -> impl fmt::Display {
    let since_epoch = Duration::from_millis(millis.clamp(0, MAX_TIMESTAMP_MILLIS) as u64);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch)
}
