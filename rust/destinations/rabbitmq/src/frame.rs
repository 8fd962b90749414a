//! Reads and writes AMQP frames.

use std::io;

use amq_protocol::frame::{AMQPFrame, FRAME_OVERHEAD, gen_frame, parse_frame};
use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};
use amq_protocol::types::ChannelId;
use keypulse_destination::DestinationError;
use keypulse_destination::socket::{SocketReader, convert_io_error, create_closed_error};
use tokio::io::{AsyncReadExt, BufReader};

use crate::error::create_protocol_error;

/// RabbitMQ's default. A larger message is divided into several frames.
pub(crate) const MAX_FRAME_BYTES: u32 = 128 << 10;
pub(crate) const MAX_SHORT_STRING_BYTES: usize = 255;
/// The frame's type, channel and payload length.
const FRAME_HEADER_BYTES: usize = 7;

/// An AMQP method, as a value or as a pattern.
macro_rules! method {
    ($class:ident, $module:ident, $method:ident($($fields:tt)*)) => {
        amq_protocol::protocol::AMQPClass::$class(amq_protocol::protocol::$module::AMQPMethod::$method($($fields)*))
    };
}
pub(crate) use method;

pub(crate) struct FrameReader {
    socket: BufReader<SocketReader>,
    buffer: Vec<u8>,
}

impl FrameReader {
    pub fn new(socket: SocketReader) -> Self {
        Self { socket: BufReader::new(socket), buffer: Vec::new() }
    }

    /// Not cancel safe.
    pub async fn read_frame(&mut self) -> Result<AMQPFrame, DestinationError> {
        let mut header = [0; FRAME_HEADER_BYTES];
        self.socket.read_exact(&mut header).await.map_err(convert_read_error)?;
        let [frame_type, _, _, length @ ..] = header;
        let payload_bytes = u32::from_be_bytes(length);
        let is_known_type = [FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT].contains(&frame_type);
        if !is_known_type || payload_bytes > MAX_FRAME_BYTES {
            return Err(create_protocol_error());
        }
        self.buffer.resize(payload_bytes as usize + FRAME_OVERHEAD, 0);
        self.buffer[..FRAME_HEADER_BYTES].copy_from_slice(&header);
        self.socket.read_exact(&mut self.buffer[FRAME_HEADER_BYTES..]).await.map_err(convert_read_error)?;
        match parse_frame(&self.buffer[..]) {
            Ok((_, frame)) => Ok(frame),
            Err(_) => Err(create_protocol_error()),
        }
    }
}

fn convert_read_error(error: io::Error) -> DestinationError {
    if error.kind() == io::ErrorKind::UnexpectedEof { create_closed_error() } else { convert_io_error(error) }
}

pub(crate) fn write_frame(buffer: &mut Vec<u8>, frame: &AMQPFrame) {
    let context = gen_frame(frame)(Vec::new().into()).expect("every short string has been truncated");
    let (bytes, _) = context.into_inner();
    buffer.extend(bytes);
}

pub(crate) fn write_method(buffer: &mut Vec<u8>, channel: ChannelId, method: AMQPClass) {
    write_frame(buffer, &AMQPFrame::Method(channel, method));
}

/// The longest prefix of `text` that is a valid AMQP short string.
pub(crate) fn truncate_to_short_string(text: &[u8]) -> &str {
    let end = text.iter().position(|&byte| byte == 0).unwrap_or(text.len());
    text[..end.min(MAX_SHORT_STRING_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}
