//! The encoding of a record.
//!
//! ```text
//! record = checksum u32 | payload length u32 | kind u8 | end u64 | payload
//! ```
//!
//! `end` is the position after the record's events. The checksum also covers the segment's salt and the
//! record's offset, so zeros, stale blocks and text inside an event never decode as a record.

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

pub(crate) const HEADER_BYTES: usize = 17;
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum RecordKind {
    Checkpoint = 1,
    Prepare = 2,
    Commit = 3,
    InDoubt = 4,
    Rollback = 5,
    /// Events that are committed without a marker.
    Events = 6,
    Block = 7,
}

impl RecordKind {
    fn from_byte(byte: u8) -> Option<Self> {
        match byte {
            1 => Some(Self::Checkpoint),
            2 => Some(Self::Prepare),
            3 => Some(Self::Commit),
            4 => Some(Self::InDoubt),
            5 => Some(Self::Rollback),
            6 => Some(Self::Events),
            7 => Some(Self::Block),
            _ => None,
        }
    }
}

pub(crate) struct Header {
    pub checksum: u32,
    pub payload_length: u32,
    /// `None` for an unknown kind.
    pub kind: Option<RecordKind>,
    pub end: u64,
}

impl Header {
    pub fn decode(mut bytes: &[u8]) -> Self {
        Self {
            checksum: bytes.get_u32_le(),
            payload_length: bytes.get_u32_le(),
            kind: RecordKind::from_byte(bytes.get_u8()),
            end: bytes.get_u64_le(),
        }
    }

    pub fn record_size(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.payload_length)
    }
}

/// Encodes consecutive records for one write to a segment.
pub(crate) struct RecordEncoder<'a> {
    buffer: &'a mut Vec<u8>,
    salt: u32,
    /// The offset in the segment at which `buffer` will be written.
    base_offset: u64,
}

impl<'a> RecordEncoder<'a> {
    pub fn new(buffer: &'a mut Vec<u8>, salt: u32, base_offset: u64) -> Self {
        buffer.clear();
        Self { buffer, salt, base_offset }
    }

    /// The offset in the segment of the next record.
    pub fn offset(&self) -> u64 {
        self.base_offset + self.buffer.len() as u64
    }

    pub fn push(&mut self, kind: RecordKind, end: u64, payload: &[u8]) {
        let offset = self.offset();
        let start = self.buffer.len();
        self.buffer.put_u32_le(0);
        self.buffer.put_u32_le(payload.len() as u32);
        self.buffer.put_u8(kind as u8);
        self.buffer.put_u64_le(end);
        self.buffer.put_slice(payload);
        let checksum = compute_checksum(self.salt, offset, &self.buffer[start..]);
        self.buffer[start..start + CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
    }
}

pub(crate) fn compute_checksum(salt: u32, offset: u64, record: &[u8]) -> u32 {
    let initial_state = !(salt ^ offset as u32);
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, initial_state.into());
    digest.update(&record[CHECKSUM_BYTES..]);
    digest.finalize() as u32
}
