//! A log whose records are blocks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use crate::disk::traits::none_if_absent;
use crate::log::corruption::{report_corrupt_segment, report_deleted_segment};
use crate::log::iterator::LogIterator;
use crate::log::page::Page;
use crate::log::record::{RecordEncoder, RecordKind};
use crate::log::segment::Segment;
use crate::log::segment_log::{SegmentLog, SegmentWriter};
use crate::queue::block::{Block, decode_block};

/// Its file is not kept open, since there may be thousands of queues.
struct ActiveSegment {
    segment: Arc<Segment>,
    event_count: u64,
}

impl ActiveSegment {
    fn seal(self) {
        self.segment.event_count.get_or_init(|| self.event_count);
        self.segment.seal();
    }
}

pub(crate) struct BlockLog {
    pub log: SegmentLog,
    active: Mutex<Option<ActiveSegment>>,
    /// A segment accepts no more blocks at this age.
    max_segment_age: Duration,
}

impl BlockLog {
    pub fn new(log: SegmentLog, max_segment_age: Duration) -> Self {
        Self { log, active: Mutex::default(), max_segment_age }
    }

    pub fn append(&self, block: &Block) -> io::Result<()> {
        if block.event_count() == 0 {
            return Ok(());
        }
        let payload = block.encode()?;
        let mut active = self.active.lock();
        let writer = self.open_writer(&mut active)?;
        let active = active.get_or_insert(ActiveSegment { segment: writer.segment.clone(), event_count: 0 });
        let mut record = Vec::new();
        let mut encoder = RecordEncoder::new(&mut record, writer.segment.salt, writer.segment.length());
        encoder.push(RecordKind::Block, block.end(), &payload);
        self.log.append(&writer, &record, block.end())?;
        active.event_count += u64::from(block.event_count());
        Ok(())
    }

    /// Opens the active segment if it accepts another block. Otherwise seals it and creates the next.
    fn open_writer(&self, active: &mut Option<ActiveSegment>) -> io::Result<SegmentWriter> {
        let volume = &self.log.volume;
        if let Some(ActiveSegment { segment, .. }) = active
            && segment.length() < volume.segment_bytes
            && segment.created.elapsed() < self.max_segment_age
            && !segment.is_corrupt.load(Relaxed)
        {
            match none_if_absent(volume.disk.open(&segment.path))? {
                Some(file) => return Ok(SegmentWriter { segment: segment.clone(), file }),
                None => report_deleted_segment(volume, segment),
            }
        }
        if let Some(previous) = active.take() {
            previous.seal();
        }
        self.log.create_segment(|_| Ok(0))
    }

    pub fn fsync(&self) -> io::Result<()> {
        let result = self.log.fsync();
        // A file that someone has deleted would fail every fsync for as long as it is active.
        if result.is_err()
            && let Some(corrupt) =
                self.active.lock().take_if(|active| active.segment.is_corrupt.load(Relaxed))
        {
            corrupt.seal();
        }
        result
    }

    /// The number of the oldest segment that has events from `position` on. No block is appended to an
    /// older one after this call, so those can be deleted.
    pub fn release_before(&self, position: u64) -> u32 {
        let mut active = self.active.lock();
        if position < self.log.end() {
            return self.log.find_by_position(position).map_or(0, |segment| segment.number);
        }
        if let Some(consumed) = active.take() {
            consumed.seal();
        }
        self.log.next_number()
    }

    /// Fills `page` with the next block's events from `position` on, and returns the position reached.
    pub fn read_page(&self, iterator: &mut LogIterator, position: u64, page: &mut Page) -> io::Result<u64> {
        let end = self.log.end();
        let Some(record) = iterator.next_record(&self.log, position)? else { return Ok(position.max(end)) };
        let scanner = iterator.scanner();
        if decode_block(scanner.payload(&record), position, page).is_none() {
            report_corrupt_segment(&self.log.volume, scanner.segment());
        }
        Ok(record.end)
    }

    /// Whether records from `position` on are missing while later ones exist.
    pub fn has_gap_from(&self, position: u64) -> io::Result<bool> {
        if position >= self.log.end() {
            return Ok(false);
        }
        let mut next_segment = self.log.find_by_position(position);
        let mut reached = position;
        while let Some(segment) = next_segment {
            if segment.first_position > reached {
                return Ok(true);
            }
            let Some(mut scanner) = self.log.open_scanner(&segment)? else { return Ok(true) };
            while let Some(record) = scanner.next_record()? {
                reached = record.end;
            }
            if scanner.first_gap().is_some() {
                return Ok(true);
            }
            next_segment = self.log.find_successor(segment.number);
        }
        Ok(false)
    }

    /// Deletes the trailing blocks that are not durable and have no event before `position`. Only for a log
    /// that is not in use yet.
    pub fn truncate_unsynced_from(&self, position: u64) -> io::Result<()> {
        while self.log.end() > position
            && let Some(newest) = self.log.newest()
            && let Some(mut scanner) = self.log.open_scanner(&newest)?
        {
            let mut length = 0;
            let mut end = newest.first_position;
            while let Some(record) = scanner.next_record()? {
                let is_durable = record.offset < newest.durable_length();
                if !is_durable
                    && record.end > position
                    && starts_at_or_after(scanner.payload(&record), position)
                {
                    break;
                }
                length = scanner.offset();
                end = record.end;
            }
            if scanner.has_unreadable_pages() {
                break;
            }
            self.log.truncate_newest(length, end)?;
            if length > 0 {
                break;
            }
        }
        Ok(())
    }
}

fn starts_at_or_after(block: &[u8], position: u64) -> bool {
    let mut page = Page::default();
    decode_block(block, 0, &mut page).is_some() && page.spans.iter().all(|span| span.position >= position)
}
