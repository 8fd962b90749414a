//! The producer of one topic: sends a batch's frames to the partitions, and collects their results.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use keypulse_destination::{
    DestinationError, ErrorKind, Producer, RecordStatus, Records, SendFuture, SendResult,
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use crate::cluster::Cluster;
use crate::encoder::Encoder;
use crate::error::create_too_large_error;
use crate::frame::{Frame, FrameStatus};
use crate::framer::{Framer, RoutedFrame};
use crate::partition::{PartitionProducer, ProducerHandle};
use crate::topic::TopicName;

pub(crate) struct TopicProducer {
    cluster: Arc<Cluster>,
    encoder: Arc<Mutex<Encoder>>,
    topic: String,
    /// Empty until the first lookup succeeds. `framer` has one sequencer for each.
    partitions: Vec<PartitionProducer>,
    framer: Framer,
    partitions_checked_at: Instant,
}

impl TopicProducer {
    pub fn new(cluster: Arc<Cluster>, encoder: Arc<Mutex<Encoder>>, topic: &str) -> Self {
        Self {
            framer: Framer::new(cluster.config().clone(), encoder.clone(), 0),
            cluster,
            encoder,
            topic: topic.into(),
            partitions: Vec::new(),
            partitions_checked_at: Instant::now(),
        }
    }

    async fn refresh_partitions(&mut self) -> Result<(), DestinationError> {
        let topic = TopicName::parse(&self.topic)?;
        self.partitions_checked_at = Instant::now();
        let names = self.cluster.list_partitions(&topic).await?;
        if self.partitions.iter().map(|partition| &partition.topic).eq(&names) {
            return Ok(());
        }
        // Keys move when the count changes, so it may change only while no frame can be in flight.
        if !self.framer.has_live_batches() || !self.partitions.iter().any(PartitionProducer::is_open) {
            debug!(%topic, partition_count = names.len(), "Using the partitions of a Pulsar topic");
            self.framer = Framer::new(self.cluster.config().clone(), self.encoder.clone(), names.len());
            self.partitions = names.into_iter().map(PartitionProducer::new).collect();
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        !self.partitions.is_empty() && self.partitions.iter().all(PartitionProducer::is_open)
    }

    /// `None` unless every partition has a producer.
    fn collect_handles(&self) -> Option<Vec<ProducerHandle>> {
        if self.partitions.is_empty() {
            return None;
        }
        self.partitions.iter().map(|partition| partition.handle().cloned()).collect()
    }
}

#[async_trait]
impl Producer for TopicProducer {
    async fn connect(&mut self) -> Result<(), DestinationError> {
        let cluster = self.cluster.clone();
        let _permit = cluster.topic_load_permits.acquire().await;
        if let Err(error) = self.refresh_partitions().await {
            if !self.is_open() {
                return Err(error);
            }
            debug!(topic = %self.topic, %error, "Cannot check the partitions of a Pulsar topic; keeping them");
        }
        let partitions = self.partitions.iter_mut().zip(&mut self.framer.sequencers);
        let results =
            join_all(partitions.map(|(partition, sequencer)| partition.connect(&cluster, sequencer))).await;
        results.into_iter().collect()
    }

    fn is_ready(&self) -> bool {
        self.is_open()
            && self.partitions_checked_at.elapsed() < self.cluster.config().partition_check_interval
    }

    fn send(&mut self, records: Records) -> SendFuture {
        let Some(producers) = self.collect_handles() else {
            let error =
                DestinationError::for_partition(ErrorKind::Disconnected, "the producer is not connected");
            return Box::pin(ready(SendResult::Failed(error)));
        };
        let frames = self.framer.frame_records(&records, |routed| {
            let producer = &producers[routed.partition];
            producer.connection.send_frame(producer.producer_id, routed.frame.clone());
        });
        let pending = PendingSend {
            producers,
            send_timeout: self.cluster.config().send_timeout,
            last_progress_at: Instant::now(),
        };
        Box::pin(pending.wait_for_result(frames, records.len()))
    }
}

struct PendingSend {
    /// By partition.
    producers: Vec<ProducerHandle>,
    send_timeout: Option<Duration>,
    /// The timeout counts from here.
    last_progress_at: Instant,
}

impl PendingSend {
    async fn wait_for_result(mut self, frames: Vec<RoutedFrame>, record_count: usize) -> SendResult {
        let mut statuses = None;
        for RoutedFrame { partition, frame } in frames {
            match self.wait_for_status(partition, &frame).await {
                FrameStatus::Failed(error) => return SendResult::Failed(error),
                FrameStatus::TooLarge => {
                    let statuses =
                        statuses.get_or_insert_with(|| vec![RecordStatus::Acknowledged; record_count]);
                    let error = create_too_large_error(frame.payload.len());
                    statuses[frame.record_indexes[0] as usize] = RecordStatus::Rejected(error);
                }
                FrameStatus::Acknowledged => {}
                FrameStatus::Pending => unreachable!("wait_for_status returns a result"),
            }
        }
        statuses.map_or(SendResult::Acknowledged, SendResult::PerRecord)
    }

    /// Never returns `Pending`.
    async fn wait_for_status(&mut self, partition: usize, frame: &Frame) -> FrameStatus {
        let ProducerHandle { connection, producer_id } = &self.producers[partition];
        loop {
            let status_changed = frame.status_changed.notified();
            let status = frame.status();
            if status != FrameStatus::Pending {
                return status;
            }
            let Some(send_timeout) = self.send_timeout else {
                status_changed.await;
                continue;
            };
            if timeout_at(self.last_progress_at + send_timeout, status_changed).await.is_ok() {
                continue;
            }
            match connection.last_acknowledged_at(*producer_id) {
                // A slow broker is still storing earlier frames, and a retry would make duplicates.
                Some(acknowledged_at) if acknowledged_at > self.last_progress_at => {
                    self.last_progress_at = acknowledged_at;
                }
                _ => {
                    let error = connection.handle_timeout(self.last_progress_at, "send-timeout-seconds");
                    connection.fail_producer(*producer_id, error.clone());
                    return FrameStatus::Failed(error);
                }
            }
        }
    }
}
