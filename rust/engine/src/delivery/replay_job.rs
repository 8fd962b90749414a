//! Stored events that an operator sends again. A separate worker delivers them, so live events do not wait.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use keypulse_spool::{Entry, Queue};
use parking_lot::Mutex;

use crate::route::RecordKind;

/// How far other partitions may get ahead of a stalled one. This bounds `settled_positions`.
const MAX_READ_AHEAD: u64 = 200_000;

pub(crate) struct ReplayJob {
    pub queue: Arc<Queue>,
    pub positions: Range<u64>,
    pub(super) record_kind: RecordKind,
    pub(super) filter: Box<dyn Fn(Entry) -> bool + Send + Sync>,
    /// The job does not move the queue's own cursor.
    cursor: AtomicU64,
    settled_positions: Mutex<Vec<u64>>,
}

impl ReplayJob {
    pub fn new(
        queue: Arc<Queue>,
        positions: Range<u64>,
        record_kind: RecordKind,
        filter: impl Fn(Entry) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            queue,
            cursor: positions.start.into(),
            positions,
            record_kind,
            filter: Box::new(filter),
            settled_positions: Mutex::default(),
        }
    }

    /// Every selected event before this position is settled.
    pub fn cursor(&self) -> u64 {
        self.cursor.load(Acquire)
    }

    /// The settled events at or past the cursor.
    pub fn settled_positions(&self) -> Vec<u64> {
        self.settled_positions.lock().clone()
    }

    /// Events before this position may be read now.
    pub(super) fn read_limit(&self) -> u64 {
        self.positions.end.min(self.cursor() + MAX_READ_AHEAD)
    }

    pub(super) fn mark_settled(&self, position: u64) {
        self.settled_positions.lock().push(position);
    }

    pub(super) fn advance_cursor(&self, position: u64) {
        self.settled_positions.lock().retain(|&settled| settled >= position);
        self.cursor.fetch_max(position.min(self.positions.end), Release);
    }
}
