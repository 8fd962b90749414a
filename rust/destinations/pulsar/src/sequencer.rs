//! Assigns the sequence ids of one partition, so that deduplication drops duplicates and nothing else. It does
//! no I/O.
//!
//! A broker with deduplication acknowledges, without storing it, any frame whose sequence id is at or below the
//! last one that it has stored for the producer's name. A *session* lasts from one registration of the producer
//! to its closing. The invariants under one name are:
//!
//! 1. Within a session, ids only increase.
//! 2. An id is only ever sent with the same bytes.
//! 3. A frame is not resent once a later frame may have been stored without it. Its records get new ids.
//!
//! A name is random, and lives no longer than its `Sequencer`.

use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::Records;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::config::PulsarConfig;
use crate::encoder::{Encoder, FrameMetadata};
use crate::frame::{Frame, FrameStatus};
use crate::pipeline::CloseReason;

/// A topic's own size limit may be raised, so what was learned about it expires.
pub(crate) const TOPIC_LIMIT_LIFETIME: Duration = Duration::from_secs(600);

/// What the broker reports when a producer registers.
#[derive(Clone, Default)]
pub(crate) struct SessionInfo {
    /// The last id that the broker has stored for the producer's name, if it deduplicates.
    pub last_sequence_id: Option<u64>,
    pub max_message_bytes: usize,
    pub schema_version: Option<Vec<u8>>,
}

/// Records of one ordering key, to be encoded together.
#[derive(Clone, Copy)]
pub(crate) struct FrameRequest<'a> {
    pub records: &'a Records,
    pub record_indexes: &'a [u32],
    pub ordering_key: Option<u32>,
    pub encoder: &'a Mutex<Encoder>,
    pub status_changed: &'a Arc<Notify>,
}

struct TopicLimit {
    max_frame_bytes: usize,
    learned_at: Instant,
}

pub(crate) struct Sequencer {
    config: Arc<PulsarConfig>,
    producer_name: Arc<str>,
    session: SessionInfo,
    next_sequence_id: u64,
    /// The lowest id that may be sent in this session.
    min_sequence_id: u64,
    /// Frames below this id may not be resent in any session, because newer frames were sent ahead of them.
    overtaken_below: u64,
    /// From the last session, until the next one starts.
    rejected_sequence_id: Option<u64>,
    topic_limit: Option<TopicLimit>,
}

impl Sequencer {
    pub fn new(config: Arc<PulsarConfig>) -> Self {
        Self {
            producer_name: generate_name(&config),
            config,
            session: SessionInfo::default(),
            next_sequence_id: 0,
            min_sequence_id: 0,
            overtaken_below: 0,
            rejected_sequence_id: None,
            topic_limit: None,
        }
    }

    pub fn producer_name(&self) -> &str {
        &self.producer_name
    }

    /// Returns false if the broker would take a rejected frame for a duplicate. The producer then has a new
    /// name, and must register again.
    #[must_use]
    pub fn try_start_session(&mut self, session: SessionInfo) -> bool {
        if let Some(rejected_id) = self.rejected_sequence_id.take()
            && session.last_sequence_id.is_some_and(|last_id| last_id >= rejected_id)
        {
            self.producer_name = generate_name(&self.config);
            return false;
        }
        self.session = session;
        self.min_sequence_id = self.overtaken_below;
        true
    }

    pub fn end_session(&mut self, reason: &CloseReason) {
        self.rejected_sequence_id = reason.rejected_sequence_id;
        if let Some(frame_bytes) = reason.oversized_frame_bytes {
            self.topic_limit =
                Some(TopicLimit { max_frame_bytes: frame_bytes / 2, learned_at: Instant::now() });
        }
    }

    /// Returns whether a failed frame may be sent again unchanged. If so, it is pending again, and the caller
    /// must send it.
    #[must_use]
    pub fn try_resend(&mut self, frame: &Frame) -> bool {
        let is_safe = frame.producer_name == self.producer_name
            && frame.sequence_id >= self.min_sequence_id
            && frame.payload.len() <= self.session.max_message_bytes
            && !self.needs_split(frame.record_indexes.len(), frame.payload.len());
        if is_safe {
            self.min_sequence_id = frame.last_sequence_id() + 1;
            frame.set_status(FrameStatus::Pending);
        }
        is_safe
    }

    /// Encodes the records as one frame, or as several if one would be too large. The caller must send the
    /// frames that are pending, in order.
    pub fn build_frames(&mut self, request: FrameRequest, on_frame: &mut impl FnMut(Arc<Frame>)) {
        let indexes = request.record_indexes;
        let metadata = FrameMetadata {
            producer_name: &self.producer_name,
            sequence_id: self.next_sequence_id,
            schema_version: self.session.schema_version.as_deref(),
            ordering_key: request.ordering_key,
        };
        let payload =
            request.encoder.lock().encode(request.records, indexes, &metadata, self.config.compression);
        if self.needs_split(indexes.len(), payload.len()) {
            let (first_half, second_half) = indexes.split_at(indexes.len() / 2);
            self.build_frames(FrameRequest { record_indexes: first_half, ..request }, on_frame);
            self.build_frames(FrameRequest { record_indexes: second_half, ..request }, on_frame);
            return;
        }
        let sequence_id = self.next_sequence_id;
        // A broker closes the connection on a frame over its limit, so that frame is never sent.
        let status = if payload.len() > self.session.max_message_bytes {
            FrameStatus::TooLarge
        } else {
            self.consume_sequence_ids(indexes.len() as u64);
            FrameStatus::Pending
        };
        on_frame(Arc::new(Frame {
            producer_name: self.producer_name.clone(),
            sequence_id,
            record_indexes: indexes.into(),
            payload,
            status: Mutex::new(status),
            status_changed: request.status_changed.clone(),
        }));
    }

    fn consume_sequence_ids(&mut self, count: u64) {
        let skips_earlier_ids = self.min_sequence_id < self.next_sequence_id;
        if skips_earlier_ids {
            self.overtaken_below = self.next_sequence_id;
        }
        self.next_sequence_id += count;
        self.min_sequence_id = self.next_sequence_id;
    }

    fn needs_split(&self, message_count: usize, frame_bytes: usize) -> bool {
        let exceeds_topic_limit = self.topic_limit.as_ref().is_some_and(|limit| {
            frame_bytes > limit.max_frame_bytes && limit.learned_at.elapsed() < TOPIC_LIMIT_LIFETIME
        });
        message_count > 1 && (exceeds_topic_limit || frame_bytes > self.session.max_message_bytes)
    }
}

/// Unique, so that nodes with the same configuration, restarts and copied spools never share sequence ids.
fn generate_name(config: &PulsarConfig) -> Arc<str> {
    format!("{}-{:016x}", config.producer_name_prefix, fastrand::u64(..)).into()
}
