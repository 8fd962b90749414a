//! The wall clock, in the unit of event timestamps.

/// Milliseconds since the Unix epoch.
pub fn current_time_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}
