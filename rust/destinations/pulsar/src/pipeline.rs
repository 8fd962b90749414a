//! The frames of one registered producer that wait for the broker's response. It does no I/O.
//!
//! ```text
//! open ──(size rejection of a frame behind pending ones)──► draining ──(those are acknowledged)──► closed
//!   └──(any other rejection, a missing acknowledgement, a timeout, a lost connection)────────────────┘
//! ```
//!
//! Every frame gets exactly one status other than `Pending`. Closing fails all pending frames and all later ones.

use std::collections::VecDeque;
use std::sync::Arc;

use keypulse_destination::{DestinationError, ErrorKind};
use pulsar::proto::CommandSendError;
use tokio::time::Instant;

use crate::error::{convert_server_error, is_size_rejection, is_undecided_duplicate};
use crate::frame::{Frame, FrameStatus};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CloseReason {
    pub error: DestinationError,
    /// The id of a frame that the broker has not stored, although it may have stored later ones.
    pub rejected_sequence_id: Option<u64>,
    /// The size of a frame of several messages that exceeds the topic's limit.
    pub oversized_frame_bytes: Option<usize>,
}

impl From<DestinationError> for CloseReason {
    fn from(error: DestinationError) -> Self {
        Self { error, rejected_sequence_id: None, oversized_frame_bytes: None }
    }
}

#[derive(Default)]
enum State {
    #[default]
    Open,
    /// A size rejection has overtaken the acknowledgements of earlier frames, which are still to come.
    Draining(CloseReason),
    Closed(CloseReason),
}

#[derive(Default)]
pub(crate) struct Pipeline {
    state: State,
    /// Oldest first, which is the order of acknowledgements.
    frames: VecDeque<Arc<Frame>>,
    /// How many of `frames` have been written.
    written_count: usize,
    largest_acknowledged_bytes: usize,
    last_acknowledged_at: Option<Instant>,
}

impl Pipeline {
    pub fn close_reason(&self) -> Option<&CloseReason> {
        match &self.state {
            State::Closed(reason) => Some(reason),
            State::Open | State::Draining(_) => None,
        }
    }

    pub fn last_acknowledged_at(&self) -> Option<Instant> {
        self.last_acknowledged_at
    }

    pub fn push(&mut self, frame: Arc<Frame>) {
        match self.close_reason() {
            Some(reason) => frame.set_status(FrameStatus::Failed(reason.error.clone())),
            None => self.frames.push_back(frame),
        }
    }

    /// Returns the next frame to write. A topic may have its own size limit, and a broker stores the frames
    /// that follow an oversized one. So nothing follows a frame that is larger than all acknowledged ones.
    pub fn release_next(&mut self) -> Option<&Frame> {
        if let Some(last_index) = self.written_count.checked_sub(1)
            && self.frames[last_index].payload.len() > self.largest_acknowledged_bytes
        {
            return None;
        }
        let frame = self.frames.get(self.written_count)?;
        self.written_count += 1;
        Some(frame)
    }

    pub fn handle_acknowledgement(&mut self, sequence_id: u64) {
        let is_expected = self.written_count > 0 && self.oldest_sequence_id() == Some(sequence_id);
        let Some(frame) = self.frames.pop_front_if(|_| is_expected) else {
            let error = DestinationError::for_partition(
                ErrorKind::Unavailable,
                "the broker skipped an acknowledgement",
            );
            return self
                .close(CloseReason { rejected_sequence_id: self.oldest_sequence_id(), ..error.into() });
        };
        self.written_count -= 1;
        self.largest_acknowledged_bytes = self.largest_acknowledged_bytes.max(frame.payload.len());
        self.last_acknowledged_at = Some(Instant::now());
        frame.set_status(FrameStatus::Acknowledged);
        if let State::Draining(reason) = &self.state
            && reason.rejected_sequence_id == self.oldest_sequence_id()
        {
            self.close(reason.clone());
        }
    }

    pub fn handle_rejection(&mut self, rejection: &CommandSendError) {
        let mut reason = CloseReason::from(convert_server_error(rejection.error, &rejection.message));
        // The broker identifies a frame by its first or its last id.
        let is_rejected = |frame: &Arc<Frame>| {
            (frame.sequence_id..=frame.last_sequence_id()).contains(&rejection.sequence_id)
        };
        let index = self.frames.iter().take(self.written_count).position(is_rejected);
        if !is_undecided_duplicate(rejection) {
            // If the frame is unknown, any frame may be missing.
            reason.rejected_sequence_id = Some(index.map_or(0, |index| self.frames[index].sequence_id));
        }
        match index {
            Some(index) if is_size_rejection(rejection) => self.handle_size_rejection(index, reason),
            _ => self.close(reason),
        }
    }

    fn handle_size_rejection(&mut self, index: usize, mut reason: CloseReason) {
        let frame = self.frames[index].clone();
        if frame.record_indexes.len() == 1 {
            self.frames.remove(index);
            self.written_count -= 1;
            return frame.set_status(FrameStatus::TooLarge);
        }
        reason.error.kind = ErrorKind::TooLarge;
        reason.oversized_frame_bytes = Some(frame.payload.len());
        if index == 0 {
            self.close(reason);
        } else if let State::Open = self.state {
            self.state = State::Draining(reason);
        }
    }

    /// The first reason is kept.
    pub fn close(&mut self, reason: CloseReason) {
        let reason = match std::mem::take(&mut self.state) {
            State::Open => reason,
            State::Draining(first_reason) | State::Closed(first_reason) => first_reason,
        };
        self.written_count = 0;
        for frame in self.frames.drain(..) {
            frame.set_status(FrameStatus::Failed(reason.error.clone()));
        }
        self.state = State::Closed(reason);
    }

    fn oldest_sequence_id(&self) -> Option<u64> {
        self.frames.front().map(|frame| frame.sequence_id)
    }
}
