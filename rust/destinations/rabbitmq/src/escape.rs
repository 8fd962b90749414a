//! Writes event text into an exchange name or a routing key.

use keypulse_event::template::{Escape, write_single_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoutingEscape {
    /// Removes `.`, `*`, `#` and control characters, and replaces a space with `_`, so that the text is one
    /// word of a routing key.
    SingleWord,
    /// Only replaces control characters with spaces.
    SingleLine,
}

impl RoutingEscape {
    pub(crate) fn to_function(self) -> Escape {
        match self {
            Self::SingleWord => write_single_word,
            Self::SingleLine => write_single_line,
        }
    }
}

fn write_single_word(text: &[u8], buffer: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b' ' => buffer.push(b'_'),
            b'.' | b'*' | b'#' => {}
            _ if byte.is_ascii_control() => {}
            _ => buffer.push(byte),
        }
    }
}
