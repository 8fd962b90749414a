//! Decides which partition may start an operation next.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::circuit_breaker::CircuitBreaker;
use super::partition::{LastAttempt, Partition, PartitionKey};
use crate::route::ActiveTarget;

/// A partition is in at most one of the three queues.
pub(super) struct Scheduler {
    pub circuit_breaker: CircuitBreaker,
    target: Arc<ActiveTarget>,
    /// Partitions that may have something to do.
    ready: VecDeque<PartitionKey>,
    /// Partitions that wait for the rate limiter, or for fewer partitions to be active.
    throttled: VecDeque<PartitionKey>,
    /// Partitions that wait for the circuit breaker's next probe.
    blocked: VecDeque<PartitionKey>,
    timers: BinaryHeap<Reverse<(Instant, PartitionKey)>>,
    active_permits: Arc<Semaphore>,
    max_active_partitions: usize,
}

impl Scheduler {
    pub fn new(
        target: Arc<ActiveTarget>,
        circuit_breaker: CircuitBreaker,
        max_active_partitions: usize,
    ) -> Self {
        let max_active_partitions = max_active_partitions.min(Semaphore::MAX_PERMITS);
        Self {
            circuit_breaker,
            target,
            ready: VecDeque::new(),
            throttled: VecDeque::new(),
            blocked: VecDeque::new(),
            timers: BinaryHeap::new(),
            active_permits: Arc::new(Semaphore::new(max_active_partitions)),
            max_active_partitions,
        }
    }

    pub fn schedule(&mut self, partition: &mut Partition) {
        if !partition.is_scheduled {
            partition.is_scheduled = true;
            self.ready.push_back(partition.key.clone());
        }
    }

    pub fn schedule_at(&mut self, partition: &mut Partition, time: Instant) {
        if partition.wakeup_at != Some(time) {
            partition.wakeup_at = Some(time);
            self.timers.push(Reverse((time, partition.key.clone())));
        }
    }

    pub fn pop_expired_timer(&mut self) -> Option<PartitionKey> {
        let Reverse((time, _)) = self.timers.peek()?;
        if *time > Instant::now() {
            return None;
        }
        self.timers.pop().map(|Reverse((_, key))| key)
    }

    /// The caller must reset the partition's `is_scheduled`.
    pub fn pop_partition(&mut self) -> Option<PartitionKey> {
        if self.has_capacity() {
            // Blocked partitions come first: they hold the oldest events, for which the cursor waits.
            if self.circuit_breaker.blocked_until().is_none()
                && let Some(key) = self.blocked.pop_front()
            {
                return Some(key);
            }
            if let Some(key) = self.throttled.pop_front() {
                return Some(key);
            }
        }
        self.ready.pop_front()
    }

    /// Whether the partition may start an operation now. If not, it is queued until it may.
    pub fn try_admit(&mut self, partition: &mut Partition) -> bool {
        let needs_permit = partition.in_flight() == 0;
        let is_throttled = self.target.rate_limiter.blocked_until().is_some()
            || (needs_permit && self.active_permits.available_permits() == 0);
        if is_throttled {
            self.throttled.push_back(partition.key.clone());
        } else if !self.needs_probe(partition) || self.circuit_breaker.blocked_until().is_none() {
            return true;
        } else if partition.last_attempt == LastAttempt::None {
            // The fault may be only the other partitions', so one that has not failed probes first.
            self.blocked.push_front(partition.key.clone());
        } else {
            self.blocked.push_back(partition.key.clone());
        }
        partition.is_scheduled = true;
        false
    }

    /// Call this when an admitted partition starts its operation.
    pub fn record_operation(&mut self, partition: &Partition) {
        if self.needs_probe(partition) {
            self.circuit_breaker.record_probe();
        }
    }

    /// Only for a partition that was just admitted.
    pub fn acquire_active_permit(&self) -> OwnedSemaphorePermit {
        self.active_permits.clone().try_acquire_owned().expect("admission has checked that a permit is free")
    }

    pub fn has_active_partitions(&self) -> bool {
        self.active_permits.available_permits() < self.max_active_partitions
    }

    /// When [`pop_partition`](Self::pop_partition) or a timer has a partition next, if no result comes first.
    pub fn next_deadline(&self) -> Option<Instant> {
        let now = Instant::now();
        if !self.ready.is_empty() {
            return Some(now);
        }
        let next_timer = self.timers.peek().map(|Reverse((time, _))| *time);
        let next_send = self.target.rate_limiter.blocked_until().unwrap_or(now);
        let next_admission = if self.active_permits.available_permits() == 0 {
            None
        } else if !self.throttled.is_empty() {
            Some(next_send)
        } else if !self.blocked.is_empty() {
            Some(next_send.max(self.circuit_breaker.blocked_until().unwrap_or(now)))
        } else {
            None
        };
        next_timer.into_iter().chain(next_admission).min()
    }

    fn has_capacity(&self) -> bool {
        self.active_permits.available_permits() > 0 && self.target.rate_limiter.blocked_until().is_none()
    }

    /// Whether the circuit breaker applies to the partition.
    fn needs_probe(&self, partition: &Partition) -> bool {
        match partition.last_attempt {
            LastAttempt::Succeeded => false,
            LastAttempt::None => self.circuit_breaker.blocks_all_partitions(),
            LastAttempt::Failed { .. } => true,
        }
    }
}
