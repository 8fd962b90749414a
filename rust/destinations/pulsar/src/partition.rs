//! Keeps the producer of one partition registered with the broker that serves it.

use std::sync::Arc;

use keypulse_destination::DestinationError;
use pulsar::proto;
use tracing::debug;

use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::pipeline::CloseReason;
use crate::sequencer::{Sequencer, SessionInfo};
use crate::topic::TopicName;
use crate::wire::command;

/// Identifies a registered producer.
#[derive(Clone)]
pub(crate) struct ProducerHandle {
    pub connection: Arc<Connection>,
    pub producer_id: u64,
}

/// Closes the producer when it is dropped.
struct Registration {
    handle: ProducerHandle,
}

impl Registration {
    fn close_reason(&self) -> Option<CloseReason> {
        self.handle.connection.close_reason(self.handle.producer_id)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.handle.connection.remove_producer(self.handle.producer_id);
    }
}

pub(crate) struct PartitionProducer {
    pub topic: TopicName,
    /// Increases with each registration, so that the broker replaces a stale producer of the same name.
    epoch: u64,
    registration: Option<Registration>,
}

impl PartitionProducer {
    pub fn new(topic: TopicName) -> Self {
        Self { topic, epoch: 0, registration: None }
    }

    /// `None` until [`connect`](Self::connect) succeeds. The producer may have been closed since.
    pub fn handle(&self) -> Option<&ProducerHandle> {
        self.registration.as_ref().map(|registration| &registration.handle)
    }

    pub fn is_open(&self) -> bool {
        self.registration.as_ref().is_some_and(|registration| registration.close_reason().is_none())
    }

    pub async fn connect(
        &mut self,
        cluster: &Cluster,
        sequencer: &mut Sequencer,
    ) -> Result<(), DestinationError> {
        if let Some(registration) = &self.registration {
            let Some(reason) = registration.close_reason() else { return Ok(()) };
            debug!(topic = %self.topic, error = %reason.error, "Reconnecting a Pulsar producer");
            sequencer.end_session(&reason);
            self.registration = None;
        }
        loop {
            let (registration, session) = self.register(cluster, sequencer.producer_name()).await?;
            if sequencer.try_start_session(session) {
                self.registration = Some(registration);
                return Ok(());
            }
            debug!(topic = %self.topic, "Renaming a Pulsar producer after a rejected frame");
        }
    }

    async fn register(
        &mut self,
        cluster: &Cluster,
        producer_name: &str,
    ) -> Result<(Registration, SessionInfo), DestinationError> {
        let connection = cluster.connect_to_owner(&self.topic).await?;
        let producer_id = connection.add_producer();
        let registration =
            Registration { handle: ProducerHandle { connection: connection.clone(), producer_id } };
        self.epoch += 1;
        let schema = cluster.config().json_schema.as_ref().map(|avro_record| proto::Schema {
            name: self.topic.local_name.clone(),
            schema_data: avro_record.clone().into_bytes(),
            r#type: proto::schema::Type::Json.into(),
            properties: Vec::new(),
        });
        let request_id = connection.allocate_id();
        let request = command!(Producer, producer: proto::CommandProducer {
            topic: self.topic.to_string(),
            producer_id,
            request_id,
            producer_name: Some(producer_name.into()),
            epoch: Some(self.epoch),
            schema,
            ..Default::default()
        });
        let response =
            connection.send_request(request_id, &request).await?.producer_success.unwrap_or_default();
        let session = SessionInfo {
            // The broker reports -1 if it has none.
            last_sequence_id: response.last_sequence_id().try_into().ok(),
            max_message_bytes: connection.max_message_bytes,
            schema_version: response.schema_version.filter(|version| !version.is_empty()),
        };
        Ok((registration, session))
    }
}
