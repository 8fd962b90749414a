//! The Apache Pulsar destination: a producer of our own, on the protocol types of the `pulsar` crate.
//!
//! The engine's partition is a topic here. Inside this crate, "partition" means a partition of a Pulsar topic.
//!
//! | Module | Job |
//! | --- | --- |
//! | `config`, `service_url`, `topic` | Options and names |
//! | `client` | The `Destination` |
//! | `producer`, `partition` | The `Producer` of one topic, and its registration with each partition's broker |
//! | `framer`, `routing`, `encoder` | Records to frames |
//! | `sequencer` | Sequence ids, and the rules that keep deduplication from losing records |
//! | `pipeline`, `frame` | Frames in flight, and their acknowledgements |
//! | `cluster`, `http_lookup` | Which broker serves a topic |
//! | `connection`, `handshake`, `wire` | The binary protocol |
//! | `consumer`, `decoder` | `keypulse tail` |

mod client;
mod cluster;
mod config;
mod connection;
mod consumer;
mod decoder;
mod encoder;
mod error;
mod frame;
mod framer;
mod handshake;
mod http_lookup;
mod partition;
mod pipeline;
mod producer;
mod routing;
mod sequencer;
mod service_url;
#[cfg(test)]
mod tests;
mod topic;
mod wire;

pub use client::PulsarClient;
pub use config::{FACTORY, PulsarConfig};
pub use consumer::{ConsumerEvent, ConsumerWarning, Entry, SubscriptionConfig};
pub use decoder::{ConsumedMessage, DecodeError};
pub use encoder::Compression;
pub use routing::HashingScheme;
pub use service_url::{ServiceUrl, ServiceUrlError};
pub use topic::{TopicEscape, TopicName, TopicNameError};
