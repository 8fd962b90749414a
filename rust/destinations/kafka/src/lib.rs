//! The Apache Kafka destination, on librdkafka.

mod attempt;
mod client;
mod config;
mod context;
mod error;
mod escape;
mod native;
mod native_config;
mod pool;
mod producer;
mod properties;
mod sasl;
mod sequence;
mod size_limit;
#[cfg(test)]
mod tests;

pub use config::{FACTORY, KafkaConfig, KafkaConfigError, parse_servers};
pub use escape::TopicEscape;
pub use properties::{Properties, PropertyError, validate_property};
pub use sasl::{SaslError, SaslMechanism};
