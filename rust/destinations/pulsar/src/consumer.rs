//! Consumes a topic for `keypulse tail`, with one consumer per partition that survives a broker's restart.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::DestinationError;
use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::{InitialPosition, SubType};
use pulsar::proto::{self, MessageIdData};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::debug;

use crate::cluster::Cluster;
use crate::connection::{Connection, EncodedEntry};
use crate::decoder::{ConsumedMessage, DecodeError, Decoder};
use crate::topic::TopicName;
use crate::wire::command;

/// How many messages a broker may send ahead.
const FLOW_PERMITS: u32 = 10_000;
/// For an entry whose number of messages is unknown. Too few permits would stall the consumer.
const PERMITS_PER_UNDECODABLE_ENTRY: u32 = 1000;
const EVENT_QUEUE_CAPACITY: usize = 64;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The ledger and entry ids by which the readers of the Java client name the two ends of a topic.
const EARLIEST_ID: u64 = u64::MAX;
const LATEST_ID: u64 = i64::MAX as u64;

#[derive(Clone)]
pub struct SubscriptionConfig {
    pub starts_at_earliest: bool,
    /// Without a name, the subscription is not durable, and the broker retains nothing for it.
    pub name: Option<String>,
}

pub enum ConsumerEvent {
    Entry(Entry),
    Warning(ConsumerWarning),
}

/// A problem after which the consumer continues by itself.
#[derive(Debug, thiserror::Error)]
pub enum ConsumerWarning {
    #[error("{partition}: an entry is skipped, because {cause}")]
    SkippedEntry { partition: Arc<str>, cause: DecodeError },
    #[error("{partition}: the broker has disconnected or has moved the topic; reconnecting")]
    Disconnected { partition: Arc<str> },
    #[error("{partition}: {cause}")]
    ReconnectFailed { partition: Arc<str>, cause: DestinationError },
}

pub struct Entry {
    pub partition: Arc<str>,
    pub messages: Vec<ConsumedMessage>,
    id: MessageIdData,
    connection: Arc<Connection>,
    consumer_id: u64,
}

impl Entry {
    /// Moves the subscription past this entry and all earlier ones.
    pub async fn acknowledge(self) -> Result<(), DestinationError> {
        let request_id = self.connection.allocate_id();
        let request = command!(Ack, ack: proto::CommandAck {
            consumer_id: self.consumer_id,
            ack_type: AckType::Cumulative.into(),
            message_id: vec![self.id],
            request_id: Some(request_id),
            ..Default::default()
        });
        self.connection.send_request(request_id, &request).await?;
        Ok(())
    }
}

pub(crate) async fn subscribe_to_topic(
    cluster: Arc<Cluster>,
    topic: TopicName,
    subscription: SubscriptionConfig,
) -> Result<mpsc::Receiver<ConsumerEvent>, DestinationError> {
    let (events, receiver) = mpsc::channel(EVENT_QUEUE_CAPACITY);
    let mut consumer = TopicConsumer { cluster, topic, subscription, events, partition_count: 0 };
    consumer.subscribe_to_new_partitions().await?;
    tokio::spawn(consumer.watch_partitions());
    Ok(receiver)
}

struct TopicConsumer {
    cluster: Arc<Cluster>,
    topic: TopicName,
    subscription: SubscriptionConfig,
    events: mpsc::Sender<ConsumerEvent>,
    /// How many partitions have a consumer.
    partition_count: usize,
}

impl TopicConsumer {
    async fn subscribe_to_new_partitions(&mut self) -> Result<(), DestinationError> {
        let partitions = self.cluster.list_partitions(&self.topic).await?;
        for partition in partitions.into_iter().skip(self.partition_count) {
            let mut consumer = PartitionConsumer {
                cluster: self.cluster.clone(),
                partition_name: partition.to_string().into(),
                partition,
                subscription: self.subscription.clone(),
                events: self.events.clone(),
                decoder: Decoder::default(),
                last_entry_id: None,
            };
            let session = consumer.subscribe().await?;
            tokio::spawn(consumer.run(session));
            self.partition_count += 1;
        }
        Ok(())
    }

    async fn watch_partitions(mut self) {
        // Everything in an added partition is newer than the subscription.
        self.subscription.starts_at_earliest = true;
        while !self.events.is_closed() {
            sleep(self.cluster.config().partition_check_interval).await;
            if let Err(error) = self.subscribe_to_new_partitions().await {
                debug!(topic = %self.topic, %error, "Cannot check the partitions of a Pulsar topic");
            }
        }
    }
}

struct PartitionConsumer {
    cluster: Arc<Cluster>,
    partition: TopicName,
    partition_name: Arc<str>,
    subscription: SubscriptionConfig,
    events: mpsc::Sender<ConsumerEvent>,
    decoder: Decoder,
    /// Where a non-durable subscription resumes after a reconnect.
    last_entry_id: Option<MessageIdData>,
}

/// A consumer that is registered with a broker.
struct Session {
    connection: Arc<Connection>,
    consumer_id: u64,
    entries: mpsc::UnboundedReceiver<EncodedEntry>,
}

impl Session {
    fn grant_permits(&self, message_permits: u32) {
        let flow = proto::CommandFlow { consumer_id: self.consumer_id, message_permits };
        self.connection.send_command(&command!(Flow, flow: flow));
    }

    /// The id of the last entry before the subscription's position.
    async fn fetch_position(&self) -> Result<Option<MessageIdData>, DestinationError> {
        let request_id = self.connection.allocate_id();
        let request = proto::CommandGetLastMessageId { consumer_id: self.consumer_id, request_id };
        let request = command!(GetLastMessageId, get_last_message_id: request);
        let response = self.connection.send_request(request_id, &request).await?;
        Ok(response.get_last_message_id_response.and_then(|ids| ids.consumer_mark_delete_position))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.remove_consumer(self.consumer_id);
    }
}

/// The receiver of the events has been dropped.
struct ReceiverClosed;

impl PartitionConsumer {
    async fn run(mut self, mut session: Session) -> Result<Infallible, ReceiverClosed> {
        loop {
            self.receive_entries(session).await?;
            self.emit_warning(ConsumerWarning::Disconnected { partition: self.partition_name.clone() })
                .await?;
            session = self.resubscribe().await?;
        }
    }

    async fn subscribe(&mut self) -> Result<Session, DestinationError> {
        let connection = self.cluster.connect_to_owner(&self.partition).await?;
        let consumer_id = connection.allocate_id();
        let request_id = connection.allocate_id();
        let session = Session { entries: connection.add_consumer(consumer_id), connection, consumer_id };
        let SubscriptionConfig { starts_at_earliest, name } = self.subscription.clone();
        let is_durable = name.is_some();
        let position = if starts_at_earliest { InitialPosition::Earliest } else { InitialPosition::Latest };
        let end_id = if starts_at_earliest { EARLIEST_ID } else { LATEST_ID };
        let end = MessageIdData { ledger_id: end_id, entry_id: end_id, ..Default::default() };
        let request = command!(Subscribe, subscribe: proto::CommandSubscribe {
            topic: self.partition.to_string(),
            subscription: name.unwrap_or_else(|| format!("keypulse-tail-{:016x}", fastrand::u64(..))),
            sub_type: SubType::Exclusive.into(),
            consumer_id,
            request_id,
            durable: Some(is_durable),
            start_message_id: (!is_durable).then(|| self.last_entry_id.clone().unwrap_or(end)),
            initial_position: Some(position.into()),
            force_topic_creation: Some(!self.cluster.config().validates_topics),
            ..Default::default()
        });
        session.connection.send_request(request_id, &request).await?;
        if self.last_entry_id.is_none() && !starts_at_earliest {
            match session.fetch_position().await {
                Ok(position) => self.last_entry_id = position,
                Err(error) => {
                    debug!(topic = %self.partition, %error, "Cannot get the position of a subscription")
                }
            }
        }
        Ok(session)
    }

    /// Retries until it succeeds, and reports each error that differs from the previous one.
    async fn resubscribe(&mut self) -> Result<Session, ReceiverClosed> {
        let mut previous_error = None;
        loop {
            sleep(RETRY_DELAY).await;
            let cause = match self.subscribe().await {
                Ok(session) => return Ok(session),
                Err(error) => error,
            };
            if previous_error.as_ref() != Some(&cause) {
                previous_error = Some(cause.clone());
                let partition = self.partition_name.clone();
                self.emit_warning(ConsumerWarning::ReconnectFailed { partition, cause }).await?;
            }
        }
    }

    /// Returns when the session ends.
    async fn receive_entries(&mut self, mut session: Session) -> Result<(), ReceiverClosed> {
        session.grant_permits(FLOW_PERMITS);
        // The broker starts a non-durable subscription with the given entry, which has been received already.
        let resumes_from_id = self.subscription.name.is_none() && self.partition.is_persistent;
        let resume_position = self.last_entry_id.as_ref().filter(|_| resumes_from_id).map(to_position);
        let mut used_permits = 0;
        while let Some(EncodedEntry { id, payload }) = session.entries.recv().await {
            let is_new = resume_position.is_none_or(|position| to_position(&id) > position);
            if is_new {
                self.last_entry_id = Some(id.clone());
            }
            let partition = self.partition_name.clone();
            match self.decoder.decode(payload) {
                Ok(messages) => {
                    used_permits += messages.len().max(1) as u32;
                    if is_new {
                        let connection = session.connection.clone();
                        let entry =
                            Entry { partition, messages, id, connection, consumer_id: session.consumer_id };
                        self.emit_event(ConsumerEvent::Entry(entry)).await?;
                    }
                }
                Err(cause) => {
                    used_permits += PERMITS_PER_UNDECODABLE_ENTRY;
                    self.emit_warning(ConsumerWarning::SkippedEntry { partition, cause }).await?;
                }
            }
            if used_permits >= FLOW_PERMITS / 2 {
                session.grant_permits(used_permits);
                used_permits = 0;
            }
        }
        Ok(())
    }

    async fn emit_warning(&self, warning: ConsumerWarning) -> Result<(), ReceiverClosed> {
        self.emit_event(ConsumerEvent::Warning(warning)).await
    }

    async fn emit_event(&self, event: ConsumerEvent) -> Result<(), ReceiverClosed> {
        self.events.send(event).await.map_err(|_| ReceiverClosed)
    }
}

/// Both ids are signed: entry -1 precedes the first entry of a ledger.
fn to_position(id: &MessageIdData) -> (i64, i64) {
    (id.ledger_id as i64, id.entry_id as i64)
}
