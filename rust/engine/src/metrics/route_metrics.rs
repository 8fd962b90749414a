//! What one route has delivered.

use keypulse_event::current_time_millis;
use parking_lot::Mutex;

use super::counter::Counter;
use super::histogram::Histogram;

const DELAY_BOUNDS_MILLIS: &[u64] =
    &[2, 5, 10, 25, 50, 100, 250, 1000, 5000, 30_000, 300_000, 3_600_000, 86_400_000];
const BATCH_SIZE_BOUNDS: &[u64] = &[1, 4, 16, 64, 256, 1024, 4096];
/// The delivery rate is the mean of so many whole seconds.
const RATE_WINDOW_SECONDS: usize = 5;

#[derive(Clone, Copy, Default)]
struct SecondTotal {
    epoch_second: i64,
    event_count: usize,
}

pub(crate) struct RouteMetrics {
    pub delivered: Counter,
    pub retried: Counter,
    pub dead_lettered: Counter,
    pub unroutable: Counter,
    /// Restarts of the delivery task after a panic.
    pub panics: Counter,
    /// From the event's time to its acknowledgement.
    pub delays_millis: Histogram,
    /// Records in each attempt.
    pub batch_sizes: Histogram,
    /// A ring, indexed by the second. One more entry than the window holds the current second.
    recent_seconds: Mutex<[SecondTotal; RATE_WINDOW_SECONDS + 1]>,
}

impl Default for RouteMetrics {
    fn default() -> Self {
        Self {
            delivered: Counter::default(),
            retried: Counter::default(),
            dead_lettered: Counter::default(),
            unroutable: Counter::default(),
            panics: Counter::default(),
            delays_millis: Histogram::new(DELAY_BOUNDS_MILLIS),
            batch_sizes: Histogram::new(BATCH_SIZE_BOUNDS),
            recent_seconds: Mutex::default(),
        }
    }
}

impl RouteMetrics {
    pub fn record_acknowledgements(&self, event_times: impl ExactSizeIterator<Item = i64>) {
        let now = current_time_millis();
        let event_count = event_times.len();
        self.delays_millis.record(event_times.map(|time| now.saturating_sub(time).max(0) as u64));
        let epoch_second = now / 1000;
        let mut recent_seconds = self.recent_seconds.lock();
        let total = &mut recent_seconds[epoch_second as usize % (RATE_WINDOW_SECONDS + 1)];
        if total.epoch_second != epoch_second {
            *total = SecondTotal { epoch_second, event_count: 0 };
        }
        total.event_count += event_count;
        self.delivered.add(event_count);
    }

    pub fn compute_events_per_second(&self) -> f64 {
        let current_second = current_time_millis() / 1000;
        let window = current_second - RATE_WINDOW_SECONDS as i64..current_second;
        let recent_seconds = self.recent_seconds.lock();
        let totals = recent_seconds.iter().filter(|total| window.contains(&total.epoch_second));
        totals.map(|total| total.event_count).sum::<usize>() as f64 / RATE_WINDOW_SECONDS as f64
    }
}
