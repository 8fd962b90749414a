//! The disk queue of a stalled partition. It lets the route's cursor, and so the other partitions, go on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use keypulse_spool::{Block, Entry, Queue, Reader};
use tokio::time::Instant;

use super::batch::Origin;
use super::batch_builder::{BatchBuilder, BatchItem, BatchQueue};
use super::memory::{MemoryPermit, MemorySize};
use crate::route::RecordKind;

/// Spilled events wait this long for others to be compressed with. The main queue keeps them meanwhile.
const MAX_BLOCK_AGE: Duration = Duration::from_secs(5);

/// What a partition that has not proved healthy loads for one attempt.
pub(super) const PROBE_SIZE: MemorySize = MemorySize { events: 8, bytes: 4 << 10 };

#[derive(Default)]
pub(super) enum Storage {
    /// New events go into batches.
    #[default]
    Memory,
    /// New events go to the spill queue, and every batch is loaded from there.
    Spilled(SpillQueue),
    /// The spill queue has been read to its end, but not all its events are settled. New events go into batches.
    Draining(SpillQueue),
}

impl Storage {
    pub fn spill_queue(&mut self) -> Option<&mut SpillQueue> {
        match self {
            Self::Memory => None,
            Self::Spilled(queue) | Self::Draining(queue) => Some(queue),
        }
    }

    pub fn resume_spilling(&mut self) {
        *self = match std::mem::take(self) {
            Self::Draining(queue) => Self::Spilled(queue),
            other => other,
        };
    }

    pub fn start_draining(&mut self) {
        *self = match std::mem::take(self) {
            Self::Spilled(queue) => Self::Draining(queue),
            other => other,
        };
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoadResult {
    HasMore,
    ReachedEnd,
}

pub(super) struct SpillQueue {
    queue: Arc<Queue>,
    /// Events that are not written yet.
    block: Block,
    block_created_at: Instant,
    block_permit: MemoryPermit,
    /// The queue's events before this position are in batches, or settled.
    pub load_position: u64,
}

impl SpillQueue {
    pub fn new(queue: Arc<Queue>, block_permit: MemoryPermit) -> Self {
        Self {
            load_position: queue.cursor(),
            queue,
            block: Block::default(),
            block_created_at: Instant::now(),
            block_permit,
        }
    }

    pub fn push(&mut self, entry: Entry) {
        // After a restart, the queue may have the event already.
        if entry.position < self.queue.end() {
            return;
        }
        if self.first_unwritten_position().is_none() {
            self.block_created_at = Instant::now();
        }
        self.block.push(entry);
        self.block_permit.grow(MemorySize { events: 1, bytes: entry.event.len() });
    }

    /// The cursor of the main queue must not pass this position.
    pub fn first_unwritten_position(&self) -> Option<u64> {
        self.block.first_position()
    }

    pub fn is_flush_due(&self) -> bool {
        self.block.is_full() || self.block_created_at.elapsed() >= MAX_BLOCK_AGE
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.queue.append(&self.block)?;
        self.block = Block::default();
        self.block_permit.release();
        Ok(())
    }

    /// Reads the next events into batches, up to `limit`.
    pub fn load(
        &mut self,
        limit: MemorySize,
        batches: &mut BatchQueue,
        builder: &mut BatchBuilder,
    ) -> io::Result<LoadResult> {
        let mut reader = Reader::new(self.queue.clone(), self.load_position);
        let mut loaded = MemorySize::default();
        while loaded.is_below(limit) {
            let Some(entry) = reader.next_before(u64::MAX)? else {
                if self.first_unwritten_position().is_none() {
                    return Ok(LoadResult::ReachedEnd);
                }
                // Writing comes last, so that stored events can be sent while the disk is full.
                self.flush()?;
                continue;
            };
            let previous_bytes = builder.memory.budgets.spilled.used().bytes;
            let item = BatchItem { entry, origin: Origin::SpillQueue, record_kind: RecordKind::Event };
            builder.resolve_and_append(batches, item);
            let batch_bytes = builder.memory.budgets.spilled.used().bytes - previous_bytes;
            loaded += MemorySize { events: 1, bytes: batch_bytes.max(entry.event.len()) };
            self.load_position = entry.position + 1;
        }
        // A short queue is drained at once, so that the partition's new events need not pass through the disk.
        let has_more = self.load_position < self.queue.end() || self.first_unwritten_position().is_some();
        Ok(if has_more { LoadResult::HasMore } else { LoadResult::ReachedEnd })
    }

    pub fn commit_cursor(&self, lowest_unsettled: Option<u64>) {
        self.queue.advance(lowest_unsettled.unwrap_or(u64::MAX).min(self.load_position));
    }

    /// Lets the spool delete the queue.
    pub fn retire(&self) {
        self.queue.retire();
    }

    /// Skips what `drop-oldest` or an operator has discarded, and returns the position where that ends.
    pub fn skip_dropped(&mut self) -> u64 {
        let dropped_before = self.queue.dropped_before();
        self.load_position = self.load_position.max(dropped_before);
        dropped_before
    }
}
