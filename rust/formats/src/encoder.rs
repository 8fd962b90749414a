//! The interface that every body format implements.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use keypulse_config::DynEq;
use keypulse_destination::DestinationError;
use keypulse_event::Event;
use keypulse_event::include::Include;

/// One event, after the route's type naming and privacy rules have been applied.
pub struct EncoderInput<'a> {
    pub event: &'a Event<'a>,
    /// The event's realm as the route resolves it.
    pub realm: Option<&'a [u8]>,
    pub include: &'a Include,
}

/// An event that cannot be encoded. The message holds no event content.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("the template failed at line {line}: {kind}")]
    Template { line: usize, kind: minijinja::ErrorKind },
}

pub type PrepareFuture = BoxFuture<'static, Result<Arc<dyn Encoder>, DestinationError>>;

/// Writes an event as the body of a record. Equal encoders write the same bytes.
pub trait Encoder: DynEq + Debug + Send + Sync {
    fn content_type(&self) -> &str;

    /// The Avro schema that describes the bodies, for a broker that stores one.
    fn avro_schema(&self) -> Option<&str> {
        None
    }

    /// Whether Java must look up the name of an admin event's client.
    fn needs_client_name(&self) -> bool {
        false
    }

    /// For a format that must ask a server first, as with a schema registry: starts the work that yields the
    /// encoder for one partition. Until that succeeds, the partition's events wait and the engine retries.
    fn prepare(&self, _partition: &str) -> Option<PrepareFuture> {
        None
    }

    /// Appends the body to `buffer`. After an error, `buffer` may end in a partial body.
    fn encode(&self, input: &EncoderInput, buffer: &mut Vec<u8>) -> Result<(), EncodeError>;
}

impl PartialEq for dyn Encoder {
    fn eq(&self, other: &Self) -> bool {
        self.is_equal_to(other as &dyn Any)
    }
}

impl Eq for dyn Encoder {}
