//! A histogram of fsync durations, with fixed buckets.

use std::time::Duration;

use parking_lot::Mutex;

const UPPER_BOUNDS_MICROS: [u64; 12] =
    [500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000];

/// The fsync calls that took at most `upper_bound`, so each bucket includes the previous ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FsyncBucket {
    pub upper_bound: Duration,
    pub count: u64,
    pub total: Duration,
}

/// All fsync calls since the spool was opened, failed ones included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FsyncDurations {
    pub buckets: Vec<FsyncBucket>,
    /// Includes the calls that exceeded the last bucket's bound.
    pub count: u64,
    pub total: Duration,
}

pub(crate) struct FsyncHistogram {
    durations: Mutex<FsyncDurations>,
}

impl FsyncHistogram {
    pub fn new() -> Self {
        let buckets = UPPER_BOUNDS_MICROS.map(|micros| FsyncBucket {
            upper_bound: Duration::from_micros(micros),
            count: 0,
            total: Duration::ZERO,
        });
        let durations = FsyncDurations { buckets: buckets.into(), count: 0, total: Duration::ZERO };
        Self { durations: Mutex::new(durations) }
    }

    pub fn record(&self, duration: Duration) {
        let mut durations = self.durations.lock();
        durations.count += 1;
        durations.total += duration;
        for bucket in &mut durations.buckets {
            if duration <= bucket.upper_bound {
                bucket.count += 1;
                bucket.total += duration;
            }
        }
    }

    pub fn snapshot(&self) -> FsyncDurations {
        self.durations.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_inclusive() {
        let histogram = FsyncHistogram::new();
        for millis in [1, 7, 6000] {
            histogram.record(Duration::from_millis(millis));
        }
        let durations = histogram.snapshot();
        let counts: Vec<_> = durations.buckets.iter().map(|bucket| bucket.count).collect();
        assert_eq!(counts, [0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2]);
        assert_eq!(durations.buckets[4].total, Duration::from_millis(8));
        assert_eq!(durations.count, 3);
        assert_eq!(durations.total, Duration::from_millis(6008));
    }
}
