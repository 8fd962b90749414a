//! KETE's keys that Keypulse does not need. They are accepted, with a warning that says what happens instead.

use keypulse_config::{ConfigError, Values};
use keypulse_destination::LoadContext;
use once_cell::sync::Lazy;
use regex::Regex;

use crate::values::KeteValues;

/// The prefix of a route's key, and what Keypulse does instead.
const SUPERSEDED_KEYS: &[(&str, &str)] = &[
    ("retry.", "retries never end, and back off"),
    ("destination.pool.", "one connection carries many sends"),
    ("destination.block-if-queue-full", "events wait in the spool"),
    ("destination.batching-max-publish-delay-seconds", "a single event is sent at once"),
    ("destination.acks", "all replicas acknowledge"),
    ("destination.enable.idempotence", "the producer is idempotent"),
    ("destination.retries", "retries never end"),
    ("destination.delivery.timeout.ms", "retries never end"),
    ("destination.buffer.memory", "events wait in the spool"),
    ("destination.max.block.ms", "events wait in the spool"),
    ("destination.publisher-confirms", "each message is confirmed"),
    ("destination.handshake-timeout-seconds", "connection-timeout-seconds covers it"),
    ("destination.channel-rpc-timeout-seconds", "connection-timeout-seconds covers it"),
    ("destination.automatic-recovery-enabled", "Keypulse always reconnects"),
    ("destination.topology-recovery-enabled", "nothing is declared"),
    ("destination.network-recovery-interval-seconds", "retries back off"),
    ("destination.tls.version", "TLS 1.2 or 1.3 is negotiated"),
    ("destination.ssl.protocol", "TLS 1.2 or 1.3 is negotiated"),
    ("destination.ssl.enabled.protocols", "TLS 1.2 or 1.3 is negotiated"),
    ("destination.ssl.truststore.type", "a store's format is detected from its content"),
    ("destination.ssl.keystore.type", "a store's format is detected from its content"),
    ("destination.tls.trust-store.t", "a store's format is detected from its content"),
    ("destination.tls.key-store.type", "a store's format is detected from its content"),
    ("destination.tls.key-store.key-manager-algorithm", "a store's format is detected from its content"),
];

/// A number with an optional unit, or an ISO 8601 duration.
static DURATION: Lazy<Regex> = Lazy::new(|| {
    Regex::new(r"(?i-u)^(\d+\s*(ns|us|ms|s|m|h|d|w|y)?|P(\d+D)?(T(\d+H)?(\d+M)?([\d.,]+S)?)?)$")
        .expect("the pattern is valid")
});

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a positive duration, such as 2, 500ms or PT2S")]
struct InvalidDuration {
    text: String,
}

/// `key` follows the route's prefix.
pub fn is_superseded(key: &str) -> bool {
    SUPERSEDED_KEYS.iter().any(|(prefix, _)| key.starts_with(prefix))
}

pub fn warn_of_superseded_keys(route_name: &str, route: &Values, context: &mut LoadContext) {
    let mut explanations = Vec::new();
    for (prefix, replacement) in SUPERSEDED_KEYS {
        let keys: Vec<_> = route.find_by_prefix(prefix).into_iter().map(|member| member.key).collect();
        if !keys.is_empty() {
            explanations.push(format!("{} ({replacement})", keys.join(", ")));
        }
    }
    if !explanations.is_empty() {
        let explanations = explanations.join("; ");
        context
            .warnings
            .push(format!("KETE route \"{route_name}\" has keys that are not needed: {explanations}."));
    }
}

/// The values have no effect, but one that KETE rejects is an error here too.
pub fn validate_retry(retry: &Values) -> Result<(), ConfigError> {
    retry.get_boolean("enabled", true)?;
    retry.get_integer("max-attempts", 1..=u32::MAX)?;
    if let Some(text) = retry.get("wait-duration") {
        let is_positive = text.contains(|digit| ('1'..='9').contains(&digit));
        if !DURATION.is_match(text) || !is_positive {
            return Err(retry.invalid("wait-duration", InvalidDuration { text: text.into() }));
        }
    }
    Ok(())
}
