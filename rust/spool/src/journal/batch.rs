//! The events of one transaction, each with the set of routes that it is for.
//!
//! ```text
//! batch = event count u32 | width u16 | routes | (length u32 | routes | event)*
//! ```
//!
//! A set of routes has `width` bytes, with one bit for each id. The first set holds the routes that the quota
//! admitted, and an event goes to a route only if both sets contain it.

use std::ops::Range;

use bytes::{Buf, BufMut};

const PREFIX_BYTES: usize = 6;
const MAX_IDLE_CAPACITY: usize = 16 << 10;

/// A route's index in the slot's list of names. It is never reassigned to another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteId(pub(crate) usize);

impl RouteId {
    pub(crate) fn index(self) -> usize {
        self.0
    }

    fn byte_index(self) -> usize {
        self.index() / 8
    }

    fn bit_mask(self) -> u8 {
        1 << (self.index() % 8)
    }

    fn is_in(self, set: &[u8]) -> bool {
        set.get(self.byte_index()).is_some_and(|byte| byte & self.bit_mask() != 0)
    }
}

/// A transaction's events before they are written. It can be reused after `Spool::begin_batch`.
#[derive(Default)]
pub struct WriteBatch {
    payload: Vec<u8>,
    width: usize,
    /// The route that receives every event, if retention is on.
    retention_route: Option<RouteId>,
    event_count: u32,
    /// Whether the transaction must proceed even if its events cannot be stored.
    pub bypasses_quota: bool,
}

impl WriteBatch {
    pub(crate) fn reset(&mut self, route_count: usize, retention_route: Option<RouteId>) {
        self.retention_route = retention_route;
        self.width = route_count.div_ceil(8);
        self.event_count = 0;
        self.bypasses_quota = false;
        self.payload.clear();
        self.payload.shrink_to(MAX_IDLE_CAPACITY);
        self.payload.put_u32_le(0);
        self.payload.put_u16_le(self.width as u16);
        self.payload.put_bytes(0, self.width);
    }

    /// `routes` may include routes that were added after the batch began.
    pub fn add(&mut self, event: &[u8], routes: impl IntoIterator<Item = RouteId>) {
        self.event_count += 1;
        self.payload[..4].copy_from_slice(&self.event_count.to_le_bytes());
        self.payload.put_u32_le(event.len() as u32);
        self.payload.put_bytes(0, self.width);
        for route in routes.into_iter().chain(self.retention_route) {
            if route.byte_index() >= self.width {
                self.widen_route_sets(route.byte_index() + 1);
            }
            let event_set = self.payload.len() - self.width;
            self.payload[PREFIX_BYTES + route.byte_index()] |= route.bit_mask();
            self.payload[event_set + route.byte_index()] |= route.bit_mask();
        }
        self.payload.put_slice(event);
    }

    /// Called during `add`, when the last event has its length and its set but not its bytes.
    #[cold]
    fn widen_route_sets(&mut self, width: usize) {
        let previous_payload = std::mem::take(&mut self.payload);
        let mut rest = &previous_payload[PREFIX_BYTES..];
        self.payload.put_u32_le(self.event_count);
        self.payload.put_u16_le(width as u16);
        self.payload.put((&mut rest).take(self.width));
        self.payload.put_bytes(0, width - self.width);
        while !rest.is_empty() {
            let length = rest.get_u32_le();
            self.payload.put_u32_le(length);
            self.payload.put((&mut rest).take(self.width));
            self.payload.put_bytes(0, width - self.width);
            self.payload.put((&mut rest).take(length as usize));
        }
        self.width = width;
    }

    pub(crate) fn event_count(&self) -> u32 {
        self.event_count
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.payload
    }

    pub(crate) fn route_set(&self) -> &[u8] {
        &self.payload[PREFIX_BYTES..PREFIX_BYTES + self.width]
    }

    pub(crate) fn exclude_route(&mut self, route: RouteId) {
        self.payload[PREFIX_BYTES + route.byte_index()] &= !route.bit_mask();
    }
}

pub(crate) fn iterate_routes(set: &[u8]) -> impl Iterator<Item = RouteId> {
    set.iter().enumerate().flat_map(|(byte_index, &byte)| {
        let mut remaining_bits = byte;
        std::iter::from_fn(move || {
            if remaining_bits == 0 {
                return None;
            }
            let bit_index = remaining_bits.trailing_zeros() as usize;
            remaining_bits &= remaining_bits - 1;
            Some(RouteId(byte_index * 8 + bit_index))
        })
    })
}

#[derive(Default)]
pub(crate) struct BatchHeader<'a> {
    pub event_count: u32,
    pub route_set: &'a [u8],
}

impl<'a> BatchHeader<'a> {
    pub fn decode(mut payload: &'a [u8]) -> Option<Self> {
        let event_count = payload.try_get_u32_le().ok()?;
        let width = payload.try_get_u16_le().ok()?;
        Some(Self { event_count, route_set: payload.get(..usize::from(width))? })
    }
}

pub(crate) struct BatchEvent {
    /// The batch's end position minus the event's position.
    pub distance_from_end: u64,
    /// A range of the batch's payload.
    pub bytes: Range<usize>,
}

/// The events for `route` in an encoded batch. A malformed payload ends the iteration.
pub(crate) fn iterate_events(payload: &[u8], route: RouteId) -> impl Iterator<Item = BatchEvent> {
    let header =
        BatchHeader::decode(payload).filter(|header| route.is_in(header.route_set)).unwrap_or_default();
    let width = header.route_set.len();
    let mut offset = PREFIX_BYTES + width;
    let mut remaining_events = u64::from(header.event_count);
    std::iter::from_fn(move || {
        while remaining_events > 0 {
            let mut rest = payload.get(offset..)?;
            let length = rest.try_get_u32_le().ok()? as usize;
            let start = offset + size_of::<u32>() + width;
            if start + length > payload.len() {
                return None;
            }
            let event = BatchEvent { distance_from_end: remaining_events, bytes: start..start + length };
            offset = event.bytes.end;
            remaining_events -= 1;
            if route.is_in(&rest[..width]) {
                return Some(event);
            }
        }
        None
    })
}
