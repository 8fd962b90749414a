//! librdkafka's mock cluster with one topic. It does not check the sequence numbers of an idempotent
//! producer, so it always behaves as a broker that has not seen the producer before.

use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::{Batch, DestinationConfig, Producer, RecordStatus, Records, SendResult};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::config::KafkaConfig;

pub const TOPIC: &str = "events";
pub const BROKER_ID: i32 = 1;
const READ_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Fixture {
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    pub config: KafkaConfig,
    partition_count: i32,
}

impl Fixture {
    pub fn new(partition_count: i32, properties: &[(&str, &str)]) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic(TOPIC, partition_count, 1).unwrap();
        let mut config = KafkaConfig::new(cluster.bootstrap_servers());
        for &(name, value) in properties {
            config.properties.insert(name.into(), value.into());
        }
        Self { cluster, config, partition_count }
    }

    pub fn create_producer(&self) -> Box<dyn Producer> {
        self.config.build().create_producer(TOPIC)
    }

    pub fn fail_next_requests(&self, errors: &[RDKafkaRespErr]) {
        self.cluster.request_errors(RDKafkaApiKey::Produce, errors);
    }

    /// The bodies in the topic, one partition after the other.
    pub fn read_bodies(&self) -> Vec<String> {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.config.servers)
            .set("group.id", "test")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "10")
            .create()
            .unwrap();
        let mut assignment = TopicPartitionList::new();
        let mut record_count = 0;
        for partition in 0..self.partition_count {
            let (_, end_offset) = consumer.fetch_watermarks(TOPIC, partition, READ_TIMEOUT).unwrap();
            record_count += end_offset;
            assignment.add_partition_offset(TOPIC, partition, Offset::Offset(0)).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        let mut messages = Vec::new();
        for _ in 0..record_count {
            messages.push(consumer.poll(READ_TIMEOUT).unwrap().unwrap().detach());
        }
        messages.sort_by_key(Message::partition);
        messages.iter().map(|message| String::from_utf8_lossy(message.payload().unwrap()).into()).collect()
    }
}

pub fn create_batch(keys_and_bodies: &[(&str, &str)]) -> Arc<Batch> {
    let mut batch = Batch::default();
    for (key, body) in keys_and_bodies {
        batch.push_encoded(Some(key.as_bytes()), &[], body.as_bytes());
    }
    Arc::new(batch)
}

pub async fn send_records(producer: &mut dyn Producer, records: Records) -> SendResult {
    if !producer.is_ready() {
        producer.connect().await.unwrap();
    }
    producer.send(records).await
}

/// Retries and isolates as the engine does, and returns the final status of each record.
pub async fn deliver_batch(producer: &mut dyn Producer, batch: &Arc<Batch>) -> Vec<RecordStatus> {
    let mut statuses = vec![RecordStatus::NotSent; batch.len()];
    for _ in 0..100 {
        let is_isolated = |index: &u32| matches!(statuses[*index as usize], RecordStatus::BatchRejected(_));
        let pending: Vec<u32> = (0..batch.len() as u32)
            .filter(|&index| !matches!(statuses[index as usize], RecordStatus::Acknowledged))
            .filter(|&index| !matches!(statuses[index as usize], RecordStatus::Rejected(_)))
            .collect();
        let records = match pending.first() {
            None => return statuses,
            Some(index) if is_isolated(index) => Records::isolated(batch.clone(), *index),
            Some(_) => Records::subset(
                batch.clone(),
                pending.into_iter().take_while(|index| !is_isolated(index)).collect(),
            ),
        };
        let attempt_statuses = match send_records(producer, records.clone()).await {
            SendResult::Acknowledged => vec![RecordStatus::Acknowledged; records.len()],
            SendResult::Failed(error) => vec![RecordStatus::Failed(error); records.len()],
            SendResult::BatchRejected(error) => vec![RecordStatus::BatchRejected(error); records.len()],
            SendResult::PerRecord(statuses) => statuses,
        };
        for (index, status) in attempt_statuses.into_iter().enumerate() {
            statuses[records.batch_index(index)] = status;
        }
    }
    panic!("the batch is not delivered after 100 attempts: {statuses:?}");
}
