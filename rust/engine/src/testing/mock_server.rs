//! A destination that fails on demand. An event's `time` is its sequence number, and its user is its key.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use keypulse_destination::{
    Destination, DestinationError, ErrorKind, Limits, Producer, RecordStatus, Records, SendFuture, SendResult,
};
use keypulse_event::template::{Escape, write_verbatim};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

/// The server rejects every event of this client.
pub const REJECTED_CLIENT: &str = "rejected";

#[derive(Default)]
pub struct Faults {
    pub is_down: bool,
    pub is_slow: bool,
    pub panics: bool,
    /// A partition with one of these in its name fails, with `error` if that is set.
    pub failing: HashSet<&'static str>,
    pub error: Option<DestinationError>,
    /// A partition with one of these in its name times out.
    pub unresponsive: HashSet<&'static str>,
    /// The percentage of attempts of which only the first half is stored.
    pub partial_failure_percent: u8,
    /// Whether an attempt stores only its first record, and leaves the rest unsent.
    pub sends_one_record: bool,
    /// The delays and results of the next sends, which leave the connection open.
    pub scripted_sends: VecDeque<(Duration, SendResult)>,
}

pub struct StoredRecord {
    pub partition: String,
    pub key: String,
    pub sequence: u64,
}

pub struct MockServer {
    pub limits: Mutex<Limits>,
    pub faults: Mutex<Faults>,
    pub stored: Mutex<Vec<StoredRecord>>,
    pub attempt_times: Mutex<Vec<Instant>>,
    /// The number of records in each send.
    pub batch_sizes: Mutex<Vec<usize>>,
    random: Mutex<fastrand::Rng>,
}

impl MockServer {
    /// Like Pulsar: a partition for each topic, with many batches in flight.
    pub fn pipelined(seed: u64) -> Arc<Self> {
        Self::new(seed, Limits { max_in_flight: usize::MAX, ..Self::create_small_limits() })
    }

    /// Like Kafka: one batch in flight, partial results, and rejections that do not name the record.
    pub fn sequential(seed: u64) -> Arc<Self> {
        Self::new(seed, Self::create_small_limits())
    }

    /// Like a webhook: a partition for each key, and one record in each request.
    pub fn keyed(seed: u64) -> Arc<Self> {
        let limits = Limits {
            max_batch_records: 1,
            has_keyed_partitions: true,
            max_active_partitions: 16,
            ..Self::create_small_limits()
        };
        Self::new(seed, limits)
    }

    fn create_small_limits() -> Limits {
        Limits {
            max_pending_records: 60,
            max_batch_records: 10,
            idle_timeout: Duration::ZERO,
            ..Limits::default()
        }
    }

    fn new(seed: u64, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits: Mutex::new(limits),
            faults: Mutex::default(),
            stored: Mutex::default(),
            attempt_times: Mutex::default(),
            batch_sizes: Mutex::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
        })
    }

    pub fn clear_faults(&self) {
        *self.faults.lock() = Faults::default();
    }

    pub fn stored_count(&self) -> usize {
        self.stored.lock().len()
    }

    pub fn list_sequences(&self) -> Vec<u64> {
        self.stored.lock().iter().map(|record| record.sequence).collect()
    }

    /// Asserts that the first arrivals of each key are in order.
    pub fn assert_order_per_key(&self) {
        let mut seen = HashSet::new();
        let mut latest = HashMap::new();
        for StoredRecord { key, sequence, .. } in
            self.stored.lock().iter().filter(|record| seen.insert(record.sequence))
        {
            assert!(
                latest.insert(key, sequence) < Some(sequence),
                "event {sequence} of {key} is out of order"
            );
        }
    }

    /// The delay of the response, and the response.
    fn simulate_request(&self, partition: &str) -> (Duration, Result<(), DestinationError>) {
        self.attempt_times.lock().push(Instant::now());
        let faults = self.faults.lock();
        let is_listed = |names: &HashSet<&str>| names.iter().any(|name| partition.contains(name));
        let delay = Duration::from_millis(self.random.lock().u64(1..20));
        if faults.is_down {
            (delay, Err(DestinationError::for_destination(ErrorKind::Connect, "down")))
        } else if is_listed(&faults.failing) {
            let default_error = DestinationError::for_partition(ErrorKind::NotFound, "no such topic");
            (delay, Err(faults.error.clone().unwrap_or(default_error)))
        } else if is_listed(&faults.unresponsive) {
            (Duration::from_secs(30), Err(DestinationError::for_partition(ErrorKind::Timeout, "timeout")))
        } else {
            (if faults.is_slow { Duration::from_secs(3) } else { delay }, Ok(()))
        }
    }

    fn store_records(&self, partition: &str, records: &Records) -> SendResult {
        let bodies: Vec<Value> =
            records.iter().map(|record| serde_json::from_slice(record.body).unwrap()).collect();
        let rejection = DestinationError::for_record(ErrorKind::Invalid, "invalid record");
        let is_rejected = |body: &Value| body["clientId"] == REJECTED_CLIENT;
        let is_sequential = self.limits.lock().max_in_flight == 1;
        if is_sequential && bodies.iter().any(is_rejected) {
            return SendResult::BatchRejected(rejection);
        }
        let is_partial = self.random.lock().u8(..100) < self.faults.lock().partial_failure_percent;
        let mut statuses = Vec::new();
        let sent_count = if self.faults.lock().sends_one_record { 1 } else { bodies.len() };
        for body in bodies.iter().take(if is_partial { sent_count / 2 } else { sent_count }) {
            if is_rejected(body) {
                statuses.push(RecordStatus::Rejected(rejection.clone()));
                continue;
            }
            let key = body["userId"].as_str().unwrap().into();
            let sequence = body["time"].as_u64().unwrap();
            self.stored.lock().push(StoredRecord { partition: partition.into(), key, sequence });
            statuses.push(RecordStatus::Acknowledged);
        }
        if is_partial {
            let error = DestinationError::for_partition(ErrorKind::Unavailable, "partial failure");
            if !is_sequential {
                return SendResult::Failed(error);
            }
            statuses.push(RecordStatus::Failed(error));
        }
        SendResult::PerRecord(statuses)
    }
}

#[async_trait]
impl Destination for MockServer {
    fn limits(&self) -> Limits {
        *self.limits.lock()
    }

    fn address_escape(&self) -> Escape {
        write_verbatim
    }

    fn append_partition_suffix(&self, address: &mut Vec<u8>, key: &[u8]) {
        if self.limits().has_keyed_partitions {
            address.extend_from_slice(key);
        }
    }

    fn describe_partition(&self, partition: &str) -> Option<String> {
        Some(format!("topic {partition}"))
    }

    async fn check_health(
        self: Arc<Self>,
        partition: &str,
        _: &[(&str, &str)],
    ) -> Result<String, DestinationError> {
        self.simulate_request(partition).1.map(|()| "healthy".into())
    }

    fn create_producer(self: Arc<Self>, partition: &str) -> Box<dyn Producer> {
        Box::new(MockProducer { server: self, partition: partition.into(), is_connected: false })
    }
}

struct MockProducer {
    server: Arc<MockServer>,
    partition: String,
    is_connected: bool,
}

#[async_trait]
impl Producer for MockProducer {
    async fn connect(&mut self) -> Result<(), DestinationError> {
        let (delay, result) = self.server.simulate_request(&self.partition);
        sleep(delay).await;
        self.is_connected = result.is_ok();
        result
    }

    fn is_ready(&self) -> bool {
        self.is_connected
    }

    fn send(&mut self, records: Records) -> SendFuture {
        let panics = self.server.faults.lock().panics;
        assert!(!panics, "the test has requested a panic");
        self.server.batch_sizes.lock().push(records.len());
        if let Some((delay, result)) = self.server.faults.lock().scripted_sends.pop_front() {
            return sleep(delay).map(|()| result).boxed();
        }
        let (delay, response) = self.server.simulate_request(&self.partition);
        let result = match response {
            Ok(()) => self.server.store_records(&self.partition, &records),
            Err(error) => SendResult::Failed(error),
        };
        // As on a real connection, nothing is stored after a failure.
        self.is_connected = !matches!(result, SendResult::Failed(_));
        sleep(delay).map(|()| result).boxed()
    }
}
