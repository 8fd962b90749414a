//! Reads the valid records of one segment, and resynchronizes after invalid ones.
//!
//! Every read of a segment goes through here, so this is where corrupt content is detected and reported.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;

use crate::log::corruption::report_corrupt_segment;
use crate::log::record::{HEADER_BYTES, Header, RecordKind, compute_checksum};
use crate::log::segment::Segment;
use crate::log::segment_file::SegmentFile;
use crate::volume::Volume;

/// The bound on positions in a segment that has no successor.
const MAX_POSITION: u64 = 1 << 56;
const READ_AHEAD_BYTES: usize = 128 << 10;
/// A commit marker's prepare record is usually within this distance before it.
const READ_BEHIND_BYTES: u64 = 4 << 10;
/// One read of this size covers most records.
const TYPICAL_RECORD_BYTES: u64 = 1 << 10;

pub(crate) struct Record {
    pub kind: RecordKind,
    pub end: u64,
    pub offset: u64,
    /// A range of the scanner's buffer, valid until its next read.
    payload: Range<usize>,
}

/// A block as its header describes it.
pub(crate) struct BlockHeader {
    pub offset: u64,
    pub size: u64,
    pub end: u64,
    pub event_count: u32,
}

pub(crate) struct Scanner {
    file: SegmentFile,
    /// `buffer[..buffered_length]` holds the segment's bytes from `buffer_offset` on.
    buffer: Vec<u8>,
    buffered_length: usize,
    buffer_offset: u64,
    /// Where the next record starts.
    offset: u64,
    /// Every record from here up to `offset` has been verified.
    verified_from: u64,
    /// A record that ends later is left over from a failed write: the next segment has its positions.
    max_end: u64,
    first_gap: Option<u64>,
}

impl Scanner {
    /// Returns `None` if the file is absent.
    pub fn open(
        volume: &Arc<Volume>,
        segment: &Arc<Segment>,
        successor: Option<&Segment>,
    ) -> io::Result<Option<Self>> {
        Ok(SegmentFile::open(volume, segment)?.map(|file| Self {
            file,
            buffer: Vec::new(),
            buffered_length: 0,
            buffer_offset: 0,
            offset: 0,
            verified_from: 0,
            max_end: successor.map_or(MAX_POSITION, |successor| successor.first_position),
            first_gap: None,
        }))
    }

    pub fn segment(&self) -> &Arc<Segment> {
        &self.file.segment
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The offset of the first byte that was not part of a valid record.
    pub fn first_gap(&self) -> Option<u64> {
        self.first_gap
    }

    pub fn has_unreadable_pages(&self) -> bool {
        self.file.has_unreadable_pages
    }

    pub fn is_at_end(&self) -> bool {
        self.offset + HEADER_BYTES as u64 > self.segment().length()
    }

    pub fn payload(&self, record: &Record) -> &[u8] {
        &self.buffer[record.payload.clone()]
    }

    /// The next valid record, or `None` at the end of what has been written.
    pub fn next_record(&mut self) -> io::Result<Option<Record>> {
        let length = self.segment().length();
        while self.offset + HEADER_BYTES as u64 <= length {
            if let Some(record) = self.decode_record(length)? {
                self.offset += (HEADER_BYTES + record.payload.len()) as u64;
                return Ok(Some(record));
            }
            self.record_gap();
            self.offset += 1;
            self.verified_from = self.offset;
        }
        if self.offset < length {
            self.record_gap();
        }
        Ok(None)
    }

    /// The next block's header, without reading or verifying its events. Suitable only for counting.
    pub fn next_block_header(&mut self) -> io::Result<Option<BlockHeader>> {
        let offset = self.offset;
        let length = self.segment().length();
        let mut bytes = [0; HEADER_BYTES + size_of::<u32>()];
        if offset + bytes.len() as u64 > length {
            return Ok(None);
        }
        self.file.read_at(&mut bytes, offset)?;
        let header = Header::decode(&bytes);
        if header.kind == Some(RecordKind::Block) && self.is_plausible(&header, length) {
            let size = header.record_size();
            let event_count = (&bytes[HEADER_BYTES..]).get_u32_le();
            self.offset += size;
            return Ok(Some(BlockHeader { offset, size, end: header.end, event_count }));
        }
        let Some(record) = self.next_record()? else { return Ok(None) };
        Ok(Some(BlockHeader {
            offset: record.offset,
            size: self.offset - record.offset,
            end: record.end,
            event_count: self.payload(&record).try_get_u32_le().unwrap_or(0),
        }))
    }

    /// The record that starts exactly at `offset`, or `None` if it is invalid. Does not read ahead.
    pub fn read_record_at(&mut self, offset: u64) -> io::Result<Option<Record>> {
        let length = self.segment().length();
        if offset + HEADER_BYTES as u64 > length {
            return Ok(None);
        }
        self.offset = offset;
        self.verified_from = offset;
        self.buffer_offset = offset;
        self.buffered_length = 0;
        self.load(HEADER_BYTES, length.min(offset + TYPICAL_RECORD_BYTES))?;
        let record_end = offset + Header::decode(&self.buffer).record_size();
        let record = self.decode_record(length.min(record_end))?;
        if record.is_none() {
            self.report_if_corrupt();
        }
        Ok(record)
    }

    /// The payload of the record at `offset`, if it has been verified and is still in the buffer.
    pub fn get_buffered_payload(&self, offset: u64) -> Option<&[u8]> {
        if !(self.buffer_offset.max(self.verified_from)..self.offset).contains(&offset) {
            return None;
        }
        let record = &self.buffer[(offset - self.buffer_offset) as usize..];
        record.get(HEADER_BYTES..Header::decode(record).record_size() as usize)
    }

    fn record_gap(&mut self) {
        if self.first_gap.is_none() {
            self.first_gap = Some(self.offset);
            self.report_if_corrupt();
        }
    }

    fn report_if_corrupt(&self) {
        if self.offset < self.segment().torn_from() {
            report_corrupt_segment(&self.file.volume, self.segment());
        }
    }

    /// The record at the current offset, if it is valid and ends by the offset `limit`.
    fn decode_record(&mut self, limit: u64) -> io::Result<Option<Record>> {
        let start = self.load(HEADER_BYTES, limit)?;
        let header = Header::decode(&self.buffer[start..start + HEADER_BYTES]);
        // The cheap checks come first, because in a gap this runs at every byte.
        let Some(kind) = header.kind.filter(|_| self.is_plausible(&header, limit)) else { return Ok(None) };
        let size = header.record_size() as usize;
        let start = self.load(size, limit)?;
        let bytes = &self.buffer[start..start + size];
        if compute_checksum(self.segment().salt, self.offset, bytes) != header.checksum {
            return Ok(None);
        }
        let payload = start + HEADER_BYTES..start + size;
        Ok(Some(Record { kind, end: header.end, offset: self.offset, payload }))
    }

    fn is_plausible(&self, header: &Header, limit: u64) -> bool {
        self.offset + header.record_size() <= limit
            && (self.segment().first_position..=self.max_end).contains(&header.end)
    }

    /// Buffers `size` bytes from the current offset, and returns their index in the buffer.
    fn load(&mut self, size: usize, limit: u64) -> io::Result<usize> {
        if self.offset + size as u64 > self.buffer_offset + self.buffered_length as u64 {
            self.refill_buffer(size, limit)?;
        }
        Ok((self.offset - self.buffer_offset) as usize)
    }

    fn refill_buffer(&mut self, size: usize, limit: u64) -> io::Result<()> {
        let start = self.offset.saturating_sub(READ_BEHIND_BYTES).max(self.verified_from);
        let bytes_behind = (self.offset - start) as usize;
        let bytes_ahead = size.max(READ_AHEAD_BYTES).min((limit - self.offset) as usize);
        let read_length = bytes_behind + bytes_ahead;
        let typical_length = READ_AHEAD_BYTES + READ_BEHIND_BYTES as usize;
        // The buffer shrinks again after a large record.
        if self.buffer.len() < read_length || self.buffer.len() > read_length.max(typical_length) {
            self.buffer = vec![0; read_length.max(typical_length.min(read_length * 2))];
        }
        self.buffer_offset = start;
        self.buffered_length = 0;
        self.file.read_at(&mut self.buffer[..read_length], start)?;
        self.buffered_length = read_length;
        Ok(())
    }
}
