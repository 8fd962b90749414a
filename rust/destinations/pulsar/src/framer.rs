//! Divides a batch into frames by partition and ordering key, and reuses them for a retry. It does no I/O.
//!
//! A frame holds records of one ordering key only, which keeps it safe for Key_Shared consumers. The records of
//! one key keep their order.

use std::sync::Arc;

use keypulse_destination::Records;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::PulsarConfig;
use crate::encoder::Encoder;
use crate::frame::{Frame, FrameStatus};
use crate::routing::select_ordering_key;
use crate::sequencer::{FrameRequest, Sequencer};

#[derive(Clone)]
pub(crate) struct RoutedFrame {
    pub partition: usize,
    pub frame: Arc<Frame>,
}

/// The frames of a batch's last attempt.
struct FramedBatch {
    frames: Vec<RoutedFrame>,
    /// Which records of the batch the attempt had.
    batch_indexes: Vec<u32>,
    layout_token: Arc<()>,
}

#[derive(Clone, Copy)]
struct RoutedRecord {
    index: u32,
    partition: u32,
    ordering_key: Option<u32>,
}

/// Serves one topic for as long as its number of partitions is unchanged.
pub(crate) struct Framer {
    config: Arc<PulsarConfig>,
    encoder: Arc<Mutex<Encoder>>,
    /// By partition.
    pub sequencers: Vec<Sequencer>,
    /// Each batch that has frames from this framer holds a clone.
    layout_token: Arc<()>,
}

impl Framer {
    pub fn new(config: Arc<PulsarConfig>, encoder: Arc<Mutex<Encoder>>, partition_count: usize) -> Self {
        let sequencers = (0..partition_count).map(|_| Sequencer::new(config.clone())).collect();
        Self { config, encoder, sequencers, layout_token: Arc::default() }
    }

    /// Whether the engine still holds a batch that was framed here.
    pub fn has_live_batches(&self) -> bool {
        Arc::strong_count(&self.layout_token) > 1
    }

    /// Returns all frames of `records`, and calls `send` in order for those that must go to the broker. On a
    /// retry, only failed frames are sent: unchanged if that is safe, and otherwise with new sequence ids.
    pub fn frame_records(
        &mut self,
        records: &Records,
        mut send: impl FnMut(&RoutedFrame),
    ) -> Vec<RoutedFrame> {
        let retry_state = records.retry_state::<Mutex<Option<FramedBatch>>>();
        let batch_indexes: Vec<_> =
            (0..records.len()).map(|index| records.batch_index(index) as u32).collect();
        let previous_attempt = retry_state.lock().take().filter(|attempt| {
            Arc::ptr_eq(&attempt.layout_token, &self.layout_token) && attempt.batch_indexes == batch_indexes
        });
        let mut frames = Vec::new();
        if let Some(attempt) = previous_attempt {
            for routed in attempt.frames {
                if !matches!(routed.frame.status(), FrameStatus::Failed(_)) {
                    frames.push(routed);
                } else if self.sequencers[routed.partition].try_resend(&routed.frame) {
                    send(&routed);
                    frames.push(routed);
                } else {
                    let indexes = routed.frame.record_indexes.iter().copied();
                    frames.extend(self.build_frames(records, indexes, &mut send));
                }
            }
        } else {
            frames = self.build_frames(records, 0..records.len() as u32, &mut send);
        }
        let layout_token = self.layout_token.clone();
        *retry_state.lock() = Some(FramedBatch { frames: frames.clone(), batch_indexes, layout_token });
        frames
    }

    fn build_frames(
        &mut self,
        records: &Records,
        indexes: impl Iterator<Item = u32>,
        send: &mut impl FnMut(&RoutedFrame),
    ) -> Vec<RoutedFrame> {
        // Records without a key go to another partition and ordering key with each batch.
        let random_key: [u8; 4] = std::array::from_fn(|_| fastrand::u8(..128));
        let get_key = |index: u32| records.get(index as usize).key.unwrap_or(&random_key);
        let mut routed_records: Vec<_> =
            indexes.map(|index| self.route_record(index, get_key(index))).collect();
        // Without ordering keys, each key is a group of its own.
        let get_group = |record: &RoutedRecord| match record.ordering_key {
            Some(ordering_key) => (record.partition, ordering_key, None),
            None => (record.partition, 0, Some(get_key(record.index))),
        };
        // With fewer records than ordering keys there is little to group, so they keep their order across keys.
        let min_sorted_count = (self.config.ordering_key_count as usize).max(1) + 1;
        if routed_records.len() >= min_sorted_count && self.config.max_batch_messages > 1 {
            routed_records.sort_by_key(get_group);
        }

        let status_changed = Arc::<Notify>::default();
        let mut frames = Vec::new();
        let mut record_indexes = Vec::new();
        for mut group in routed_records.chunk_by(|left, right| get_group(left) == get_group(right)) {
            let partition = group[0].partition as usize;
            let ordering_key = group[0].ordering_key;
            while !group.is_empty() {
                let (chunk, remainder) = group.split_at(self.count_fitting_records(records, group));
                group = remainder;
                record_indexes.clear();
                record_indexes.extend(chunk.iter().map(|record| record.index));
                let request = FrameRequest {
                    records,
                    record_indexes: &record_indexes,
                    ordering_key,
                    encoder: &self.encoder,
                    status_changed: &status_changed,
                };
                self.sequencers[partition].build_frames(request, &mut |frame| {
                    let routed = RoutedFrame { partition, frame };
                    if routed.frame.status() == FrameStatus::Pending {
                        send(&routed);
                    }
                    frames.push(routed);
                });
            }
        }
        frames
    }

    fn route_record(&self, index: u32, key: &[u8]) -> RoutedRecord {
        let partition_count = self.sequencers.len() as u32;
        let partition = self.config.hashing_scheme.select_partition(key, partition_count);
        let key_count = self.config.ordering_key_count;
        let ordering_key =
            (key_count > 0).then(|| select_ordering_key(key, key_count, partition, partition_count));
        RoutedRecord { index, partition, ordering_key }
    }

    /// How many records from the start of `group` fit the batching limits. At least one does.
    fn count_fitting_records(&self, records: &Records, group: &[RoutedRecord]) -> usize {
        let mut record_count = 0;
        let mut body_bytes = 0;
        for record in group.iter().take(self.config.max_batch_messages) {
            body_bytes += records.get(record.index as usize).body.len();
            if record_count > 0 && body_bytes > self.config.max_batch_bytes {
                break;
            }
            record_count += 1;
        }
        record_count
    }
}
