//! A frame: the payload of one `Send` command, which the broker stores as one entry.

use std::sync::Arc;

use keypulse_destination::DestinationError;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Its bytes never change, so that a broker can recognize a duplicate.
pub(crate) struct Frame {
    pub producer_name: Arc<str>,
    /// That of the first message. Each further message has the next id.
    pub sequence_id: u64,
    /// The indexes of its messages in the `Records` that it was built from.
    pub record_indexes: Vec<u32>,
    pub payload: Vec<u8>,
    pub status: Mutex<FrameStatus>,
    /// Shared by the frames that were built together.
    pub status_changed: Arc<Notify>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FrameStatus {
    Pending,
    Acknowledged,
    /// Final: the frame's only message exceeds the limit of the broker or the topic.
    TooLarge,
    /// The frame may or may not have been stored.
    Failed(DestinationError),
}

impl Frame {
    pub fn status(&self) -> FrameStatus {
        self.status.lock().clone()
    }

    pub fn set_status(&self, status: FrameStatus) {
        *self.status.lock() = status;
        self.status_changed.notify_waiters();
    }

    pub fn last_sequence_id(&self) -> u64 {
        self.sequence_id + self.record_indexes.len() as u64 - 1
    }
}
