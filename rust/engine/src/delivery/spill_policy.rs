//! Chooses the stalled partitions to spill.
//!
//! A partition is spilled only if that helps another. When the whole destination is down, all wait together in
//! the main queue.

use std::time::Duration;

use tokio::time::Instant;

use super::circuit_breaker::CircuitBreaker;
use super::memory::WorkerMemory;
use super::partition::{Partition, PartitionKey};

/// How long a partition may get no result while memory is full, if it holds a quarter of it or more.
const LARGE_PARTITION_STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The same for any other partition.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const FAILURES_UNTIL_STALLED: u32 = 2;
/// A success this soon after a partition's first attempt may predate an outage, and so proves nothing.
const SUCCESS_MARGIN: Duration = Duration::from_millis(100);

pub(super) fn select_partitions_to_spill<'a>(
    partitions: impl Iterator<Item = &'a Partition>,
    memory: &WorkerMemory,
    circuit_breaker: &CircuitBreaker,
    last_success_at: Instant,
) -> Vec<PartitionKey> {
    let is_memory_full = memory.is_main_full();
    let mut selected = Vec::new();
    let mut largest: Option<(usize, &PartitionKey)> = None;
    for partition in partitions {
        let Some(stalled_since) = partition.stalled_since else { continue };
        let size = partition.main_memory();
        let is_large = !size.is_below(memory.capacity.divide(4));
        let timeout = if is_large { LARGE_PARTITION_STALL_TIMEOUT } else { STALL_TIMEOUT };
        let has_timed_out = is_memory_full && stalled_since.elapsed() >= timeout;
        let is_stalled = has_timed_out || partition.failure_count() >= FAILURES_UNTIL_STALLED;
        if size.events == 0 || !is_stalled {
            continue;
        }
        let do_others_succeed =
            last_success_at > stalled_since + SUCCESS_MARGIN && !circuit_breaker.is_open();
        if do_others_succeed {
            selected.push(partition.key.clone());
        } else if is_memory_full && (is_large || !circuit_breaker.blocks_all_partitions()) {
            // Nothing is known about the other partitions until memory is freed for them.
            largest = largest.max(Some((size.bytes, &partition.key)));
        }
    }
    if let Some((_, key)) = largest {
        selected.push(key.clone());
    }
    selected
}
