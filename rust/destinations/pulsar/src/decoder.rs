//! Decodes the entries that a broker sends to a consumer, whichever client has produced them.

use std::collections::HashMap;

use bytes::{Buf, Bytes};
use pulsar::proto::{CompressionType, KeyValue, MessageMetadata, SingleMessageMetadata};

use crate::encoder::MAGIC;

/// Bounds the allocation that a forged size can cause.
const MAX_BODY_BYTES: usize = 256 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("its checksum is wrong")]
    ChecksumMismatch,
    #[error("it is encrypted")]
    Encrypted,
    #[error("it cannot be decompressed")]
    Decompression,
    #[error("it is malformed")]
    Malformed,
}

pub struct ConsumedMessage {
    pub key: Option<String>,
    pub properties: Vec<KeyValue>,
    /// Milliseconds since the epoch.
    pub publish_time: u64,
    /// Milliseconds since the epoch.
    pub event_time: Option<u64>,
    pub body: Bytes,
}

#[derive(Default)]
pub(crate) struct Decoder {
    /// The chunks of large messages that are not complete yet, by the message's UUID.
    partial_messages: HashMap<String, Vec<u8>>,
}

impl Decoder {
    /// Returns no message for a chunk other than the last.
    pub fn decode(&mut self, mut entry: Bytes) -> Result<Vec<ConsumedMessage>, DecodeError> {
        if entry.starts_with(&MAGIC.to_be_bytes()) {
            entry.advance(2);
            let checksum = entry.try_get_u32().map_err(|_| DecodeError::Malformed)?;
            if checksum != crc_fast::crc32_iscsi(&entry) {
                return Err(DecodeError::ChecksumMismatch);
            }
        }
        let metadata: MessageMetadata = read_metadata(&mut entry)?;
        if !metadata.encryption_keys.is_empty() {
            return Err(DecodeError::Encrypted);
        }
        if metadata.num_chunks_from_msg() > 1 {
            let Some(complete) = self.append_chunk(&metadata, &entry) else { return Ok(Vec::new()) };
            entry = complete;
        }
        let mut body = decompress_body(&metadata, entry).ok_or(DecodeError::Decompression)?;
        let Some(message_count) = metadata.num_messages_in_batch else {
            return Ok(vec![ConsumedMessage {
                key: metadata.partition_key,
                properties: metadata.properties,
                publish_time: metadata.publish_time,
                event_time: metadata.event_time,
                body,
            }]);
        };
        let mut messages = Vec::new();
        for _ in 0..message_count {
            let message: SingleMessageMetadata = read_metadata(&mut body)?;
            messages.push(ConsumedMessage {
                key: message.partition_key,
                properties: message.properties,
                publish_time: metadata.publish_time,
                event_time: message.event_time,
                body: read_bytes(&mut body, message.payload_size as usize)?,
            });
        }
        Ok(messages)
    }

    /// Returns the message once it is complete. A message whose first chunk was not received is skipped.
    fn append_chunk(&mut self, metadata: &MessageMetadata, chunk: &[u8]) -> Option<Bytes> {
        if metadata.chunk_id() == 0 {
            self.partial_messages.insert(metadata.uuid().into(), Vec::new());
        }
        self.partial_messages.get_mut(metadata.uuid())?.extend_from_slice(chunk);
        if metadata.chunk_id() != metadata.num_chunks_from_msg() - 1 {
            return None;
        }
        self.partial_messages.remove(metadata.uuid()).map(Bytes::from)
    }
}

fn read_bytes(bytes: &mut Bytes, length: usize) -> Result<Bytes, DecodeError> {
    if length > bytes.len() {
        return Err(DecodeError::Malformed);
    }
    Ok(bytes.split_to(length))
}

fn read_metadata<T: prost::Message + Default>(bytes: &mut Bytes) -> Result<T, DecodeError> {
    let length = bytes.try_get_u32().map_err(|_| DecodeError::Malformed)?;
    T::decode(&read_bytes(bytes, length as usize)?[..]).map_err(|_| DecodeError::Malformed)
}

fn decompress_body(metadata: &MessageMetadata, body: Bytes) -> Option<Bytes> {
    let expected_length = metadata.uncompressed_size() as usize;
    if expected_length > MAX_BODY_BYTES {
        return None;
    }
    let is_compressed = metadata.compression() != CompressionType::None;
    let mut output = vec![0; if is_compressed { expected_length } else { 0 }];
    let length = match metadata.compression() {
        CompressionType::None => return Some(body),
        CompressionType::Lz4 => lz4_flex::block::decompress_into(&body, &mut output).ok()?,
        CompressionType::Snappy => snap::raw::Decoder::new().decompress(&body, &mut output).ok()?,
        CompressionType::Zstd => zstd::bulk::decompress_to_buffer(&body, &mut output).ok()?,
        // The Java client flushes its stream, and never finishes it.
        CompressionType::Zlib => {
            let mut decoder = flate2::Decompress::new(true);
            decoder.decompress(&body, &mut output, flate2::FlushDecompress::Sync).ok()?;
            decoder.total_out() as usize
        }
    };
    (length == expected_length).then(|| output.into())
}

#[cfg(test)]
mod tests {
    use keypulse_destination::{Batch, Records};

    use super::*;
    use crate::encoder::{Compression, Encoder, FrameMetadata};

    #[test]
    fn round_trips_and_detects_corruption() {
        let codecs =
            [Compression::Lz4, Compression::Zstd, Compression::Zlib, Compression::Snappy, Compression::None];
        let metadata =
            FrameMetadata { producer_name: "p", sequence_id: 0, schema_version: None, ordering_key: None };
        let header_value = "v".repeat(200);
        let mut random = fastrand::Rng::with_seed(3);
        for codec in codecs.into_iter().cycle().take(2000) {
            let bodies: Vec<_> =
                (0..random.usize(1..5)).map(|_| vec![random.u8(..); random.usize(..1500)]).collect();
            let mut batch = Batch::default();
            for body in &bodies {
                batch.push_encoded(Some(b"key"), &[("name", &header_value)], body);
            }
            let indexes = Vec::from_iter(0..bodies.len() as u32);
            let mut entry =
                Encoder::default().encode(&Records::all(batch.into()), &indexes, &metadata, codec);
            let messages = Decoder::default().decode(entry.clone().into()).unwrap();
            assert_eq!(messages.len(), bodies.len());
            for (message, body) in messages.iter().zip(&bodies) {
                assert_eq!(&message.body, body);
                assert_eq!(message.key.as_deref(), Some("key"));
                assert_eq!(
                    message.properties,
                    [KeyValue { key: "name".into(), value: header_value.clone() }]
                );
            }

            let corrupt_index = random.usize(6..entry.len());
            entry[corrupt_index] ^= random.u8(1..);
            let result = Decoder::default().decode(entry.clone().into());
            assert_eq!(result.err(), Some(DecodeError::ChecksumMismatch));
            // Without its checksum, the entry reaches the parser, which must not panic.
            let result = Decoder::default().decode(Bytes::from(entry).slice(6..));
            assert_ne!(result.err(), Some(DecodeError::ChecksumMismatch));
        }
    }
}
