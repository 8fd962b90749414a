//! A route's dead letters. They have positions of their own, in the order in which they were appended.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::log::page::Entry;
use crate::queue::block::Block;
use crate::queue::block_log::BlockLog;
use crate::queue::cursor_queue::{Queue, QueueKind};

pub struct DeadLetterQueue {
    /// Its cursor tracks the dead-letter records that have been delivered.
    pub queue: Arc<Queue>,
    /// Positions that an operator has removed, and that stay on disk until the older ones are removed too.
    tombstones: Mutex<BTreeSet<u64>>,
    append_lock: Mutex<()>,
}

impl DeadLetterQueue {
    pub(crate) fn new(blocks: BlockLog) -> Self {
        let queue = Arc::new(Queue::new(QueueKind::DeadLetters, blocks, String::new()));
        Self { queue, tombstones: Mutex::default(), append_lock: Mutex::default() }
    }

    /// The positions of `entries` are replaced.
    pub fn append<'a>(&self, entries: impl IntoIterator<Item = Entry<'a>>) -> io::Result<()> {
        let _append_guard = self.append_lock.lock();
        let mut block = Block::default();
        for (position, entry) in (self.queue.end()..).zip(entries) {
            block.push(Entry { position, ..entry });
        }
        self.queue.append(&block)
    }

    /// The positions of all dead letters, and of some removed ones.
    pub fn range(&self) -> Range<u64> {
        let start = self.queue.dropped_before().max(self.queue.stored_from());
        let end = self.queue.end();
        start.min(end)..end
    }

    pub fn count(&self) -> u64 {
        let tombstones = self.tombstones.lock();
        let range = self.range();
        range.end - range.start - tombstones.range(range).count() as u64
    }

    pub fn is_removed(&self, position: u64) -> bool {
        self.tombstones.lock().contains(&position)
    }

    /// Removes the dead letters before `before`, and those at `positions`. The next sync makes that durable.
    pub fn remove(&self, before: u64, positions: impl IntoIterator<Item = u64>) {
        let mut tombstones = self.tombstones.lock();
        tombstones.extend(positions);
        let mut first_position = self.range().start.max(before);
        while tombstones.contains(&first_position) {
            first_position += 1;
        }
        self.queue.drop_before(first_position);
        *tombstones = tombstones.split_off(&first_position);
    }

    pub(crate) fn tombstones(&self) -> BTreeSet<u64> {
        self.tombstones.lock().clone()
    }

    /// Returns false if a saved position is past the end, where it would hide a later dead letter.
    pub(crate) fn restore_tombstones(&self, mut saved: BTreeSet<u64>) -> bool {
        let past_end = saved.split_off(&self.queue.end());
        *self.tombstones.lock() = saved;
        past_end.is_empty()
    }
}
