//! Validates the librdkafka properties that an operator sets.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;

use crate::error::describe_config_error;

pub type Properties = BTreeMap<String, String>;

/// Properties with the only values that neither lose nor reorder events.
const RESTRICTED_PROPERTIES: &[(&str, &[&str])] = &[
    ("acks", &["all", "-1"]),
    ("request.required.acks", &["all", "-1"]),
    ("enable.idempotence", &["true"]),
    ("enable.gapless.guarantee", &["true"]),
    ("message.timeout.ms", &["0"]),
    ("delivery.timeout.ms", &["0"]),
    ("max.in.flight", &["1", "2", "3", "4", "5"]),
    ("max.in.flight.requests.per.connection", &["1", "2", "3", "4", "5"]),
    (
        "partitioner",
        &["murmur2_random", "murmur2", "consistent", "consistent_random", "fnv1a", "fnv1a_random"],
    ),
    ("retries", &[]),
    ("message.send.max.retries", &[]),
    ("transactional.id", &[]),
    ("delivery.report.only.error", &[]),
    ("queuing.strategy", &[]),
    ("test.mock.num.brokers", &[]),
];

/// Properties that are derived from the route's other options.
const DERIVED_PROPERTIES: &[&str] = &[
    "bootstrap.servers",
    "metadata.broker.list",
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "enable.ssl.certificate.verification",
    "ssl.endpoint.identification.algorithm",
];

#[derive(Debug, thiserror::Error)]
pub enum PropertyError {
    #[error("this value of {name} is not allowed, because it could lose or reorder events")]
    Unsafe { name: String },
    #[error("{name} is not allowed, because the route's own options set it")]
    Derived { name: String },
    #[error("librdkafka rejects this property: {reason}")]
    Invalid { reason: String },
}

pub fn validate_property(name: &str, value: &str) -> Result<(), PropertyError> {
    // librdkafka accepts a topic's properties with and without this prefix.
    let unprefixed_name = name.strip_prefix("topic.").unwrap_or(name);
    if DERIVED_PROPERTIES.contains(&unprefixed_name) {
        return Err(PropertyError::Derived { name: name.into() });
    }
    for (restricted_name, allowed_values) in RESTRICTED_PROPERTIES {
        let is_allowed = allowed_values.iter().any(|allowed| allowed.eq_ignore_ascii_case(value));
        if *restricted_name == unprefixed_name && !is_allowed {
            return Err(PropertyError::Unsafe { name: name.into() });
        }
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(error) => Err(PropertyError::Invalid { reason: describe_config_error(&error) }),
    }
}
