//! A histogram with fixed buckets.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The values above the previous bucket's bound, up to this one's. The last bucket has no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bucket {
    pub upper_bound: Option<u64>,
    pub count: u64,
    pub sum: u64,
}

pub(crate) struct Histogram {
    buckets: Mutex<Vec<Bucket>>,
}

impl Histogram {
    /// `upper_bounds` must be ascending.
    pub fn new(upper_bounds: &[u64]) -> Self {
        let bounds = upper_bounds.iter().copied().map(Some).chain([None]);
        Self {
            buckets: Mutex::new(bounds.map(|upper_bound| Bucket { upper_bound, count: 0, sum: 0 }).collect()),
        }
    }

    pub fn record(&self, values: impl IntoIterator<Item = u64>) {
        let mut buckets = self.buckets.lock();
        for value in values {
            let index =
                buckets.partition_point(|bucket| bucket.upper_bound.is_some_and(|bound| bound < value));
            let bucket = &mut buckets[index];
            bucket.count += 1;
            bucket.sum = bucket.sum.saturating_add(value);
        }
    }

    pub fn buckets(&self) -> Vec<Bucket> {
        self.buckets.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upper_bounds_are_inclusive() {
        let histogram = Histogram::new(&[1, 10]);
        histogram.record([0, 1, 2, 10, 11]);
        let totals: Vec<_> = histogram.buckets().iter().map(|bucket| (bucket.count, bucket.sum)).collect();
        assert_eq!(totals, [(2, 1), (2, 12), (1, 11)]);
    }
}
