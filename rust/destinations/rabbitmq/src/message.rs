//! Encodes a record as the frames of one `basic.publish`.
//!
//! The frames are written directly, because the types of `amq-protocol` allocate a string for each header and
//! copy the body.

use amq_protocol::frame::FRAME_OVERHEAD;
use amq_protocol::protocol::basic;
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_METHOD};
use amq_protocol::types::ChannelId;
use bytes::BufMut;
use keypulse_destination::{DestinationError, ErrorKind, Record};

use crate::config::{DeliveryMode, RabbitMqConfig};
use crate::frame::{MAX_SHORT_STRING_BYTES, truncate_to_short_string};

const PUBLISH_METHOD_ID: u16 = 40;
const MANDATORY_FLAG: u8 = 1;
const LONG_STRING_TYPE: u8 = b'S';

// The flags of a message's properties. Their values follow in this order.
const HAS_CONTENT_TYPE: u16 = 1 << 15;
const HAS_HEADERS: u16 = 1 << 13;
const HAS_DELIVERY_MODE: u16 = 1 << 12;
const HAS_PRIORITY: u16 = 1 << 11;
const HAS_EXPIRATION: u16 = 1 << 8;
const HAS_MESSAGE_ID: u16 = 1 << 7;
const HAS_TIMESTAMP: u16 = 1 << 6;

const CONTENT_TYPE_HEADER: &[u8] = b"contenttype";
const EVENT_ID_HEADER: &[u8] = b"eventid";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EncodeError {
    #[error("the routing key has {key_bytes} bytes, and AMQP allows {MAX_SHORT_STRING_BYTES}")]
    RoutingKey { key_bytes: usize },
    #[error("the message has {body_bytes} bytes, and the broker's max_message_size is {max_body_bytes}")]
    Body { body_bytes: usize, max_body_bytes: usize },
    #[error("the headers need a frame of {frame_bytes} bytes, and frame_max is {max_frame_bytes}")]
    Headers { frame_bytes: usize, max_frame_bytes: usize },
}

impl From<EncodeError> for DestinationError {
    fn from(error: EncodeError) -> Self {
        Self::for_record(ErrorKind::TooLarge, error.to_string())
    }
}

pub(crate) struct MessageEncoder<'a> {
    pub config: &'a RabbitMqConfig,
    pub exchange: &'a str,
    pub channel_id: ChannelId,
    pub max_frame_bytes: usize,
    pub max_body_bytes: usize,
}

impl MessageEncoder<'_> {
    /// On an error, `buffer` is unchanged.
    pub fn write_message(&self, buffer: &mut Vec<u8>, record: &Record) -> Result<(), EncodeError> {
        let routing_key = record.key.unwrap_or_default();
        if routing_key.len() > MAX_SHORT_STRING_BYTES {
            return Err(EncodeError::RoutingKey { key_bytes: routing_key.len() });
        }
        if record.body.len() > self.max_body_bytes {
            return Err(EncodeError::Body {
                body_bytes: record.body.len(),
                max_body_bytes: self.max_body_bytes,
            });
        }
        let message_start = buffer.len();
        self.write_frame(buffer, FRAME_METHOD, |buffer| {
            buffer.put_u16(basic::CLASS_ID);
            buffer.put_u16(PUBLISH_METHOD_ID);
            buffer.put_u16(0); // Reserved.
            write_short_string(buffer, self.exchange.as_bytes());
            write_short_string(buffer, routing_key);
            buffer.put_u8(MANDATORY_FLAG);
        });
        let header_start = buffer.len();
        self.write_frame(buffer, FRAME_HEADER, |buffer| {
            buffer.put_u16(basic::CLASS_ID);
            buffer.put_u16(0); // Reserved.
            buffer.put_u64(record.body.len() as u64);
            self.write_properties(buffer, record);
        });
        let frame_bytes = buffer.len() - header_start;
        if frame_bytes > self.max_frame_bytes {
            buffer.truncate(message_start);
            return Err(EncodeError::Headers { frame_bytes, max_frame_bytes: self.max_frame_bytes });
        }
        for chunk in record.body.chunks(self.max_frame_bytes - FRAME_OVERHEAD) {
            self.write_frame(buffer, FRAME_BODY, |buffer| buffer.extend_from_slice(chunk));
        }
        Ok(())
    }

    fn write_frame(&self, buffer: &mut Vec<u8>, frame_type: u8, write_payload: impl FnOnce(&mut Vec<u8>)) {
        buffer.put_u8(frame_type);
        buffer.put_u16(self.channel_id);
        write_with_length(buffer, write_payload);
        buffer.put_u8(FRAME_END);
    }

    fn write_properties(&self, buffer: &mut Vec<u8>, record: &Record) {
        let mut content_type = None;
        let mut event_id = None;
        for (name, value) in record.headers() {
            match name {
                CONTENT_TYPE_HEADER => content_type = Some(value),
                EVENT_ID_HEADER => event_id = Some(value),
                _ => {}
            }
        }
        let flags_start = buffer.len();
        buffer.put_u16(0);
        let mut flags = HAS_HEADERS | HAS_DELIVERY_MODE;
        if let Some(content_type) = content_type {
            flags |= HAS_CONTENT_TYPE;
            write_short_string(buffer, content_type);
        }
        write_with_length(buffer, |buffer| self.write_headers(buffer, record));
        buffer.put_u8(match self.config.delivery_mode {
            DeliveryMode::NonPersistent => 1,
            DeliveryMode::Persistent => 2,
        });
        if let Some(priority) = self.config.priority {
            flags |= HAS_PRIORITY;
            buffer.put_u8(priority);
        }
        if let Some(time_to_live) = self.config.time_to_live {
            flags |= HAS_EXPIRATION;
            write_short_string(buffer, time_to_live.as_millis().to_string().as_bytes());
        }
        if let Some(event_id) = event_id {
            flags |= HAS_MESSAGE_ID;
            write_short_string(buffer, event_id);
        }
        if let Some(time) = record.time
            && let Ok(seconds) = u64::try_from(time / 1000)
        {
            flags |= HAS_TIMESTAMP;
            buffer.put_u64(seconds);
        }
        buffer[flags_start..flags_start + 2].copy_from_slice(&flags.to_be_bytes());
    }

    fn write_headers(&self, buffer: &mut Vec<u8>, record: &Record) {
        for (name, value) in record.headers() {
            if name != CONTENT_TYPE_HEADER || self.config.has_content_type_header {
                write_short_string(buffer, name);
                buffer.put_u8(LONG_STRING_TYPE);
                write_with_length(buffer, |buffer| buffer.extend_from_slice(value));
            }
        }
    }
}

fn write_short_string(buffer: &mut Vec<u8>, mut text: &[u8]) {
    if text.len() > MAX_SHORT_STRING_BYTES {
        text = truncate_to_short_string(text).as_bytes();
    }
    buffer.put_u8(text.len() as u8);
    buffer.extend_from_slice(text);
}

/// Prefixes the output of `write_content` with its length, in 32 bits.
fn write_with_length(buffer: &mut Vec<u8>, write_content: impl FnOnce(&mut Vec<u8>)) {
    buffer.put_u32(0);
    let content_start = buffer.len();
    write_content(buffer);
    let length = (buffer.len() - content_start) as u32;
    buffer[content_start - 4..content_start].copy_from_slice(&length.to_be_bytes());
}
