//! The configuration of a spool.

use std::time::Duration;

/// A route's overflow policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Reject,
    DropOldest,
}

#[derive(Clone)]
pub struct SpoolOptions {
    pub max_size: u64,
    /// The active routes, by name.
    pub routes: Vec<(String, WhenFull)>,
    /// How long delivered events are retained.
    pub retention: Option<Duration>,
    /// Reads an event's time, in milliseconds since the epoch.
    pub event_time: fn(&[u8]) -> i64,
}
