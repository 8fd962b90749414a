//! Encodes records as the payload of one `Send` command.
//!
//! ```text
//! payload = magic u16 | checksum u32 | metadata length u32 | MessageMetadata | compressed(body)
//! body    = one message's bytes, or (length u32 | SingleMessageMetadata | bytes)*
//! ```
//!
//! The metadata is written field by field, since its generated types allocate for each key and property.

use std::io::{self, Write};

use bytes::BufMut;
use keypulse_destination::{Record, Records};
use prost::encoding::{WireType, encode_varint, encoded_len_varint};
use pulsar::proto::CompressionType;
use schemars::JsonSchema;
use serde::Deserialize;
use tracing::debug;

pub(crate) const MAGIC: u16 = 0x0e01;
/// The checksum covers everything from here on.
const CHECKSUM_END: usize = 6;
const ZSTD_LEVEL: i32 = 1;
/// A single event would shrink by a fifth, for more CPU time than the rest of its frame costs.
const MIN_COMPRESSED_BYTES: usize = 1 << 10;
/// Larger buffers are released after use.
const MAX_RETAINED_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Compression {
    Lz4,
    Zstd,
    Zlib,
    Snappy,
    None,
}

impl Compression {
    fn to_protocol_type(self) -> CompressionType {
        match self {
            Self::Lz4 => CompressionType::Lz4,
            Self::Zstd => CompressionType::Zstd,
            Self::Zlib => CompressionType::Zlib,
            Self::Snappy => CompressionType::Snappy,
            Self::None => CompressionType::None,
        }
    }
}

pub(crate) struct FrameMetadata<'a> {
    pub producer_name: &'a str,
    /// That of the first message.
    pub sequence_id: u64,
    pub schema_version: Option<&'a [u8]>,
    pub ordering_key: Option<u32>,
}

/// Holds the buffers and tables that are reused between frames.
#[derive(Default)]
pub(crate) struct Encoder {
    metadata: Vec<u8>,
    body: Vec<u8>,
    compressed: Vec<u8>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Encoder {
    /// Encodes the records at `indexes`, which must not be empty.
    pub fn encode(
        &mut self,
        records: &Records,
        indexes: &[u32],
        metadata: &FrameMetadata,
        compression: Compression,
    ) -> Vec<u8> {
        let first_record = records.get(indexes[0] as usize);
        self.body.clear();
        if indexes.len() == 1 {
            self.body.extend_from_slice(first_record.body);
        } else {
            for (&index, sequence_id) in indexes.iter().zip(metadata.sequence_id..) {
                write_batched_message(&mut self.body, &records.get(index as usize), sequence_id);
            }
        }
        // A codec fails only on input beyond its own limit, which the broker's limit then rejects.
        let compressed_length = self.compress_body(compression).unwrap_or_else(|error| {
            debug!(%error, "Cannot compress a Pulsar frame");
            None
        });
        let (compression, body) = match compressed_length {
            Some(length) => (compression, &self.compressed[..length]),
            None => (Compression::None, &self.body[..]),
        };
        self.metadata.clear();
        let message_count = indexes.len() as u64;
        write_metadata(
            &mut self.metadata,
            metadata,
            &first_record,
            message_count,
            compression,
            self.body.len(),
        );

        let mut payload = Vec::with_capacity(CHECKSUM_END + 4 + self.metadata.len() + body.len());
        payload.put_u16(MAGIC);
        payload.put_u32(0);
        payload.put_u32(self.metadata.len() as u32);
        payload.put_slice(&self.metadata);
        payload.put_slice(body);
        let checksum = crc_fast::crc32_iscsi(&payload[CHECKSUM_END..]);
        payload[2..CHECKSUM_END].copy_from_slice(&checksum.to_be_bytes());
        if self.body.capacity() > MAX_RETAINED_BYTES {
            self.body = Vec::new();
            self.compressed = Vec::new();
        }
        payload
    }

    /// Uses the format of each codec that Pulsar's Java client reads. Returns the length of the output in
    /// `compressed`, or `None` if the body stays uncompressed.
    fn compress_body(&mut self, compression: Compression) -> io::Result<Option<usize>> {
        if self.body.len() < MIN_COMPRESSED_BYTES {
            return Ok(None);
        }
        // Snappy has the largest worst case.
        let max_length = snap::raw::max_compress_len(self.body.len()) + 128;
        if self.compressed.len() < max_length {
            self.compressed.resize(max_length, 0);
        }
        let input = &self.body[..];
        let output = &mut self.compressed[..];
        let length = match compression {
            Compression::None => return Ok(None),
            Compression::Lz4 => lz4_flex::block::compress_into(input, output).map_err(io::Error::other)?,
            Compression::Snappy => snap::raw::Encoder::new().compress(input, output)?,
            Compression::Zstd => {
                let compressor = match &mut self.zstd {
                    Some(compressor) => compressor,
                    None => self.zstd.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
                };
                compressor.compress_to_buffer(input, output)?
            }
            Compression::Zlib => {
                let mut encoder =
                    flate2::write::ZlibEncoder::new(io::Cursor::new(output), flate2::Compression::fast());
                encoder.write_all(input)?;
                encoder.finish()?.position() as usize
            }
        };
        Ok(Some(length))
    }
}

/// Writes a `MessageMetadata`.
fn write_metadata(
    buffer: &mut Vec<u8>,
    metadata: &FrameMetadata,
    first_record: &Record,
    message_count: u64,
    compression: Compression,
    uncompressed_bytes: usize,
) {
    const PRODUCER_NAME: u32 = 1;
    const SEQUENCE_ID: u32 = 2;
    const PUBLISH_TIME: u32 = 3;
    const PROPERTIES: u32 = 4;
    const KEY: u32 = 6;
    const COMPRESSION: u32 = 8;
    const UNCOMPRESSED_SIZE: u32 = 9;
    const MESSAGES_IN_BATCH: u32 = 11;
    const EVENT_TIME: u32 = 12;
    const SCHEMA_VERSION: u32 = 16;
    const ORDERING_KEY: u32 = 18;
    const HIGHEST_SEQUENCE_ID: u32 = 24;

    write_bytes(buffer, PRODUCER_NAME, metadata.producer_name.as_bytes());
    write_number(buffer, SEQUENCE_ID, metadata.sequence_id);
    write_number(buffer, PUBLISH_TIME, keypulse_event::current_time_millis() as u64);
    write_number(buffer, COMPRESSION, compression.to_protocol_type() as u64);
    write_number(buffer, UNCOMPRESSED_SIZE, uncompressed_bytes as u64);
    if let Some(key) = first_record.key {
        write_bytes(buffer, KEY, key);
    }
    if let Some(version) = metadata.schema_version {
        write_bytes(buffer, SCHEMA_VERSION, version);
    }
    // The broker dispatches by the ordering key if there is one, and does not read the keys inside a batch.
    if let Some(ordering_key) = metadata.ordering_key {
        write_bytes(buffer, ORDERING_KEY, format!("lane-{ordering_key}").as_bytes());
    }
    if message_count == 1 {
        write_properties(buffer, PROPERTIES, first_record);
        write_event_time(buffer, EVENT_TIME, first_record);
    } else {
        write_number(buffer, MESSAGES_IN_BATCH, message_count);
        write_number(buffer, HIGHEST_SEQUENCE_ID, metadata.sequence_id + message_count - 1);
    }
}

/// Writes a `SingleMessageMetadata` with its length, and the record's body.
fn write_batched_message(buffer: &mut Vec<u8>, record: &Record, sequence_id: u64) {
    const PROPERTIES: u32 = 1;
    const KEY: u32 = 2;
    const PAYLOAD_SIZE: u32 = 3;
    const EVENT_TIME: u32 = 5;
    const SEQUENCE_ID: u32 = 8;

    let length_start = buffer.len();
    buffer.put_u32(0);
    let metadata_start = buffer.len();
    write_properties(buffer, PROPERTIES, record);
    if let Some(key) = record.key {
        write_bytes(buffer, KEY, key);
    }
    write_number(buffer, PAYLOAD_SIZE, record.body.len() as u64);
    write_event_time(buffer, EVENT_TIME, record);
    write_number(buffer, SEQUENCE_ID, sequence_id);
    let length = (buffer.len() - metadata_start) as u32;
    buffer[length_start..metadata_start].copy_from_slice(&length.to_be_bytes());
    buffer.extend_from_slice(record.body);
}

/// Writes a `KeyValue` for each header.
fn write_properties(buffer: &mut Vec<u8>, field: u32, record: &Record) {
    const NAME: u32 = 1;
    const VALUE: u32 = 2;

    let compute_field_length = |bytes: &[u8]| 1 + encoded_len_varint(bytes.len() as u64) + bytes.len();
    for (name, value) in record.headers() {
        let length = compute_field_length(name) + compute_field_length(value);
        write_field_header(buffer, field, WireType::LengthDelimited, length as u64);
        write_bytes(buffer, NAME, name);
        write_bytes(buffer, VALUE, value);
    }
}

fn write_event_time(buffer: &mut Vec<u8>, field: u32, record: &Record) {
    if let Some(time) = record.time.and_then(|time| time.try_into().ok()) {
        write_number(buffer, field, time);
    }
}

fn write_number(buffer: &mut Vec<u8>, field: u32, number: u64) {
    write_field_header(buffer, field, WireType::Varint, number);
}

fn write_bytes(buffer: &mut Vec<u8>, field: u32, bytes: &[u8]) {
    write_field_header(buffer, field, WireType::LengthDelimited, bytes.len() as u64);
    buffer.extend_from_slice(bytes);
}

/// Writes a field's tag, and its value or length. It runs some twenty times for each record.
#[inline]
fn write_field_header(buffer: &mut Vec<u8>, field: u32, wire_type: WireType, number: u64) {
    let tag = u64::from(field) << 3 | wire_type as u64;
    if (tag | number) < 0x80 {
        buffer.extend_from_slice(&[tag as u8, number as u8]);
    } else {
        encode_varint(tag, buffer);
        encode_varint(number, buffer);
    }
}
