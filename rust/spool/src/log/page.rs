//! The events that one read of a log returns.

use std::ops::Range;

const MAX_IDLE_CAPACITY: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub position: u64,
    /// Whether the outcome of the event's transaction is unknown.
    pub in_doubt: bool,
    pub event: &'a [u8],
}

/// An [`Entry`] whose event is a range of [`Page::bytes`].
pub(crate) struct EntrySpan {
    pub position: u64,
    pub in_doubt: bool,
    pub event: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Page {
    pub bytes: Vec<u8>,
    pub spans: Vec<EntrySpan>,
}

impl Page {
    pub fn push(&mut self, entry: Entry) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(entry.event);
        let event = start..self.bytes.len();
        self.spans.push(EntrySpan { position: entry.position, in_doubt: entry.in_doubt, event });
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Entry<'_>> {
        let span = self.spans.get(index)?;
        Some(Entry {
            position: span.position,
            in_doubt: span.in_doubt,
            event: &self.bytes[span.event.clone()],
        })
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(MAX_IDLE_CAPACITY);
        self.spans.clear();
    }
}
