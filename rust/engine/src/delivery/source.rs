//! The events of one worker in order of position: its main queue, merged with any stale spill queues.
//!
//! A spill queue is *stale* if it was written for another topic or key template, or has a gap. Its events are then
//! assigned to partitions anew.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::io;
use std::sync::Arc;

use keypulse_spool::{Entry, Queue, Reader};

use super::context::{WorkerContext, WorkerRole};
use super::replay_job::ReplayJob;
use super::spill_label::SpillLabels;

pub(super) struct EventSource {
    main_reader: Reader,
    replay_job: Option<Arc<ReplayJob>>,
    stale_readers: Vec<Reader>,
    /// The position of each stale reader's next event, and the reader's index.
    stale_heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// The indexes of the stale readers whose next event is not known yet.
    unfilled_readers: Vec<usize>,
}

/// A spill queue from an earlier run that its partition can go on with.
pub(super) struct RecoveredQueue {
    pub partition: String,
    pub queue: Arc<Queue>,
}

impl EventSource {
    pub fn open(context: &WorkerContext, labels: &SpillLabels) -> (Self, Vec<RecoveredQueue>) {
        let store = &context.store;
        let main_reader = match &context.role {
            WorkerRole::Live => store.queue.reader(),
            WorkerRole::DeadLetterTopic => store.dead_letters.queue.reader(),
            WorkerRole::Replay(job) => Reader::new(job.queue.clone(), job.cursor()),
        };
        let spill_queues = if context.is_live() { store.spill_queues() } else { Vec::new() };
        let recovered = recover_queues(&spill_queues, labels, store.queue.cursor());
        let stale_readers: Vec<_> = match recovered {
            Some(_) => Vec::new(),
            None => spill_queues.iter().map(Queue::reader).collect(),
        };
        let source = Self {
            main_reader,
            replay_job: context.replay_job().cloned(),
            stale_heads: BinaryHeap::new(),
            unfilled_readers: (0..stale_readers.len()).collect(),
            stale_readers,
        };
        (source, recovered.unwrap_or_default())
    }

    /// Reads from the disk if necessary. Returns whether [`peek`](Self::peek) has an event.
    pub fn fill(&mut self) -> io::Result<bool> {
        while let Some(&index) = self.unfilled_readers.last() {
            let reader = &mut self.stale_readers[index];
            if reader.fill()? {
                self.stale_heads.push(Reverse((reader.position(), index)));
            } else {
                reader.release_buffers();
            }
            self.unfilled_readers.pop();
        }
        let has_next = self.main_reader.fill()? || !self.stale_heads.is_empty();
        let is_within_limit =
            self.replay_job.as_ref().is_none_or(|job| self.main_reader.position() < job.read_limit());
        Ok(has_next && is_within_limit)
    }

    pub fn peek(&self) -> Option<Entry<'_>> {
        match self.stale_heads.peek() {
            Some(&Reverse((position, index))) if position < self.main_reader.position() => {
                self.stale_readers[index].peek()
            }
            _ => self.main_reader.peek(),
        }
    }

    /// An event may be in several queues, and is taken from all of them.
    pub fn advance(&mut self) {
        let Some(current_position) = self.peek().map(|entry| entry.position) else { return };
        if self.main_reader.position() == current_position {
            self.main_reader.advance();
        }
        while let Some(&Reverse((position, index))) = self.stale_heads.peek()
            && position == current_position
        {
            self.stale_heads.pop();
            self.stale_readers[index].advance();
            self.unfilled_readers.push(index);
        }
    }

    /// Moves the cursors to `lowest_unsettled`, or as far as the events have been read.
    pub fn commit_cursors(&mut self, lowest_unsettled: Option<u64>) {
        let limit = lowest_unsettled.unwrap_or(u64::MAX);
        for reader in &self.stale_readers {
            let queue = reader.queue();
            queue.advance(limit.min(reader.position()));
            if queue.is_drained() {
                queue.retire();
            }
        }
        let position = limit.min(self.main_reader.position());
        match &self.replay_job {
            Some(job) => job.advance_cursor(position),
            None => self.main_reader.queue().advance(position),
        }
        if self.stale_heads.is_empty() && self.stale_readers.iter().all(|reader| reader.queue().is_drained())
        {
            self.stale_readers = Vec::new();
            self.unfilled_readers = Vec::new();
        }
        self.main_reader.close_deleted_segments();
    }

    /// Whether the cursors have passed every event that was read.
    pub fn is_committed(&self) -> bool {
        let cursor = match &self.replay_job {
            Some(job) => job.cursor(),
            None => self.main_reader.queue().cursor(),
        };
        cursor >= self.main_reader.position() && self.stale_readers.is_empty()
    }

    /// Skips what `drop-oldest` or an operator has discarded. Returns the position before which the events of
    /// every queue are discarded.
    pub fn skip_dropped(&mut self) -> u64 {
        skip_dropped_events(&mut self.main_reader);
        let mut dropped_before = self.main_reader.queue().dropped_before();
        let mut has_stale_reader_moved = false;
        for reader in &mut self.stale_readers {
            has_stale_reader_moved |= skip_dropped_events(reader);
            dropped_before = dropped_before.min(reader.queue().dropped_before());
        }
        if has_stale_reader_moved {
            self.stale_heads.clear();
            self.unfilled_readers = (0..self.stale_readers.len()).collect();
        }
        dropped_before
    }
}

/// `None` if any queue is stale. All are then merged, since the events of one key may be in any of them.
fn recover_queues(
    queues: &[Arc<Queue>],
    labels: &SpillLabels,
    main_cursor: u64,
) -> Option<Vec<RecoveredQueue>> {
    let mut partitions = HashSet::new();
    let mut recovered = Vec::new();
    for queue in queues {
        let partition = labels.parse_partition(&queue.partition_id)?;
        if !partitions.insert(partition) || queue.has_gap_from(main_cursor) {
            return None;
        }
        recovered.push(RecoveredQueue { partition: partition.into(), queue: queue.clone() });
    }
    Some(recovered)
}

/// Returns whether the reader has moved.
fn skip_dropped_events(reader: &mut Reader) -> bool {
    let dropped_before = reader.queue().dropped_before();
    let is_behind = reader.position() < dropped_before;
    if is_behind {
        *reader = Reader::new(reader.queue().clone(), dropped_before);
    }
    is_behind
}
