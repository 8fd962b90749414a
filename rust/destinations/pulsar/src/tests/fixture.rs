//! Builders that the tests share.

use std::sync::Arc;

use keypulse_config::Values;
use keypulse_destination::{Batch, DestinationError, ErrorKind, Records, SecurityConfig};
use pulsar::proto::{CommandSendError, ServerError};

use crate::config::PulsarConfig;
use crate::decoder::Decoder;
use crate::frame::Frame;
use crate::framer::Framer;
use crate::pipeline::CloseReason;
use crate::sequencer::SessionInfo;
use crate::service_url::ServiceUrl;

pub const MAX_MESSAGE_BYTES: usize = 5000;

/// Every partition has a session. Compression is off, so that a frame's size follows from its records.
pub fn create_framer(options: &str, partition_count: usize) -> Framer {
    let values = Values::from_lines(&format!("compression-type=none\n{options}"));
    let service = ServiceUrl::parse("pulsar://broker").unwrap();
    let config = PulsarConfig::parse(service, SecurityConfig::default(), &values).unwrap();
    let mut framer = Framer::new(Arc::new(config), Arc::default(), partition_count);
    for sequencer in &mut framer.sequencers {
        assert!(sequencer.try_start_session(create_session(None)));
    }
    framer
}

pub fn create_session(last_sequence_id: Option<u64>) -> SessionInfo {
    SessionInfo { last_sequence_id, max_message_bytes: MAX_MESSAGE_BYTES, schema_version: None }
}

/// From keys and bodies.
pub fn create_batch<K: AsRef<str>, B: AsRef<[u8]>>(records: impl IntoIterator<Item = (K, B)>) -> Arc<Batch> {
    let mut batch = Batch::default();
    for (key, body) in records {
        batch.push_encoded(Some(key.as_ref().as_bytes()), &[], body.as_ref());
    }
    Arc::new(batch)
}

/// Records of one key, with bodies of the given sizes.
pub fn create_records(body_sizes: &[usize]) -> Records {
    Records::all(create_batch(body_sizes.iter().map(|&size| ("key", vec![b'x'; size]))))
}

pub fn decode_bodies(frame: &Frame) -> Vec<String> {
    let messages = Decoder::default().decode(frame.payload.clone().into()).unwrap();
    messages.iter().map(|message| String::from_utf8(message.body.to_vec()).unwrap()).collect()
}

pub fn create_disconnect() -> CloseReason {
    DestinationError::for_partition(ErrorKind::Disconnected, "disconnected").into()
}

pub fn create_rejection(sequence_id: u64, error: ServerError, message: &str) -> CommandSendError {
    CommandSendError { producer_id: 0, sequence_id, error: error.into(), message: message.into() }
}

pub fn create_size_rejection(sequence_id: u64) -> CommandSendError {
    create_rejection(sequence_id, ServerError::NotAllowedError, "Exceed maximum message size")
}

pub fn create_storage_rejection(sequence_id: u64) -> CommandSendError {
    create_rejection(sequence_id, ServerError::PersistenceError, "not enough bookies")
}
