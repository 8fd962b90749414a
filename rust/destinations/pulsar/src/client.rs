//! The Pulsar destination of one route.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use keypulse_destination::{
    Destination, DestinationConfig, DestinationError, ErrorKind, Limits, Producer, TOPIC_NOT_CREATED_YET,
};
use keypulse_event::template::Escape;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::cluster::Cluster;
use crate::config::PulsarConfig;
use crate::consumer::{self, ConsumerEvent, SubscriptionConfig};
use crate::encoder::Encoder;
use crate::producer::TopicProducer;
use crate::topic::TopicName;

/// So many batches make up `max-pending-messages`, so that one fills while others are in flight.
const PENDING_BATCHES: usize = 3;

pub struct PulsarClient {
    cluster: Arc<Cluster>,
    /// Shared by all topics, since its buffers and tables are large.
    encoder: Arc<Mutex<Encoder>>,
}

impl DestinationConfig for PulsarConfig {
    fn build(&self) -> Arc<dyn Destination> {
        Arc::new(PulsarClient::new(self.clone()))
    }
}

impl PulsarClient {
    pub fn new(config: PulsarConfig) -> Self {
        Self { cluster: Arc::new(Cluster::new(config)), encoder: Arc::default() }
    }

    /// The topics of `namespace`, each with its number of partitions. The service URL must be an HTTP one.
    pub async fn list_topics(&self, namespace: &str) -> Result<BTreeMap<String, u32>, DestinationError> {
        self.cluster.list_topics(namespace).await
    }

    /// Returns once every partition has a consumer. The consumers reconnect by themselves.
    pub async fn subscribe(
        &self,
        topic: TopicName,
        subscription: SubscriptionConfig,
    ) -> Result<mpsc::Receiver<ConsumerEvent>, DestinationError> {
        consumer::subscribe_to_topic(self.cluster.clone(), topic, subscription).await
    }
}

#[async_trait]
impl Destination for PulsarClient {
    fn limits(&self) -> Limits {
        let config = self.cluster.config();
        Limits {
            max_pending_records: config.max_pending_messages,
            // The `batching-` options limit the frames that the producer divides a batch into.
            max_batch_records: config.max_pending_messages.div_ceil(PENDING_BATCHES),
            linger: config.linger,
            max_in_flight: usize::MAX,
            idle_timeout: config.idle_timeout,
            ..Limits::default()
        }
    }

    fn address_escape(&self) -> Escape {
        self.cluster.config().topic_escape.to_function()
    }

    fn describe_partition(&self, topic: &str) -> Option<String> {
        Some(format!("topic {topic}"))
    }

    async fn check_health(
        self: Arc<Self>,
        topic: &str,
        _: &[(&str, &str)],
    ) -> Result<String, DestinationError> {
        let config = self.cluster.config();
        let may_create_topic = !config.validates_topics;
        // With validation, a producer creates no topic.
        let probe = Self::new(PulsarConfig { validates_topics: true, ..PulsarConfig::clone(config) });
        if may_create_topic && !probe.cluster.query_validation_support().await? {
            return Ok("the broker is too old to be asked for a topic without creating it".into());
        }
        match TopicProducer::new(probe.cluster.clone(), probe.encoder, topic).connect().await {
            Ok(()) => Ok("the topic exists, and accepts a producer".into()),
            Err(error) if may_create_topic && error.kind == ErrorKind::NotFound => {
                // A lookup creates nothing, and fails if the namespace is missing too.
                probe.cluster.connect_to_owner(&TopicName::parse(topic)?).await?;
                Ok(TOPIC_NOT_CREATED_YET.into())
            }
            Err(error) => Err(error),
        }
    }

    fn create_producer(self: Arc<Self>, topic: &str) -> Box<dyn Producer> {
        Box::new(TopicProducer::new(self.cluster.clone(), self.encoder.clone(), topic))
    }
}
