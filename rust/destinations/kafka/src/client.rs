//! A running Kafka destination. Each topic is one partition of the route.

use std::sync::Arc;

use async_trait::async_trait;
use keypulse_destination::{
    Destination, DestinationConfig, DestinationError, Limits, Producer, TOPIC_NOT_CREATED_YET,
};
use keypulse_event::template::Escape;
use rdkafka::error::RDKafkaErrorCode;

use crate::config::KafkaConfig;
use crate::error::convert_topic_error;
use crate::native::ProducerMode;
use crate::pool::ProducerPool;
use crate::producer::KafkaProducer;

struct KafkaClient {
    pool: Arc<ProducerPool>,
}

impl DestinationConfig for KafkaConfig {
    fn build(&self) -> Arc<dyn Destination> {
        Arc::new(KafkaClient { pool: Arc::new(ProducerPool::new(self.clone())) })
    }
}

#[async_trait]
impl Destination for KafkaClient {
    fn limits(&self) -> Limits {
        Limits {
            max_pending_records: 16_384,
            max_batch_records: 4096,
            // After a rejection, a second batch would reach the next producer before the rest of the first.
            max_in_flight: 1,
            ..Limits::default()
        }
    }

    fn address_escape(&self) -> Escape {
        self.pool.config.topic_escape.to_function()
    }

    fn describe_partition(&self, topic: &str) -> Option<String> {
        Some(format!("topic {topic}"))
    }

    async fn check_health(
        self: Arc<Self>,
        topic: &str,
        _headers: &[(&str, &str)],
    ) -> Result<String, DestinationError> {
        let mut config = self.pool.config.clone();
        config.properties.insert("allow.auto.create.topics".into(), "false".into());
        let pool = ProducerPool::new(config);
        let producer = pool.acquire_producer(ProducerMode::Shared).await?;
        match pool.fetch_partition_count(producer, topic).await? {
            Ok(_) => Ok("the topic exists".into()),
            Err(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(TOPIC_NOT_CREATED_YET.into()),
            Err(code) => Err(convert_topic_error(code)),
        }
    }

    fn create_producer(self: Arc<Self>, topic: &str) -> Box<dyn Producer> {
        Box::new(KafkaProducer::new(self.pool.clone(), topic))
    }
}
