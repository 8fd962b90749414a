//! The payload of a block record: compressed events that keep their positions.
//!
//! ```text
//! block = event count u32 | uncompressed size u32 | zstd(entry*)
//! entry = position u64 | in doubt u8 | length u32 | event
//! ```

use std::io;

use bytes::{Buf, BufMut};

use crate::log::page::{Entry, EntrySpan, Page};

/// Large enough to compress well, and small enough for many readers to hold one each.
const TARGET_BLOCK_BYTES: usize = 256 << 10;
const COMPRESSION_LEVEL: i32 = 1;
/// Far above any block that is written. It bounds what an invalid size field can allocate.
const MAX_BLOCK_BYTES: usize = 128 << 20;

/// Events to append to a queue, in order of position.
#[derive(Default)]
pub struct Block {
    entries: Vec<u8>,
    event_count: u32,
    first_position: Option<u64>,
    end: u64,
}

impl Block {
    pub fn push(&mut self, entry: Entry) {
        self.first_position.get_or_insert(entry.position);
        self.entries.put_u64_le(entry.position);
        self.entries.put_u8(entry.in_doubt.into());
        self.entries.put_u32_le(entry.event.len() as u32);
        self.entries.put_slice(entry.event);
        self.event_count += 1;
        self.end = entry.position + 1;
    }

    pub fn first_position(&self) -> Option<u64> {
        self.first_position
    }

    /// The size before compression.
    pub fn bytes(&self) -> usize {
        self.entries.len()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= TARGET_BLOCK_BYTES
    }

    pub(crate) fn event_count(&self) -> u32 {
        self.event_count
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        let mut payload = Vec::new();
        payload.put_u32_le(self.event_count);
        payload.put_u32_le(self.entries.len() as u32);
        payload.put_slice(&zstd::bulk::compress(&self.entries, COMPRESSION_LEVEL)?);
        Ok(payload)
    }
}

/// Fills an empty `page` with the events from `first_position` on. Returns `None` for a malformed payload.
pub(crate) fn decode_block(mut payload: &[u8], first_position: u64, page: &mut Page) -> Option<()> {
    let event_count = payload.try_get_u32_le().ok()?;
    let size = payload.try_get_u32_le().ok()? as usize;
    if size > MAX_BLOCK_BYTES {
        return None;
    }
    page.bytes.reserve_exact(size);
    zstd::bulk::Decompressor::new().ok()?.decompress_to_buffer(payload, &mut page.bytes).ok()?;
    let mut rest = &page.bytes[..];
    for _ in 0..event_count {
        let position = rest.try_get_u64_le().ok()?;
        let in_doubt = rest.try_get_u8().ok()? != 0;
        let length = rest.try_get_u32_le().ok()? as usize;
        let start = page.bytes.len() - rest.len();
        rest = rest.get(length..)?;
        if position >= first_position {
            page.spans.push(EntrySpan { position, in_doubt, event: start..start + length });
        }
    }
    Some(())
}
