//! The journal segment that is being written, and its preallocated space.
//!
//! Space for a transaction's marker is allocated with its prepare record, so a full volume cannot keep a
//! rollback marker from the disk.

use std::io;

use crate::journal::checkpoint::Checkpoint;
use crate::journal::transaction::MARKER_BYTES;
use crate::log::record::{RecordEncoder, RecordKind};
use crate::log::segment::Segment;
use crate::log::segment_log::{SegmentLog, SegmentWriter};

const MAX_HEADROOM_BYTES: u64 = 1 << 20;
/// Written ahead of the records, so that the kernel allocates its pages in bulk and not every few events.
static ZEROS: [u8; 128 << 10] = [0; _];

pub(crate) struct ActiveSegment {
    writer: SegmentWriter,
    /// Allocated bytes that only markers and batches that bypass the quota may use.
    headroom: u64,
    allocated_length: u64,
    zeroed_length: u64,
    checkpoint_length: u64,
}

impl ActiveSegment {
    /// With `requires_headroom` this fails on a full volume, where the previous segment still has space.
    pub fn create(log: &SegmentLog, checkpoint: &Checkpoint, requires_headroom: bool) -> io::Result<Self> {
        let headroom = (2 * log.volume.segment_bytes).min(MAX_HEADROOM_BYTES);
        let marker_bytes = checkpoint.open_transactions.len() as u64 * MARKER_BYTES;
        let extra_bytes = if requires_headroom { 2 * headroom + marker_bytes } else { 0 };
        let payload = serde_json::to_vec(checkpoint)?;
        let writer = log.create_segment(|SegmentWriter { segment, file }| {
            let mut record = Vec::new();
            let mut encoder = RecordEncoder::new(&mut record, segment.salt, 0);
            encoder.push(RecordKind::Checkpoint, segment.first_position, &payload);
            file.allocate(0, record.len() as u64 + extra_bytes)?;
            file.write_at(&record, 0)?;
            Ok(record.len() as u64)
        })?;
        let checkpoint_length = writer.segment.length();
        Ok(Self {
            writer,
            headroom,
            allocated_length: checkpoint_length + extra_bytes,
            zeroed_length: checkpoint_length,
            checkpoint_length,
        })
    }

    pub fn segment(&self) -> &Segment {
        &self.writer.segment
    }

    pub fn has_records(&self) -> bool {
        self.segment().length() > self.checkpoint_length
    }

    /// Allocates the file up to `length`, plus the headroom unless that fails and `may_use_headroom` is set.
    pub fn reserve(&mut self, length: u64, may_use_headroom: bool) -> io::Result<()> {
        if length + self.headroom <= self.allocated_length {
            return Ok(());
        }
        let target_length = length + 2 * self.headroom;
        match self.writer.file.allocate(self.allocated_length, target_length - self.allocated_length) {
            Ok(()) => self.allocated_length = target_length,
            Err(_) if may_use_headroom && length <= self.allocated_length => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn append(&mut self, log: &SegmentLog, records: &[u8], end: u64) -> io::Result<()> {
        let new_length = self.segment().length() + records.len() as u64;
        if new_length > self.zeroed_length {
            self.write_zeros_ahead(new_length);
        }
        log.append(&self.writer, records, end)
    }

    fn write_zeros_ahead(&mut self, new_length: u64) {
        let chunk_bytes = ZEROS.len() as u64;
        let start = self.segment().length().max(new_length / chunk_bytes * chunk_bytes);
        self.zeroed_length = new_length.next_multiple_of(chunk_bytes).min(self.allocated_length).max(start);
        if let Err(error) = self.writer.file.write_at(&ZEROS[..(self.zeroed_length - start) as usize], start)
        {
            tracing::debug!(%error, "Cannot write zeros ahead of the journal's records");
        }
    }
}
