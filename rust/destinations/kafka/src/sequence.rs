//! Keeps each key's order until the broker checks the producer's sequence numbers.
//!
//! After a rejected request, the broker rejects the next one for the gap in its sequence numbers. But it
//! accepts any sequence number from a producer that has stored nothing on that Kafka partition yet, so there
//! the second request can overtake a rejected first one. `max.in.flight=1` does not prevent that, because
//! librdkafka still transmits a request that it has already built.
//!
//! So an attempt has at most one record of a key until the producer is *established* on the key's partition,
//! which means that it has stored a record there. Only librdkafka knows a key's partition, so that is certain
//! if a record with the same key was stored, or if the producer is established on every partition.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use keypulse_destination::Records;

/// Bounds the memory if some partition never receives a record.
const MAX_TRACKED_KEYS: usize = 16_384;

/// The state of one librdkafka producer on one topic.
#[derive(Default)]
pub(crate) struct SequenceGuard {
    pub producer_id: u64,
    partition_count: usize,
    established_partitions: HashSet<i32>,
    stored_key_hashes: HashSet<u64>,
    key_hasher: RandomState,
}

impl SequenceGuard {
    pub fn new(producer_id: u64, partition_count: usize) -> Self {
        Self { producer_id, partition_count: partition_count.max(1), ..Self::default() }
    }

    fn is_established_everywhere(&self) -> bool {
        self.established_partitions.len() >= self.partition_count
    }

    /// How many of the first `records` may be in flight together. It is at least one.
    pub fn count_sendable(&self, records: &Records) -> usize {
        if self.is_established_everywhere() {
            return records.len();
        }
        // A topic with one partition also keeps the order between keys.
        if self.partition_count == 1 {
            return 1;
        }
        let mut new_keys = HashSet::new();
        for (index, record) in records.iter().enumerate() {
            if let Some(key) = record.key
                && !self.stored_key_hashes.contains(&self.key_hasher.hash_one(key))
                && !new_keys.insert(key)
            {
                return index;
            }
        }
        records.len()
    }

    pub fn handle_stored(&mut self, key: Option<&[u8]>, partition: i32) {
        if self.is_established_everywhere() {
            return;
        }
        self.established_partitions.insert(partition);
        if self.is_established_everywhere() || self.stored_key_hashes.len() >= MAX_TRACKED_KEYS {
            self.stored_key_hashes = HashSet::new();
        }
        if let Some(key) = key {
            self.stored_key_hashes.insert(self.key_hasher.hash_one(key));
        }
    }
}
