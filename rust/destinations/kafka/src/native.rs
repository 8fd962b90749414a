//! One librdkafka producer, which the topics of a route share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keypulse_destination::auth::Authenticator;
use keypulse_destination::{DestinationError, ErrorKind, Record, Records};
use parking_lot::RwLock;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, PurgeConfig, ThreadedProducer};
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use crate::attempt::{Attempt, DeliveryStatus};
use crate::context::CallbackContext;
use crate::error::{classify_rejection, convert_client_error, describe_config_error, extract_code};
use crate::properties::Properties;

/// How long a producer that is being retired waits for the responses to its requests.
const RETIREMENT_TIMEOUT: Duration = Duration::from_secs(1);

static NEXT_PRODUCER_ID: AtomicU64 = AtomicU64::new(1);

/// A route has at most one librdkafka producer in each mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ProducerMode {
    /// Gapless: a rejected request stops the producer, so that it sends no later record.
    #[default]
    Shared,
    /// Also gapless, for topics that have had a rejection, so that their next one does not stop `Shared`.
    Quarantine,
    /// Each topic has one record in flight, so a rejection need not stop the producer.
    SingleRecord,
}

pub(crate) struct NativeProducer {
    /// Unique in this process.
    pub id: u64,
    pub mode: ProducerMode,
    pub properties: Properties,
    is_retired: RwLock<bool>,
    /// `None` only during `drop`.
    inner: Option<ThreadedProducer<CallbackContext>>,
}

impl NativeProducer {
    pub fn create_blocking(
        mode: ProducerMode,
        properties: Properties,
        authenticator: Authenticator,
    ) -> Result<Self, DestinationError> {
        let mut config: ClientConfig = properties.clone().into_iter().collect();
        if mode == ProducerMode::SingleRecord {
            config.set("enable.gapless.guarantee", "false");
            config.set("linger.ms", "0");
        } else {
            config.set("enable.gapless.guarantee", "true");
        }
        let inner = config.create_with_context(CallbackContext::new(authenticator)).map_err(|error| {
            DestinationError::for_destination(ErrorKind::Invalid, describe_config_error(&error))
                .with_context("cannot create the Kafka producer")
        })?;
        let id = NEXT_PRODUCER_ID.fetch_add(1, Relaxed);
        debug!(id, ?mode, "Created a Kafka producer");
        Ok(Self { id, mode, properties, is_retired: RwLock::new(false), inner: Some(inner) })
    }

    fn inner(&self) -> &ThreadedProducer<CallbackContext> {
        self.inner.as_ref().expect("the producer is not being dropped")
    }

    pub fn is_usable(&self) -> bool {
        !*self.is_retired.read()
            && !self.inner().context().has_rejected_token()
            && self.inner().client().fatal_error().is_none()
    }

    /// Returns the topic's partition count, or the error that the broker reports for the topic.
    pub fn fetch_partition_count_blocking(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<Result<usize, RDKafkaErrorCode>, DestinationError> {
        let metadata = self.inner().client().fetch_metadata(Some(topic), timeout).map_err(|error| {
            debug!(%error, "Kafka metadata request failed");
            self.inner().context().connection_error()
        })?;
        let Some(topic_metadata) = metadata.topics().first() else {
            return Ok(Err(RDKafkaErrorCode::UnknownTopicOrPartition));
        };
        match topic_metadata.error() {
            Some(error) => Ok(Err(error.into())),
            None => Ok(Ok(topic_metadata.partitions().len())),
        }
    }

    /// Queues the first `record_count` records, or fewer if the topic or the producer has failed.
    pub fn enqueue_records(&self, topic: &str, records: &Records, record_count: usize) -> Arc<Attempt> {
        let attempt = Arc::<Attempt>::default();
        // A record that was queued after the purge would be stored before the purged ones.
        let is_retired = self.is_retired.read();
        if *is_retired {
            return attempt;
        }
        for index in 0..record_count {
            let record = records.get(index);
            let result = self.inner().send(BaseRecord {
                topic,
                partition: None,
                payload: Some(record.body),
                key: record.key,
                timestamp: record.time,
                headers: Some(convert_headers(&record)),
                delivery_opaque: Box::new(attempt.add_record(records.batch_index(index))),
            });
            if let Err((error, unsent_record)) = result {
                let code = extract_code(&error);
                unsent_record.delivery_opaque.report_status(DeliveryStatus::NotQueued(code));
                if classify_rejection(code).is_none() {
                    break;
                }
            }
        }
        attempt
    }

    /// Returns when `attempt` is complete, or when a rejected request has stopped this producer.
    pub async fn wait_for_reports(
        &self,
        attempt: &Attempt,
        deadline: Instant,
    ) -> Result<(), DestinationError> {
        let context = self.inner().context();
        loop {
            let completed = attempt.subscribe_to_completion();
            let error_reported = context.error_reported.notified();
            match self.inner().client().fatal_error() {
                Some((RDKafkaErrorCode::GaplessGuarantee, _)) => return Ok(()),
                Some((code, reason)) => return Err(convert_client_error(code, &reason)),
                None if attempt.is_complete() => return Ok(()),
                None => {}
            }
            tokio::select! {
                biased;
                () = completed => {}
                () = context.all_brokers_down.notified() => return Err(context.connection_error()),
                () = sleep_until(deadline) => {
                    let message = "timeout: the broker has not acknowledged the batch in time";
                    return Err(DestinationError::for_partition(ErrorKind::Timeout, message));
                }
                () = error_reported => {}
            }
        }
    }

    /// Purges all records, which completes their attempts, so that the next producer can send them.
    pub fn retire_blocking(&self) {
        *self.is_retired.write() = true;
        // Requests in flight are purged last, because a record in one of them would be stored twice.
        for purge in [PurgeConfig::default().queue(), PurgeConfig::default().queue().inflight()] {
            self.inner().purge(purge);
            if let Err(error) = self.inner().flush(RETIREMENT_TIMEOUT) {
                debug!(id = self.id, %error, "Retired Kafka producer still has requests in flight");
            }
        }
    }
}

/// Dropping a librdkafka producer joins its threads, which may be waiting for a token from the runtime.
impl Drop for NativeProducer {
    fn drop(&mut self) {
        let inner = self.inner.take();
        if let Err(error) = std::thread::Builder::new().spawn(move || drop(inner)) {
            debug!(id = self.id, %error, "Cannot start a thread to close a Kafka producer");
        }
    }
}

fn convert_headers(record: &Record) -> OwnedHeaders {
    let mut headers = OwnedHeaders::new_with_capacity(6);
    for (name, value) in record.headers() {
        headers =
            headers.insert(Header { key: str::from_utf8(name).unwrap_or_default(), value: Some(value) });
    }
    headers
}
