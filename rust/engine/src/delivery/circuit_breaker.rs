//! Limits a route to one attempt at a time while its destination is down, however many partitions it has.

use keypulse_destination::ErrorScope;
use tokio::time::Instant;

use super::backoff::Backoff;

#[derive(Clone, Copy, Debug)]
enum CircuitState {
    Closed,
    Open { cause: OpenCause, probe_count: u32, next_probe: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OpenCause {
    /// The destination has reported an error that concerns every partition.
    DestinationError,
    /// So many partitions fail that the server is the likely cause, but another partition may still work.
    ManyPartitionErrors,
}

pub(super) struct CircuitBreaker {
    state: CircuitState,
    /// The partitions that have begun to fail since the last success.
    failing_partition_count: usize,
    outage_threshold: usize,
    backoff: Backoff,
}

impl CircuitBreaker {
    pub fn new(outage_threshold: usize, backoff: Backoff) -> Self {
        Self { state: CircuitState::Closed, failing_partition_count: 0, outage_threshold, backoff }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, CircuitState::Open { .. })
    }

    /// Whether even a partition that has not failed yet would fail.
    pub fn blocks_all_partitions(&self) -> bool {
        matches!(self.state, CircuitState::Open { cause: OpenCause::DestinationError, .. })
    }

    /// `None` if an attempt may start now.
    pub fn blocked_until(&self) -> Option<Instant> {
        match self.state {
            CircuitState::Open { next_probe, .. } if next_probe > Instant::now() => Some(next_probe),
            _ => None,
        }
    }

    pub fn record_probe(&mut self) {
        if let CircuitState::Open { probe_count, next_probe, .. } = &mut self.state {
            *probe_count = probe_count.saturating_add(1);
            *next_probe = Instant::now() + self.backoff.compute_delay(*probe_count);
        }
    }

    pub fn record_connection(&mut self) {
        self.state = CircuitState::Closed;
    }

    pub fn record_success(&mut self) {
        self.state = CircuitState::Closed;
        self.failing_partition_count = 0;
    }

    pub fn record_failure(&mut self, scope: ErrorScope, is_partitions_first: bool) {
        if scope == ErrorScope::Destination {
            self.open(OpenCause::DestinationError);
        } else if self.failing_partition_count >= self.outage_threshold {
            self.open(OpenCause::ManyPartitionErrors);
        } else {
            // The server has responded, so other partitions may work.
            self.state = CircuitState::Closed;
        }
        if is_partitions_first {
            self.failing_partition_count = self.failing_partition_count.saturating_add(1);
        }
    }

    fn open(&mut self, new_cause: OpenCause) {
        match &mut self.state {
            CircuitState::Open { cause, .. } => *cause = new_cause,
            CircuitState::Closed => {
                let next_probe = Instant::now() + self.backoff.compute_delay(1);
                self.state = CircuitState::Open { cause: new_cause, probe_count: 1, next_probe };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_for_failing_partitions_only_at_the_threshold() {
        let mut breaker = CircuitBreaker::new(2, Backoff::new(1));
        for is_partitions_first in [true, false, false, true] {
            breaker.record_failure(ErrorScope::Partition, is_partitions_first);
            assert!(!breaker.is_open());
        }
        breaker.record_failure(ErrorScope::Partition, true);
        assert!(breaker.blocked_until().is_some() && !breaker.blocks_all_partitions());
        breaker.record_failure(ErrorScope::Destination, false);
        assert!(breaker.blocks_all_partitions());
        breaker.record_success();
        breaker.record_failure(ErrorScope::Partition, true);
        assert!(!breaker.is_open());
    }
}
