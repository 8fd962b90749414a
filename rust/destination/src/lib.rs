//! The interface between the engine and a destination, and the code that destinations share.
//!
//! A destination only sends. The engine owns batching, ordering, retries, partial failures, the isolation of a
//! rejected record, dead letters and metrics. `CONTRIBUTING.md` lists the steps to add a destination.
//!
//! | Stage | Type |
//! | --- | --- |
//! | The registry lists it | [`DestinationFactory`] |
//! | Its options are parsed into plain, comparable data | [`DestinationConfig`], in a [`Target`] |
//! | A route starts | [`Destination`] |
//! | A partition, such as a topic, has records to send | [`Producer`] |

pub mod auth;
mod batch;
mod destination;
mod error;
mod factory;
mod host;
pub mod http;
mod producer;
mod security;
pub mod socket;
#[cfg(test)]
mod tests;
pub mod tls;

pub use batch::{Batch, Record, Records};
pub use destination::{Destination, Limits, TOPIC_NOT_CREATED_YET};
pub use error::{DestinationError, ErrorKind, ErrorScope};
pub use factory::{DestinationConfig, DestinationFactory, DestinationRequest, Target, Targets};
pub use host::{HostRequirements, InternalClient, LoadContext, TRUST_ANCHORS};
pub use producer::{Producer, RecordStatus, SendFuture, SendResult};
pub use security::{NotHttpUrl, SecurityConfig, parse_http_url};
