//! A running destination of one route.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keypulse_event::template::Escape;

use crate::error::DestinationError;
use crate::producer::Producer;

/// The result of a health check on a broker that creates topics on first use.
pub const TOPIC_NOT_CREATED_YET: &str =
    "the topic does not exist yet; the first event creates it, if the broker allows that";

/// A route divides its records into *partitions*. Each partition keeps its order, has its own [`Producer`] and
/// fails alone. A partition's name is the rendered address of its records, such as a topic, followed by what
/// [`append_partition_suffix`](Self::append_partition_suffix) adds.
#[async_trait]
pub trait Destination: Send + Sync {
    fn limits(&self) -> Limits;

    /// How an event's text is written into an address, so that it cannot change the address's structure.
    fn address_escape(&self) -> Escape;

    /// Divides an address into several partitions by the record's key. Partition names are stored in the
    /// spool, so they must hold no secret and must not change between releases.
    fn append_partition_suffix(&self, _address: &mut Vec<u8>, _key: &[u8]) {}

    /// The partition as the log shows it, or `None` if its name may hold personal data.
    fn describe_partition(&self, partition: &str) -> Option<String>;

    /// Serves `keypulse check`: goes as far as it can without publishing or creating anything, and describes
    /// what it has found. `headers` are those that every record has.
    async fn check_health(
        self: Arc<Self>,
        partition: &str,
        headers: &[(&str, &str)],
    ) -> Result<String, DestinationError>;

    /// Does no I/O.
    fn create_producer(self: Arc<Self>, partition: &str) -> Box<dyn Producer>;
}

/// How much the engine may send at once. Sizes count a record's key, headers and body.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Records that have been read from the spool and have no final status, over all partitions.
    pub max_pending_records: usize,
    pub max_batch_records: usize,
    /// Only a batch of one record can be larger.
    pub max_batch_bytes: usize,
    /// A larger record becomes a dead letter without being sent.
    pub max_record_bytes: usize,
    /// How long a batch that is not full waits for more records.
    pub linger: Duration,
    /// Batches in flight on one partition.
    pub max_in_flight: usize,
    /// Partitions that have a batch in flight.
    pub max_active_partitions: usize,
    /// Whether one address is divided into several partitions.
    pub has_keyed_partitions: bool,
    /// When so many partitions fail with no success between them, the circuit breaker opens.
    pub outage_threshold: usize,
    /// How long a partition with nothing to send keeps its producer.
    pub idle_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_pending_records: 4096,
            max_batch_records: 1024,
            max_batch_bytes: usize::MAX,
            max_record_bytes: usize::MAX,
            linger: Duration::ZERO,
            max_in_flight: 1,
            max_active_partitions: usize::MAX,
            has_keyed_partitions: false,
            outage_threshold: usize::MAX,
            idle_timeout: Duration::from_secs(300),
        }
    }
}
