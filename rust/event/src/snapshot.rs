//! The buffer that Java passes over JNI: event snapshots, each after its length as a little-endian `u32`.

use crate::event::{Event, MalformedSnapshot};

/// Iterates over the snapshots in `buffer`. A truncated one yields an error and ends the iteration.
pub fn split(mut buffer: &[u8]) -> impl Iterator<Item = Result<&[u8], MalformedSnapshot>> {
    std::iter::from_fn(move || {
        if buffer.is_empty() {
            return None;
        }
        let next = std::mem::take(&mut buffer)
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let Some((snapshot, rest)) = next else { return Some(Err(MalformedSnapshot)) };
        buffer = rest;
        Some(Ok(snapshot))
    })
}

/// Parses the first event in `buffer`.
pub fn parse_first(buffer: &[u8]) -> Result<Event<'_>, MalformedSnapshot> {
    Event::parse(split(buffer).next().ok_or(MalformedSnapshot)??)
}
