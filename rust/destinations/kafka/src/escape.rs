//! Writes event text into a topic name.

use keypulse_event::template::Escape;

/// Both variants write a byte that Kafka does not allow as `--XX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicEscape {
    /// Also escapes a dash that follows a dash, so that two different texts never share a topic.
    Reversible,
    /// Leaves every valid name unchanged.
    InvalidBytesOnly,
}

impl TopicEscape {
    pub(crate) fn to_function(self) -> Escape {
        match self {
            Self::Reversible => escape_reversibly,
            Self::InvalidBytesOnly => escape_invalid_bytes,
        }
    }
}

pub(crate) fn is_topic_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn escape_reversibly(text: &[u8], buffer: &mut Vec<u8>) {
    for (index, &byte) in text.iter().enumerate() {
        let is_repeated_dash = byte == b'-' && text[..index].ends_with(b"-");
        write_byte(byte, is_repeated_dash || !is_topic_byte(byte), buffer);
    }
}

fn escape_invalid_bytes(text: &[u8], buffer: &mut Vec<u8>) {
    for &byte in text {
        write_byte(byte, !is_topic_byte(byte), buffer);
    }
}

fn write_byte(byte: u8, is_escaped: bool, buffer: &mut Vec<u8>) {
    if is_escaped {
        buffer.extend(format!("--{byte:02X}").bytes());
    } else {
        buffer.push(byte);
    }
}
