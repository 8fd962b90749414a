//! Publishes the records of one partition, and converts the broker's confirms to statuses.
//!
//! The broker can reject a message and accept the next one, which would reorder them. Where that is likely,
//! each attempt has one message: for the first of a producer, after a failure, and for a while after a
//! `basic.nack`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use keypulse_destination::{
    DestinationError, ErrorKind, Producer, RecordStatus, Records, SendFuture, SendResult,
};
use tokio::time::timeout;

use crate::config::UnroutablePolicy;
use crate::confirms::{Confirm, ConfirmTracker};
use crate::connection::Channel;
use crate::error::ChannelError;
use crate::message::{EncodeError, MessageEncoder};
use crate::pool::{ChannelPool, ConfirmChannel, Session};

/// A queue that was full is likely to be full again soon.
const SINGLE_SENDS_AFTER_NACK: usize = 1024;

pub(crate) struct RabbitMqProducer {
    publisher: Arc<Publisher>,
}

struct Publisher {
    pool: Arc<ChannelPool>,
    exchange: String,
    /// How many of the next attempts have only one message.
    remaining_single_sends: AtomicUsize,
}

/// The first `record_count` records of a call, which are published together.
struct Attempt {
    record_count: usize,
    /// The records that were not published, by index.
    encode_errors: BTreeMap<usize, EncodeError>,
    tracker: ConfirmTracker,
}

impl RabbitMqProducer {
    pub fn new(pool: Arc<ChannelPool>, exchange: &str) -> Self {
        let publisher =
            Publisher { pool, exchange: exchange.into(), remaining_single_sends: AtomicUsize::new(1) };
        Self { publisher: Arc::new(publisher) }
    }
}

impl Producer for RabbitMqProducer {
    fn send(&mut self, records: Records) -> SendFuture {
        let publisher = self.publisher.clone();
        Box::pin(async move { publisher.send_records(&records).await })
    }
}

impl Publisher {
    async fn send_records(&self, records: &Records) -> SendResult {
        let (session, mut channel) = match self.pool.acquire_channel().await {
            Ok(acquired) => acquired,
            Err(error) => return self.handle_failure(Vec::new(), error, records),
        };
        let mut attempt = self.publish_records(&session, &mut channel, records);
        let wait_result = self.wait_for_confirms(&mut channel.channel, &mut attempt.tracker).await;
        let record_count = attempt.record_count;
        let mut statuses = Vec::with_capacity(record_count);
        let confirm_result = self.collect_statuses(attempt, records, &mut statuses);
        match (wait_result, confirm_result) {
            (Err(ChannelError::MessageTooLarge { max_body_bytes, error }), _) => {
                session.max_body_bytes.store(max_body_bytes, Relaxed);
                statuses.resize(record_count, RecordStatus::BatchRejected(error));
                SendResult::PerRecord(statuses)
            }
            (Err(ChannelError::Other(error)), _) => self.handle_failure(statuses, error, records),
            (Ok(()), Err(error)) => {
                session.release_channel(channel);
                self.handle_failure(statuses, error, records)
            }
            (Ok(()), Ok(())) => {
                session.release_channel(channel);
                let acknowledged = statuses.iter().filter(|status| **status == RecordStatus::Acknowledged);
                if acknowledged.count() == records.len() {
                    SendResult::Acknowledged
                } else {
                    SendResult::PerRecord(statuses)
                }
            }
        }
    }

    /// Every record after those in `statuses` fails with `error`.
    fn handle_failure(
        &self,
        mut statuses: Vec<RecordStatus>,
        error: DestinationError,
        records: &Records,
    ) -> SendResult {
        self.remaining_single_sends.fetch_max(1, Relaxed);
        if statuses.is_empty() {
            return SendResult::Failed(error);
        }
        statuses.resize(records.len(), RecordStatus::Failed(error));
        SendResult::PerRecord(statuses)
    }

    fn publish_records(&self, session: &Session, channel: &mut ConfirmChannel, records: &Records) -> Attempt {
        let is_single =
            self.remaining_single_sends.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
        let record_count = if is_single.is_ok() { 1 } else { records.len() };
        let encoder = MessageEncoder {
            config: &self.pool.config,
            exchange: &self.exchange,
            channel_id: channel.channel.id,
            max_frame_bytes: session.connection.limits.frame_max as usize,
            max_body_bytes: session.max_body_bytes.load(Relaxed),
        };
        let mut encode_errors = BTreeMap::new();
        channel.channel.send_frames(|buffer| {
            for index in 0..record_count {
                if let Err(error) = encoder.write_message(buffer, &records.get(index)) {
                    encode_errors.insert(index, error);
                }
            }
        });
        let message_count = record_count - encode_errors.len();
        let tracker = ConfirmTracker::new(channel.next_delivery_tag, message_count);
        channel.next_delivery_tag += message_count as u64;
        Attempt { record_count, encode_errors, tracker }
    }

    async fn wait_for_confirms(
        &self,
        channel: &mut Channel,
        tracker: &mut ConfirmTracker,
    ) -> Result<(), ChannelError> {
        let receive_confirms = async {
            while !tracker.is_complete() {
                tracker.handle_method(channel.receive_method().await?);
            }
            Ok(())
        };
        timeout(self.pool.config.confirm_timeout, receive_confirms).await.unwrap_or_else(|_| {
            let message = "timeout: the broker has not confirmed the messages in time";
            Err(DestinationError::for_partition(ErrorKind::Timeout, message).into())
        })
    }

    /// Appends the final statuses, up to the first record that must be sent again.
    fn collect_statuses(
        &self,
        mut attempt: Attempt,
        records: &Records,
        statuses: &mut Vec<RecordStatus>,
    ) -> Result<(), DestinationError> {
        let mut returned_keys = std::mem::take(&mut attempt.tracker.returned_keys);
        // A return has no delivery tag, and these messages share their routing key, so any may be the one.
        if self.pool.config.unroutable == UnroutablePolicy::Wait && !returned_keys.is_empty() {
            let message = "the message is unroutable: no queue is bound for its routing key";
            return Err(DestinationError::for_partition(ErrorKind::NotFound, message));
        }
        let mut confirms = attempt.tracker.leading_confirms();
        for index in 0..attempt.record_count {
            if let Some(error) = attempt.encode_errors.remove(&index) {
                statuses.push(RecordStatus::Rejected(error.into()));
                continue;
            }
            match confirms.next() {
                None => break,
                Some(Confirm::Nack) => {
                    self.remaining_single_sends.store(SINGLE_SENDS_AFTER_NACK, Relaxed);
                    let message = "a queue has rejected the message (basic.nack)";
                    return Err(DestinationError::for_partition(ErrorKind::Throttled, message));
                }
                Some(Confirm::Ack) => {
                    let routing_key = records.get(index).key.unwrap_or_default();
                    match returned_keys.pop_front_if(|key| key.as_str().as_bytes() == routing_key) {
                        Some(_) => statuses.push(RecordStatus::Unroutable),
                        None => statuses.push(RecordStatus::Acknowledged),
                    }
                }
            }
        }
        Ok(())
    }
}
