//! A sequence of events with a cursor, and the reader that iterates over it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::journal::reader::JournalSource;
use crate::log::iterator::LogIterator;
use crate::log::page::{Entry, Page};
use crate::log::segment_log::SegmentLog;
use crate::queue::block::Block;
use crate::queue::block_log::BlockLog;

pub(crate) enum QueueKind {
    /// A route's own queue. It continues in the journal where its backlog ends.
    Main(JournalSource),
    Spill,
    /// Dead letters have positions of their own, and stay on disk when the cursor has passed them.
    DeadLetters,
}

/// What a queue's consumer has finished with, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub cursor: u64,
    pub dropped_before: u64,
    pub is_retired: bool,
}

pub struct Queue {
    /// The partition that a spill queue is for. Empty for other queues.
    pub partition_id: String,
    pub(crate) kind: QueueKind,
    pub(crate) blocks: BlockLog,
    /// The latest progress that depends only on fsynced copies. Only this is saved or used for deletion.
    pub(crate) stable_progress: Mutex<Progress>,
    cursor: AtomicU64,
    dropped_before: AtomicU64,
    is_retired: AtomicBool,
}

impl Queue {
    pub(crate) fn new(kind: QueueKind, blocks: BlockLog, partition_id: String) -> Self {
        Self {
            partition_id,
            kind,
            blocks,
            stable_progress: Mutex::default(),
            cursor: AtomicU64::new(0),
            dropped_before: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
        }
    }

    /// Every event before this position is delivered, or has been copied to another queue.
    pub fn cursor(&self) -> u64 {
        self.cursor.load(Acquire)
    }

    pub fn advance(&self, position: u64) {
        self.cursor.fetch_max(position, Release);
    }

    /// `when-full=drop-oldest` or an operator has discarded the events before this position.
    pub fn dropped_before(&self) -> u64 {
        self.dropped_before.load(Acquire)
    }

    /// The queue has no events from this position on.
    pub fn end(&self) -> u64 {
        self.journal_source().map_or(0, |source| source.index.end()).max(self.log().end())
    }

    /// How many events the journal has accepted, for all routes.
    pub fn journal_end(&self) -> u64 {
        self.journal_source().map_or(0, |source| source.journal.log.end())
    }

    /// The segments that held the queue's events before this position are deleted.
    pub fn stored_from(&self) -> u64 {
        self.log().oldest().map_or(self.log().end(), |oldest| oldest.first_position)
    }

    pub fn is_drained(&self) -> bool {
        self.cursor() >= self.end()
    }

    /// Reads from the cursor on.
    pub fn reader(self: &Arc<Self>) -> Reader {
        Reader::new(self.clone(), self.cursor())
    }

    /// Like [`reader`](Self::reader), but includes the dead letters that the cursor has passed.
    pub fn stored_reader(self: &Arc<Self>) -> Reader {
        Reader::new(self.clone(), self.needed_from(self.progress()))
    }

    /// Adds events to a spill queue.
    pub fn append(&self, block: &Block) -> io::Result<()> {
        self.blocks.append(block)
    }

    /// Whether a power cut or corruption has removed events from `position` on from a spill queue's middle.
    pub fn has_gap_from(&self, position: u64) -> bool {
        self.blocks.has_gap_from(position.max(self.cursor())).unwrap_or_else(|error| {
            tracing::debug!(%error, "Cannot check a spill queue for gaps; assuming one");
            true
        })
    }

    /// Lets a drained spill queue be deleted.
    pub fn retire(&self) {
        self.is_retired.store(true, Release);
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Acquire)
    }

    pub(crate) fn log(&self) -> &SegmentLog {
        &self.blocks.log
    }

    pub(crate) fn journal_source(&self) -> Option<&JournalSource> {
        match &self.kind {
            QueueKind::Main(source) => Some(source),
            QueueKind::Spill | QueueKind::DeadLetters => None,
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress {
            is_retired: self.is_retired(),
            cursor: self.cursor(),
            dropped_before: self.dropped_before(),
        }
    }

    pub(crate) fn restore_progress(&self, cursor: u64, dropped_before: u64) {
        self.drop_before(dropped_before.min(cursor));
        self.advance(cursor);
        *self.stable_progress.lock() = self.progress();
    }

    /// Discards the events before `position`, those that a reader has buffered too. Returns the previous
    /// cursor.
    pub(crate) fn drop_before(&self, position: u64) -> u64 {
        // The cursor moves first: a consumer that sees `dropped_before` advances the cursor itself.
        let previous_cursor = self.cursor.fetch_max(position, AcqRel);
        self.dropped_before.fetch_max(position, Release);
        previous_cursor
    }

    /// At `progress`, the events before this position may be deleted.
    pub(crate) fn needed_from(&self, progress: Progress) -> u64 {
        match self.kind {
            _ if progress.is_retired => u64::MAX,
            QueueKind::DeadLetters => progress.dropped_before,
            QueueKind::Main(_) | QueueKind::Spill => progress.cursor,
        }
    }

    /// The position at which the oldest needed segment ends.
    pub(crate) fn find_oldest_segment_end(&self) -> u64 {
        let log = self.log();
        let oldest = log.find_by_position(self.needed_from(self.progress()));
        let successor = oldest.and_then(|oldest| log.find_successor(oldest.number));
        successor.map_or(log.end(), |successor| successor.first_position)
    }
}

/// Reads a queue in order of position, wherever its events are stored.
pub struct Reader {
    queue: Arc<Queue>,
    page: Page,
    /// The index in `page` of the next event.
    next_index: usize,
    /// Every event before this position is in `page` or has been consumed.
    page_end: u64,
    block_iterator: LogIterator,
    journal_iterator: LogIterator,
}

impl Reader {
    pub fn new(queue: Arc<Queue>, position: u64) -> Self {
        Self {
            queue,
            page: Page::default(),
            next_index: 0,
            page_end: position,
            block_iterator: LogIterator::default(),
            journal_iterator: LogIterator::default(),
        }
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// The next event, if it has been read from the disk.
    #[inline]
    pub fn peek(&self) -> Option<Entry<'_>> {
        self.page.get(self.next_index)
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next_index += 1;
    }

    /// Every event before this position has been consumed.
    #[inline]
    pub fn position(&self) -> u64 {
        self.page.spans.get(self.next_index).map_or(self.page_end, |span| span.position)
    }

    /// Makes [`peek`](Self::peek) return the next event, and returns false if there is none yet. It can be
    /// called again after an error.
    #[inline]
    pub fn fill(&mut self) -> io::Result<bool> {
        while self.next_index >= self.page.spans.len() {
            if !self.read_page()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Consumes the next event, if there is one before the position `limit`.
    pub fn next_before(&mut self, limit: u64) -> io::Result<Option<Entry<'_>>> {
        if !self.fill()? || self.position() >= limit {
            return Ok(None);
        }
        self.advance();
        Ok(self.page.get(self.next_index - 1))
    }

    /// An open file keeps a deleted segment's blocks allocated, so an idle reader must call this periodically.
    pub fn close_deleted_segments(&mut self) {
        self.block_iterator.close_deleted_segment();
        self.journal_iterator.close_deleted_segment();
    }

    /// Frees files and buffers, for a reader that will be idle. The next read has to seek again.
    pub fn release_buffers(&mut self) {
        *self = Self::new(self.queue.clone(), self.position());
    }

    /// Returns false at the end of the queue.
    fn read_page(&mut self) -> io::Result<bool> {
        let start = self.page_end;
        self.page.clear();
        self.next_index = 0;
        let is_in_blocks = start < self.queue.log().end();
        let result = if is_in_blocks {
            self.journal_iterator = LogIterator::default();
            self.queue.blocks.read_page(&mut self.block_iterator, start, &mut self.page)
        } else if let Some(source) = self.queue.journal_source() {
            self.block_iterator = LogIterator::default();
            source.read_page(&mut self.journal_iterator, start, &mut self.page)
        } else {
            self.block_iterator = LogIterator::default();
            Ok(start)
        };
        // If the events were copied to the backlog meanwhile, the journal may have been trimmed in mid-read.
        let has_moved = !is_in_blocks && start < self.queue.log().end();
        if result.is_err() || has_moved {
            *self = Self::new(self.queue.clone(), start);
            return result.map(|_| true);
        }
        self.page_end = result?;
        Ok(self.page_end > start)
    }
}
