//! The delay between attempts.

use std::time::Duration;

const MIN_DELAY: Duration = Duration::from_millis(100);
pub(super) const MAX_DELAY: Duration = Duration::from_secs(10);

/// Exponential, with jitter so that nodes do not retry at the same time.
pub(super) struct Backoff {
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed) }
    }

    pub fn compute_delay(&mut self, failure_count: u32) -> Duration {
        let upper_bound = MIN_DELAY.saturating_mul(1 << failure_count.min(16)).min(MAX_DELAY);
        let jitter = 0.5 + self.random.f64() / 2.0;
        upper_bound.mul_f64(jitter).max(MIN_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_grows_within_bounds_and_has_jitter() {
        let mut backoff = Backoff::new(1);
        for failure_count in (1..40).chain([u32::MAX]) {
            assert!((MIN_DELAY..=MAX_DELAY).contains(&backoff.compute_delay(failure_count)));
        }
        assert!(backoff.compute_delay(1) <= 2 * MIN_DELAY);
        assert!(backoff.compute_delay(9) >= MAX_DELAY / 2);
        assert_ne!(backoff.compute_delay(9), backoff.compute_delay(9));
    }
}
