//! The options of a Kafka route.

use std::sync::Arc;
use std::time::Duration;

use keypulse_config::{ConfigError, Family, Seconds, declare_options};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::tls::TlsConfig;
use keypulse_destination::{
    DestinationFactory, DestinationRequest, LoadContext, SecurityConfig, Target, Targets,
};
use keypulse_event::spelling::split_list;
use keypulse_event::template::Template;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::escape::{TopicEscape, is_topic_byte};
use crate::properties::{Properties, validate_property};
use crate::sasl::SaslMechanism;

pub const FACTORY: DestinationFactory = DestinationFactory {
    kind: "kafka",
    title: "Kafka",
    schemes: &["kafka", "kafka+ssl"],
    declare_options: declare_options::<KafkaOptions>,
    parse: parse_targets,
};

const DEFAULT_CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_SEND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct KafkaOptions {
    /// The topic to produce to.
    #[schemars(extend("default" = "keycloak-events"))]
    topic: Template,
    /// A topic that receives a record for each dead letter.
    dead_letter_topic: Option<Template>,
    /// `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `GSSAPI`. The default is `PLAIN` with a
    /// username, and `OAUTHBEARER` with a token or an OAuth client.
    sasl_mechanism: Option<String>,
    /// A librdkafka property, written with dots or dashes, such as `kafka-linger-ms`.
    #[serde(rename = "kafka-<name>")]
    properties: Family,
    /// The timeout of the request for a topic's metadata, including the time to connect.
    #[schemars(extend("default" = DEFAULT_CONNECTION_TIMEOUT.as_secs()))]
    connection_timeout_seconds: Seconds,
    /// A topic counts as failing if a batch is not acknowledged within this time. Its records stay queued.
    #[schemars(extend("default" = DEFAULT_SEND_TIMEOUT.as_secs()))]
    send_timeout_seconds: Seconds,
}

#[derive(Debug, thiserror::Error)]
pub enum KafkaConfigError {
    #[error("expected only hosts and ports, as in kafka://one:9092,two:9092")]
    InvalidServers,
    #[error("{character:?} is not allowed in a Kafka topic name")]
    InvalidTopic { character: char },
}

/// It has no `Debug`, because a property may be a secret.
#[derive(Clone, PartialEq)]
pub struct KafkaConfig {
    /// `host:port,host:port`, from [`parse_servers`].
    pub servers: String,
    pub tls: Option<TlsConfig>,
    pub auth: AuthConfig,
    /// From [`SaslMechanism::select`]. `None` disables SASL.
    pub mechanism: Option<SaslMechanism>,
    /// librdkafka properties, each of which has passed [`validate_property`].
    pub properties: Properties,
    pub topic_escape: TopicEscape,
    pub connection_timeout: Duration,
    pub send_timeout: Duration,
}

impl KafkaConfig {
    /// The defaults, without TLS and authentication.
    pub fn new(servers: String) -> Self {
        Self {
            servers,
            tls: None,
            auth: AuthConfig::None,
            mechanism: None,
            properties: Properties::new(),
            topic_escape: TopicEscape::Reversible,
            connection_timeout: DEFAULT_CONNECTION_TIMEOUT,
            send_timeout: DEFAULT_SEND_TIMEOUT,
        }
    }

    /// `topic_text` is `topic` as the operator typed it.
    pub fn into_target(self, topic: Template, topic_text: &str) -> Result<Target, KafkaConfigError> {
        for character in topic.render_sample(|_| "x").chars() {
            if !u8::try_from(character).is_ok_and(is_topic_byte) {
                return Err(KafkaConfigError::InvalidTopic { character });
            }
        }
        let summary = format!("Kafka at {}, topic {topic_text}", self.servers);
        Ok(Target { destination: Arc::new(self), address: topic, routing_key: None, summary })
    }
}

fn parse_targets(request: &DestinationRequest, context: &mut LoadContext) -> Result<Targets, ConfigError> {
    let values = request.values;
    let (scheme, hosts) = request.url.split_once("://").unwrap_or(("kafka", request.url));
    let uses_tls = scheme.to_lowercase().ends_with("ssl");
    let security = SecurityConfig::parse(values, uses_tls, context)?;
    let options: KafkaOptions = values.read()?;

    let mut properties = Properties::new();
    let Family(members) = options.properties;
    for member in members {
        // The name of an environment variable cannot contain a dot.
        let name = member.name.to_lowercase().replace(['-', '_'], ".");
        values.check(&member.key, validate_property(&name, &member.value))?;
        properties.insert(name, member.value);
    }
    let mechanism = SaslMechanism::select(options.sasl_mechanism.as_deref(), &security.auth);
    let config = KafkaConfig {
        servers: values.check("url", parse_servers(hosts))?,
        tls: uses_tls.then_some(security.tls),
        auth: security.auth,
        mechanism: values.check("sasl-mechanism", mechanism)?,
        properties,
        topic_escape: TopicEscape::Reversible,
        connection_timeout: options.connection_timeout_seconds.to_duration(),
        send_timeout: options.send_timeout_seconds.to_duration(),
    };

    let create_target = |key: &str, topic: Template| {
        let topic_text = topic.to_string();
        values.check(key, config.clone().into_target(topic, &topic_text))
    };
    let events = create_target("topic", options.topic)?;
    let dead_letters = options.dead_letter_topic.map(|topic| create_target("dead-letter-topic", topic));
    Ok(Targets { events, dead_letters: dead_letters.transpose()? })
}

/// Normalizes a comma-separated list of brokers, each of which may have a scheme.
pub fn parse_servers(list: &str) -> Result<String, KafkaConfigError> {
    let mut hosts = Vec::new();
    for item in split_list(list.trim_end_matches('/')) {
        let host = item.rsplit("://").next().unwrap_or(item);
        if host.contains(['/', '@', '?', '#']) || Url::parse(&format!("kafka://{host}")).is_err() {
            return Err(KafkaConfigError::InvalidServers);
        }
        hosts.push(host);
    }
    if hosts.is_empty() {
        return Err(KafkaConfigError::InvalidServers);
    }
    Ok(hosts.join(","))
}
