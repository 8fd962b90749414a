//! The encoded records of one partition, in one buffer.

use std::any::Any;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keypulse_event::Pairs;

#[derive(Clone)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    headers: Pairs<'a>,
    pub body: &'a [u8],
    /// Milliseconds since the epoch.
    pub time: Option<i64>,
}

impl<'a> Record<'a> {
    /// Names and values.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.headers.clone().map(|(name, value)| (name, value.unwrap_or_default()))
    }

    /// The headers in their stored form, which is equal exactly if the headers are.
    pub fn header_pairs(&self) -> Pairs<'a> {
        self.headers.clone()
    }
}

/// Where a record is in the buffer: its key, its headers, then its body.
struct RecordSpan {
    key: Option<Range<usize>>,
    headers_start: usize,
    body: Range<usize>,
    time: Option<i64>,
}

#[derive(Default)]
pub struct Batch {
    buffer: Vec<u8>,
    spans: Vec<RecordSpan>,
    retry_state: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Batch {
    /// Appends a record. `write_headers` writes [`Pairs`]. If `write_body` fails, the batch is unchanged.
    pub fn push<E>(
        &mut self,
        key: Option<&[u8]>,
        time: Option<i64>,
        write_headers: impl FnOnce(&mut Vec<u8>),
        write_body: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(key.unwrap_or_default());
        let headers_start = self.buffer.len();
        write_headers(&mut self.buffer);
        let body_start = self.buffer.len();
        if let Err(error) = write_body(&mut self.buffer) {
            self.buffer.truncate(start);
            return Err(error);
        }
        let key = key.map(|_| start..headers_start);
        self.spans.push(RecordSpan { key, headers_start, body: body_start..self.buffer.len(), time });
        Ok(())
    }

    /// Appends a record whose parts exist already.
    pub fn push_encoded(&mut self, key: Option<&[u8]>, headers: &[(&str, &str)], body: &[u8]) {
        let write_headers = |buffer: &mut Vec<u8>| buffer.extend(Pairs::encode(headers));
        let write_body = |buffer: &mut Vec<u8>| {
            buffer.extend_from_slice(body);
            Ok::<_, Infallible>(())
        };
        let Ok(()) = self.push(key, None, write_headers, write_body);
    }

    /// Removes the last record.
    pub fn pop(&mut self) {
        self.spans.pop();
        self.buffer.truncate(self.spans.last().map_or(0, |span| span.body.end));
    }

    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        let span = &self.spans[index];
        Record {
            key: span.key.clone().map(|key| &self.buffer[key]),
            headers: Pairs::new(&self.buffer[span.headers_start..span.body.start]),
            body: &self.buffer[span.body.clone()],
            time: span.time,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The size of all keys, headers and bodies.
    #[inline]
    pub fn byte_count(&self) -> usize {
        self.buffer.len()
    }

    pub fn reserve(&mut self, record_count: usize, byte_count: usize) {
        self.spans.reserve(record_count);
        self.buffer.reserve(byte_count);
    }
}

/// The records of one attempt: a whole batch, or the part of it that the engine sends again.
#[derive(Clone)]
pub struct Records {
    batch: Arc<Batch>,
    /// `None` for the whole batch.
    indexes: Option<Arc<[u32]>>,
    is_isolated: bool,
}

impl Records {
    pub fn all(batch: Arc<Batch>) -> Self {
        Self { batch, indexes: None, is_isolated: false }
    }

    /// `indexes` must be ascending.
    pub fn subset(batch: Arc<Batch>, indexes: Arc<[u32]>) -> Self {
        Self { batch, indexes: Some(indexes), is_isolated: false }
    }

    pub fn isolated(batch: Arc<Batch>, index: u32) -> Self {
        Self { batch, indexes: Some([index].into()), is_isolated: true }
    }

    /// Whether this is a single record of a rejected batch, sent alone to find the record at fault.
    pub fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.indexes.as_ref().map_or(self.batch.len(), |indexes| indexes.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The index in the batch of this attempt's record `index`.
    #[inline]
    pub fn batch_index(&self, index: usize) -> usize {
        self.indexes.as_ref().map_or(index, |indexes| indexes[index] as usize)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        self.batch.record(self.batch_index(index))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The buffer that the records borrow from, for `Bytes::slice_ref`.
    pub fn share_buffer(&self) -> Bytes {
        struct BufferOwner(Arc<Batch>);
        impl AsRef<[u8]> for BufferOwner {
            fn as_ref(&self) -> &[u8] {
                &self.0.buffer
            }
        }
        Bytes::from_owner(BufferOwner(self.batch.clone()))
    }

    /// State that lives as long as the batch, over all attempts. It is only for a protocol that must not
    /// build a retry anew, as Pulsar deduplicates only byte-identical frames.
    pub fn retry_state<T: Any + Default + Send + Sync>(&self) -> &T {
        let state = self.batch.retry_state.get_or_init(|| Box::<T>::default());
        state.downcast_ref().expect("a batch is sent by one kind of producer")
    }
}
