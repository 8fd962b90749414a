//! An ordered list of names with nullable values, such as an event's details or a record's headers.
//!
//! ```text
//! pair = name length varint | name | (value length + 1, or 0 for null) varint | value
//! ```

use crate::varint::{read_length, write_length};

/// Iterates over encoded pairs. It ends early at a truncated pair.
#[derive(Clone)]
pub struct Pairs<'a> {
    remaining: &'a [u8],
}

impl<'a> Pairs<'a> {
    #[inline]
    pub fn new(encoded: &'a [u8]) -> Self {
        Self { remaining: encoded }
    }

    /// Appends one pair to `buffer`.
    #[inline]
    pub fn put(buffer: &mut Vec<u8>, name: &[u8], value: Option<&[u8]>) {
        write_length(buffer, name.len());
        buffer.extend_from_slice(name);
        write_length(buffer, value.map_or(0, |value| value.len() + 1));
        buffer.extend_from_slice(value.unwrap_or_default());
    }

    pub fn encode(pairs: &[(&str, &str)]) -> Vec<u8> {
        let mut buffer = Vec::new();
        for (name, value) in pairs {
            Self::put(&mut buffer, name.as_bytes(), Some(value.as_bytes()));
        }
        buffer
    }
}

impl<'a> Iterator for Pairs<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let name_length = read_length(&mut self.remaining)?;
        let name = self.remaining.split_off(..name_length)?;
        match read_length(&mut self.remaining)?.checked_sub(1) {
            Some(value_length) => Some((name, Some(self.remaining.split_off(..value_length)?))),
            None => Some((name, None)),
        }
    }
}
