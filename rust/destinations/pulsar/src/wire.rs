//! Reads and writes commands of the binary protocol.
//!
//! ```text
//! packet = total length u32 | command length u32 | command | payload
//! ```

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use futures_util::StreamExt;
use keypulse_destination::DestinationError;
use keypulse_destination::socket::{SocketReader, convert_io_error, create_closed_error};
use pulsar::proto::{BaseCommand, CommandSend, CommandSendReceipt};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

use crate::error::create_protocol_error;

/// Without the payload.
const MAX_COMMAND_BYTES: usize = 1 << 20;

/// Builds a `BaseCommand` with one field set.
macro_rules! command {
    ($type:ident, $field:ident: $value:expr) => {
        pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$type.into(),
            $field: Some($value),
            ..Default::default()
        }
    };
}
pub(crate) use command;

/// The subset of `BaseCommand` that every frame needs. The full type is large, and slow to initialize.
#[derive(prost::Message)]
pub(crate) struct SendCommand {
    #[prost(int32, required, tag = 1)]
    pub command_type: i32,
    #[prost(message, optional, tag = 6)]
    pub send: Option<CommandSend>,
    #[prost(message, optional, tag = 7)]
    pub receipt: Option<CommandSendReceipt>,
}

pub(crate) fn write_packet(buffer: &mut Vec<u8>, command: &impl prost::Message, payload: &[u8]) {
    let command_length = command.encoded_len();
    buffer.put_u32((4 + command_length + payload.len()) as u32);
    buffer.put_u32(command_length as u32);
    command.encode(buffer).expect("a Vec grows as needed");
    buffer.extend_from_slice(payload);
}

pub(crate) struct Packet {
    command: BytesMut,
    pub payload: BytesMut,
}

impl Packet {
    /// `bytes` starts after the total length.
    fn parse(mut bytes: BytesMut) -> Result<Self, DestinationError> {
        match bytes.try_get_u32() {
            Ok(length) if length as usize <= bytes.len() => {
                let command = bytes.split_to(length as usize);
                Ok(Self { command, payload: bytes })
            }
            _ => Err(create_protocol_error("the server sent a malformed packet")),
        }
    }

    /// `T` is `BaseCommand` or a subset of its fields.
    pub fn decode_command<T: prost::Message + Default>(&self) -> Result<T, DestinationError> {
        T::decode(&self.command[..]).map_err(|_| create_protocol_error("the server sent a malformed command"))
    }
}

pub(crate) struct PacketReader {
    packets: FramedRead<SocketReader, LengthDelimitedCodec>,
}

impl PacketReader {
    pub fn new(reader: SocketReader) -> Self {
        Self { packets: LengthDelimitedCodec::builder().max_frame_length(MAX_COMMAND_BYTES).new_read(reader) }
    }

    pub fn set_max_payload_bytes(&mut self, byte_count: usize) {
        self.packets.decoder_mut().set_max_frame_length(byte_count + MAX_COMMAND_BYTES);
    }

    pub async fn read_packet(&mut self) -> Result<Packet, DestinationError> {
        match self.packets.next().await {
            Some(Ok(bytes)) => Packet::parse(bytes),
            Some(Err(error)) if is_length_error(&error) => Err(create_not_pulsar_error()),
            Some(Err(error)) => Err(convert_io_error(error)),
            None => Err(create_closed_error()),
        }
    }
}

/// The first bytes of an HTTP response or of a TLS record read as a huge length.
fn is_length_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<LengthDelimitedCodecError>())
}

pub(crate) fn create_not_pulsar_error() -> DestinationError {
    create_protocol_error("the server does not use Pulsar's binary protocol; check the URL's scheme and port")
}

/// The id of the request that `command` is the final response to.
pub(crate) fn find_request_id(command: &BaseCommand) -> Option<u64> {
    if let Some(response) = &command.lookup_topic_response {
        Some(response.request_id)
    } else if let Some(response) = &command.partition_metadata_response {
        Some(response.request_id)
    } else if let Some(response) = &command.producer_success {
        response.producer_ready().then_some(response.request_id)
    } else if let Some(response) = &command.success {
        Some(response.request_id)
    } else if let Some(response) = &command.ack_response {
        response.request_id
    } else if let Some(response) = &command.get_last_message_id_response {
        Some(response.request_id)
    } else {
        command.error.as_ref().map(|error| error.request_id)
    }
}

#[cfg(test)]
mod tests {
    use keypulse_destination::ErrorKind;
    use keypulse_destination::socket::Socket;
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn decode_packet(bytes: &[u8]) -> Result<BaseCommand, DestinationError> {
        Packet::parse(bytes.into())?.decode_command()
    }

    #[test]
    fn corrupt_packets_cause_no_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let receipt = CommandSendReceipt { producer_id: 1, sequence_id: 300, ..Default::default() };
        let mut buffer = Vec::new();
        write_packet(&mut buffer, &command!(SendReceipt, send_receipt: receipt), b"payload");
        let valid = &buffer[4..];
        assert_eq!(decode_packet(valid).unwrap().send_receipt.unwrap().sequence_id, 300);
        let mut error_count = 0;
        for _ in 0..50_000 {
            let mut corrupt = valid[..random.usize(..=valid.len())].to_vec();
            for byte in &mut corrupt {
                if random.u8(..8) == 0 {
                    *byte = random.u8(..);
                }
            }
            error_count += usize::from(decode_packet(&corrupt).is_err());
        }
        assert!(error_count > 10_000);
    }

    #[tokio::test]
    async fn http_response_is_protocol_error() {
        let (client, mut server) = tokio::io::duplex(64);
        server.write_all(b"HTTP/1.1 400 Bad Request\r\n").await.unwrap();
        let (reader, _writer) = tokio::io::split(Box::new(client) as Box<dyn Socket>);
        let error = PacketReader::new(reader).read_packet().await.err().unwrap();
        assert_eq!(error.kind, ErrorKind::Protocol);
    }
}
