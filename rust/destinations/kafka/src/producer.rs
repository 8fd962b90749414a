//! Produces to one topic, and keeps its order when the broker rejects a request.
//!
//! librdkafka retries transient errors itself, in order and without a limit. So after a timeout, the records
//! that it still has are awaited again, and are not produced a second time.
//!
//! A rejected request stops a gapless librdkafka producer, and each topic that used it continues on a new one.
//! The topic at fault changes its [`ProducerMode`]:
//!
//! ```text
//!          rejection                 record stored
//! Shared ────────────► SingleRecord ───────────────► Quarantine
//!                           ▲                            │
//!                           └───────── rejection ────────┘
//! ```

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use keypulse_destination::{
    DestinationError, ErrorKind, Producer, Record, RecordStatus, Records, SendFuture, SendResult,
};
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode;
use tokio::time::{Instant, sleep};

use crate::attempt::{Attempt, Delivery, DeliveryStatus};
use crate::error::{classify_rejection, convert_topic_error, is_purged};
use crate::native::{NativeProducer, ProducerMode};
use crate::pool::ProducerPool;
use crate::sequence::SequenceGuard;
use crate::size_limit::SizeLimit;

/// Retry delays for the metadata request, while an automatically created topic has no leader.
const METADATA_RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(500)];

/// The [`SequenceGuard`] is reset at this interval, because partitions can be added, and because a broker
/// forgets an idle producer after `producer.id.expiration.ms` (one day by default).
const METADATA_LIFETIME: Duration = Duration::from_secs(3600);

pub(crate) struct KafkaProducer {
    topic: Arc<Topic>,
}

struct Topic {
    pool: Arc<ProducerPool>,
    name: String,
    state: Mutex<TopicState>,
}

#[derive(Default)]
struct TopicState {
    /// `None` before `connect`, and after a failure.
    connected_at: Option<Instant>,
    partition_count: usize,
    mode: ProducerMode,
    /// Avoids the pool, which reads the secrets on each call.
    last_producer: Weak<NativeProducer>,
    sequence_guard: SequenceGuard,
    size_limit: SizeLimit,
}

/// A batch's retry state, from when its records are queued until their statuses are returned.
#[derive(Clone)]
struct QueuedAttempt {
    attempt: Arc<Attempt>,
    producer_id: u64,
    mode: ProducerMode,
}

impl KafkaProducer {
    pub fn new(pool: Arc<ProducerPool>, topic: &str) -> Self {
        Self { topic: Arc::new(Topic { pool, name: topic.into(), state: Mutex::default() }) }
    }
}

#[async_trait]
impl Producer for KafkaProducer {
    async fn connect(&mut self) -> Result<(), DestinationError> {
        let partition_count = self.topic.fetch_partition_count().await?;
        let mut state = self.topic.state.lock();
        state.connected_at = Some(Instant::now());
        state.partition_count = partition_count;
        state.last_producer = Weak::new();
        state.sequence_guard = SequenceGuard::default();
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.topic.state.lock().connected_at.is_some_and(|time| time.elapsed() < METADATA_LIFETIME)
    }

    fn send(&mut self, records: Records) -> SendFuture {
        let topic = self.topic.clone();
        Box::pin(async move {
            topic.send_records(&records).await.unwrap_or_else(|error| {
                topic.state.lock().connected_at = None;
                SendResult::Failed(error)
            })
        })
    }
}

impl Topic {
    async fn fetch_partition_count(&self) -> Result<usize, DestinationError> {
        let producer = self.pool.acquire_producer(ProducerMode::Shared).await?;
        let mut delays = METADATA_RETRY_DELAYS.into_iter();
        loop {
            let code = match self.pool.fetch_partition_count(producer.clone(), &self.name).await? {
                Ok(partition_count) => return Ok(partition_count),
                Err(code) => code,
            };
            let may_be_new = matches!(
                code,
                RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::LeaderNotAvailable
            );
            match delays.next() {
                Some(delay) if may_be_new => sleep(delay).await,
                _ => return Err(convert_topic_error(code)),
            }
        }
    }

    async fn acquire_producer(&self, mode: ProducerMode) -> Result<Arc<NativeProducer>, DestinationError> {
        let last_producer = self.state.lock().last_producer.upgrade();
        if let Some(producer) = last_producer
            && producer.mode == mode
            && producer.is_usable()
        {
            return Ok(producer);
        }
        let producer = self.pool.acquire_producer(mode).await?;
        self.state.lock().last_producer = Arc::downgrade(&producer);
        Ok(producer)
    }

    async fn send_records(&self, records: &Records) -> Result<SendResult, DestinationError> {
        let retry_state = records.retry_state::<Mutex<Option<QueuedAttempt>>>();
        let previous = retry_state.lock().clone();
        let mode = match &previous {
            Some(previous) => previous.mode,
            None if records.is_isolated() => ProducerMode::SingleRecord,
            None => self.state.lock().mode,
        };
        let mut producer = self.acquire_producer(mode).await?;
        let queued = previous.unwrap_or_else(|| self.enqueue_records(&producer, records));
        *retry_state.lock() = Some(queued.clone());

        let deadline = Instant::now() + self.pool.config.send_timeout;
        loop {
            producer.wait_for_reports(&queued.attempt, deadline).await?;
            if queued.attempt.is_complete() {
                break;
            }
            // A rejection has stopped the producer. Replacing it purges the records that it still has.
            producer = self.acquire_producer(mode).await?;
        }
        *retry_state.lock() = None;
        self.finish_attempt(&queued, records)
    }

    fn enqueue_records(&self, producer: &NativeProducer, records: &Records) -> QueuedAttempt {
        let record_count = self.state.lock().count_sendable(producer, records);
        let attempt = producer.enqueue_records(&self.name, records, record_count);
        QueuedAttempt { attempt, producer_id: producer.id, mode: producer.mode }
    }

    fn finish_attempt(
        &self,
        queued: &QueuedAttempt,
        records: &Records,
    ) -> Result<SendResult, DestinationError> {
        let deliveries = queued.attempt.take_deliveries();
        let mut state = self.state.lock();
        state.update_mode(&deliveries);

        let mut statuses = Vec::with_capacity(deliveries.len());
        for delivery_status in align_deliveries(&deliveries, records) {
            let record = records.get(statuses.len());
            if let Some(DeliveryStatus::Stored { partition }) = delivery_status
                && state.sequence_guard.producer_id == queued.producer_id
            {
                state.sequence_guard.handle_stored(record.key, partition);
            }
            statuses.push(convert_status(delivery_status, &record, queued.mode));
        }
        state.size_limit.handle_statuses(records, &statuses);

        if statuses.len() == records.len()
            && statuses.iter().all(|status| *status == RecordStatus::Acknowledged)
        {
            return Ok(SendResult::Acknowledged);
        }
        if let Some(error) = statuses.iter().find_map(extract_failure) {
            if statuses.iter().all(|status| matches!(status, RecordStatus::Failed(_) | RecordStatus::NotSent))
            {
                return Err(error.clone());
            }
            state.connected_at = None;
        }
        Ok(SendResult::PerRecord(statuses))
    }
}

impl TopicState {
    fn count_sendable(&mut self, producer: &NativeProducer, records: &Records) -> usize {
        if producer.mode == ProducerMode::SingleRecord {
            return 1;
        }
        if self.sequence_guard.producer_id != producer.id {
            self.sequence_guard = SequenceGuard::new(producer.id, self.partition_count);
        }
        self.sequence_guard.count_sendable(records).min(self.size_limit.count_sendable(records))
    }

    fn update_mode(&mut self, deliveries: &[Delivery]) {
        let mut has_stored = false;
        for delivery in deliveries {
            match delivery.status {
                DeliveryStatus::Failed(code) if !is_purged(code) => {
                    self.mode = ProducerMode::SingleRecord;
                    return;
                }
                DeliveryStatus::Stored { .. } => has_stored = true,
                _ => {}
            }
        }
        if has_stored && self.mode == ProducerMode::SingleRecord {
            self.mode = ProducerMode::Quarantine;
        }
    }
}

/// The status of each of `records` up to the last one that has a delivery. An attempt that is awaited again
/// was queued by an earlier call, whose records can differ.
fn align_deliveries(deliveries: &[Delivery], records: &Records) -> Vec<Option<DeliveryStatus>> {
    let mut remaining = deliveries.iter().peekable();
    let mut statuses = Vec::with_capacity(deliveries.len());
    while statuses.len() < records.len() && remaining.peek().is_some() {
        let batch_index = records.batch_index(statuses.len());
        while remaining.next_if(|delivery| delivery.batch_index < batch_index).is_some() {}
        let delivery = remaining.next_if(|delivery| delivery.batch_index == batch_index);
        statuses.push(delivery.map(|delivery| delivery.status));
    }
    statuses
}

fn convert_status(status: Option<DeliveryStatus>, record: &Record, mode: ProducerMode) -> RecordStatus {
    let code = match status {
        Some(DeliveryStatus::Stored { .. }) => return RecordStatus::Acknowledged,
        Some(DeliveryStatus::NotQueued(code) | DeliveryStatus::Failed(code)) if !is_purged(code) => code,
        _ => return RecordStatus::NotSent,
    };
    let Some(kind) = classify_rejection(code) else { return RecordStatus::Failed(convert_topic_error(code)) };
    let body_bytes = record.body.len();
    if status == Some(DeliveryStatus::NotQueued(code)) {
        let message = format!(
            "the record, with a body of {body_bytes} bytes, exceeds the route's kafka-message-max-bytes"
        );
        RecordStatus::Rejected(DestinationError::for_record(ErrorKind::TooLarge, message))
    } else if mode == ProducerMode::SingleRecord {
        let message = format!("the broker rejected the record, with a body of {body_bytes} bytes: {code}");
        RecordStatus::Rejected(DestinationError::for_record(kind, message))
    } else {
        let message = format!("the broker rejected the request: {code}");
        RecordStatus::BatchRejected(DestinationError::for_record(kind, message))
    }
}

fn extract_failure(status: &RecordStatus) -> Option<&DestinationError> {
    match status {
        RecordStatus::Failed(error) => Some(error),
        _ => None,
    }
}
