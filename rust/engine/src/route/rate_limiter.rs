//! Applies `max-rate`, and a pause that the server has requested for the whole route.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Timers fire a little late, and this much of that delay is made up for.
const TIMER_TOLERANCE: Duration = Duration::from_millis(20);
const BURSTS_PER_SECOND: u32 = 10;

/// Live delivery, replays and adopted slots of a route share one.
pub(crate) struct RateLimiter {
    events_per_second: Option<u32>,
    next_send_at: Mutex<Option<Instant>>,
}

impl RateLimiter {
    pub fn new(events_per_second: Option<u32>) -> Self {
        Self { events_per_second, next_send_at: Mutex::new(None) }
    }

    /// The most events that may be sent at once.
    pub fn max_burst(&self) -> usize {
        self.events_per_second.map_or(usize::MAX, |rate| rate.div_ceil(BURSTS_PER_SECOND) as usize)
    }

    /// `None` if a batch may be sent now.
    pub fn blocked_until(&self) -> Option<Instant> {
        self.next_send_at.lock().filter(|&time| time > Instant::now())
    }

    pub fn acquire(&self, event_count: usize) {
        let Some(rate) = self.events_per_second else { return };
        let earliest_start = Instant::now() - TIMER_TOLERANCE;
        let mut next_send_at = self.next_send_at.lock();
        let start = next_send_at.map_or(earliest_start, |time| time.max(earliest_start));
        *next_send_at = Some(start + Duration::from_secs(event_count as u64) / rate);
    }

    /// Returns what was acquired for events that were not sent after all.
    pub fn release(&self, event_count: usize) {
        let Some(rate) = self.events_per_second else { return };
        if let Some(time) = &mut *self.next_send_at.lock() {
            *time -= Duration::from_secs(event_count as u64) / rate;
        }
    }

    pub fn pause(&self, duration: Duration) {
        let mut next_send_at = self.next_send_at.lock();
        *next_send_at = next_send_at.max(Some(Instant::now() + duration));
    }
}
