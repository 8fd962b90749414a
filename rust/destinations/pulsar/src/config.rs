//! The options of a Pulsar route, and their validated form.

use std::sync::Arc;
use std::time::Duration;

use keypulse_config::{
    ConfigError, Milliseconds, OptionDeclaration, Seconds, Size, TextFile, Values, declare_options,
};
use keypulse_destination::{
    DestinationFactory, DestinationRequest, LoadContext, SecurityConfig, Target, Targets,
};
use keypulse_event::template::{Part, Template, Variable};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::encoder::Compression;
use crate::routing::HashingScheme;
use crate::service_url::ServiceUrl;
use crate::topic::{TopicEscape, TopicName, TopicNameError, is_name_character};

pub const FACTORY: DestinationFactory = DestinationFactory {
    kind: "pulsar",
    title: "Pulsar",
    schemes: &["pulsar", "pulsar+ssl"],
    declare_options: declare_pulsar_options,
    parse: parse_targets,
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct TopicOptions {
    /// The topic, as `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`.
    #[schemars(extend("default" = "keycloak-events"))]
    topic: Template,
    /// A topic that gets a record for each dead letter.
    dead_letter_topic: Option<Template>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct ProducerOptions {
    /// With `true`, no topic is created. The events for a missing topic wait until it exists.
    #[schemars(extend("default" = false))]
    validate_topics: bool,
    /// The compression codec. A batch under 1 KiB is not compressed.
    #[schemars(extend("default" = "LZ4"))]
    compression_type: Compression,
    /// The hash function that maps a key to a partition of the topic.
    #[schemars(extend("default" = "JavaStringHash"))]
    hashing_scheme: HashingScheme,
    /// The number of ordering keys that a topic's keys are mapped to. Use several for each Key_Shared
    /// consumer. With `0`, no ordering key is set and a batch holds one key.
    #[schemars(range(max = 65_536), extend("default" = 64))]
    lanes: u32,
    /// The maximum number of messages in a batch. `1` disables batching.
    #[schemars(range(min = 1, max = 1_000_000), extend("default" = 1000))]
    batching_max_messages: u32,
    /// The maximum total size of the bodies in a batch.
    #[schemars(extend("default" = "1MiB"))]
    batching_max_bytes: Size<1024>,
    /// How long an event waits for others to join its batch. With `0`, batches grow only under load.
    #[schemars(extend("default" = 0))]
    batching_max_publish_delay_millis: Milliseconds,
    /// The maximum number of unacknowledged messages.
    #[schemars(range(min = 1, max = 10_000_000), extend("default" = 16_384))]
    max_pending_messages: u32,
    /// If no acknowledgement arrives for this long, a topic's batches are sent again. `0` disables the timeout.
    #[schemars(extend("default" = 30))]
    send_timeout_seconds: Seconds<0>,
    /// The timeout of a lookup, and of the creation of a producer.
    #[schemars(extend("default" = 30))]
    operation_timeout_seconds: Seconds,
    /// The timeout for connecting, including TLS and authentication.
    #[schemars(extend("default" = 10))]
    connection_timeout_seconds: Seconds,
    /// The interval between pings. A connection that receives nothing for one interval is replaced.
    #[schemars(extend("default" = 30))]
    keep_alive_interval_seconds: Seconds,
    /// How often a topic in use is checked for added partitions.
    #[schemars(extend("default" = 60))]
    partition_check_interval_seconds: Seconds,
    /// A producer with nothing to send is closed after this time.
    #[schemars(extend("default" = 300))]
    producer_idle_seconds: Seconds,
    /// The prefix of each producer's name. A random suffix makes the name unique.
    #[schemars(extend("default" = "keypulse"))]
    producer_name: String,
    /// The advertised listener of the brokers to use.
    listener_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct SchemaOptions {
    /// `json` registers a JSON schema, for topics that enforce one.
    #[schemars(extend("default" = "none"))]
    schema: SchemaType,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SchemaType {
    None,
    Json,
}

/// Read only with `schema=json`, so that it is rejected otherwise.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct JsonSchemaOptions {
    /// The schema for `schema=json`, as an Avro record. `format=json` has a built-in one.
    schema_file: Option<TextFile>,
}

#[derive(Debug, thiserror::Error)]
enum OptionError {
    #[error(transparent)]
    TopicName(#[from] TopicNameError),
    #[error("{character:?} is not allowed in a topic name")]
    InvalidCharacter { character: char },
    #[error(
        "a client, a user or a detail is allowed only after the last slash, not in the tenant or namespace"
    )]
    UntrustedNamespace,
    #[error("the file is not JSON: {0}")]
    InvalidSchema(serde_json::Error),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PulsarConfig {
    pub service: ServiceUrl,
    pub security: SecurityConfig,
    pub topic_escape: TopicEscape,
    pub validates_topics: bool,
    pub compression: Compression,
    pub hashing_scheme: HashingScheme,
    /// The option `lanes`. With 0, a frame holds one key and has no ordering key.
    pub ordering_key_count: u32,
    pub max_batch_messages: usize,
    pub max_batch_bytes: usize,
    pub linger: Duration,
    pub max_pending_messages: usize,
    pub send_timeout: Option<Duration>,
    pub operation_timeout: Duration,
    pub connection_timeout: Duration,
    pub keep_alive_interval: Duration,
    pub partition_check_interval: Duration,
    pub idle_timeout: Duration,
    pub producer_name_prefix: String,
    pub listener_name: Option<String>,
    /// An Avro record, which is how Pulsar describes JSON.
    pub json_schema: Option<String>,
}

impl PulsarConfig {
    /// Reads the options of the producer. Those for the topic and the schema are left to the caller.
    pub fn parse(
        service: ServiceUrl,
        security: SecurityConfig,
        values: &Values,
    ) -> Result<Self, ConfigError> {
        let options: ProducerOptions = values.read()?;
        let send_timeout = options.send_timeout_seconds.to_duration();
        Ok(Self {
            service,
            security,
            topic_escape: TopicEscape::Segment,
            validates_topics: options.validate_topics,
            compression: options.compression_type,
            hashing_scheme: options.hashing_scheme,
            ordering_key_count: options.lanes,
            max_batch_messages: options.batching_max_messages as usize,
            max_batch_bytes: options.batching_max_bytes.bytes() as usize,
            linger: options.batching_max_publish_delay_millis.to_duration(),
            max_pending_messages: options.max_pending_messages as usize,
            send_timeout: (!send_timeout.is_zero()).then_some(send_timeout),
            operation_timeout: options.operation_timeout_seconds.to_duration(),
            connection_timeout: options.connection_timeout_seconds.to_duration(),
            keep_alive_interval: options.keep_alive_interval_seconds.to_duration(),
            partition_check_interval: options.partition_check_interval_seconds.to_duration(),
            idle_timeout: options.producer_idle_seconds.to_duration(),
            producer_name_prefix: options.producer_name,
            listener_name: options.listener_name,
            json_schema: None,
        })
    }

    /// Validates `topic`, which is the value of the option `topic_key`, and warns if it is non-persistent.
    pub fn into_target(
        self,
        url: &str,
        topic: Template,
        topic_key: &str,
        values: &Values,
        context: &mut LoadContext,
    ) -> Result<Target, ConfigError> {
        let sample = values.check(topic_key, render_sample_topic(&topic))?;
        if !sample.is_persistent {
            context.warnings.push(format!(
                "{} names a non-persistent topic. The broker may drop events that it has acknowledged, and \
                 Keypulse counts them as delivered. Use a persistent topic if no event may be lost.",
                values.format_key(topic_key)
            ));
        }
        let topic_text = values.get(topic_key).map_or_else(|| topic.to_string(), String::from);
        Ok(Target {
            destination: Arc::new(self),
            address: topic,
            routing_key: None,
            summary: format!("{url}, topic {topic_text}"),
        })
    }
}

fn declare_pulsar_options() -> Vec<OptionDeclaration> {
    [
        declare_options::<TopicOptions>(),
        declare_options::<ProducerOptions>(),
        declare_options::<SchemaOptions>(),
        declare_options::<JsonSchemaOptions>(),
    ]
    .concat()
}

fn parse_targets(request: &DestinationRequest, context: &mut LoadContext) -> Result<Targets, ConfigError> {
    let values = request.values;
    let service = values.check("url", ServiceUrl::parse(request.url))?;
    let security = SecurityConfig::parse(values, service.uses_tls, context)?;
    let config = PulsarConfig::parse(service, security, values)?;
    let options: TopicOptions = values.read()?;
    let mut create_target = |config: PulsarConfig, topic: Template, key: &str| {
        values.check(key, validate_characters(&topic))?;
        config.into_target(request.url, topic, key, values, context)
    };
    // Dead-letter records do not have the schema of events.
    let event_config = PulsarConfig { json_schema: read_json_schema(request)?, ..config.clone() };
    let events = create_target(event_config, options.topic, "topic")?;
    let dead_letters = match options.dead_letter_topic {
        Some(topic) => Some(create_target(config, topic, "dead-letter-topic")?),
        None => None,
    };
    Ok(Targets { events, dead_letters })
}

fn read_json_schema(request: &DestinationRequest) -> Result<Option<String>, ConfigError> {
    let values = request.values;
    if values.read::<SchemaOptions>()?.schema == SchemaType::None {
        return Ok(None);
    }
    match (values.read::<JsonSchemaOptions>()?.schema_file, request.avro_schema) {
        (Some(TextFile(schema)), _) => {
            let parsed = serde_json::from_str::<IgnoredAny>(&schema).map_err(OptionError::InvalidSchema);
            values.check("schema-file", parsed)?;
            Ok(Some(schema))
        }
        (None, Some(schema)) => Ok(Some(schema.into())),
        (None, None) => Err(values.missing("schema-file")),
    }
}

fn validate_characters(topic: &Template) -> Result<(), OptionError> {
    for part in &topic.parts {
        if let Part::Text(text) = part
            && let Some(character) =
                text.chars().find(|&character| character != '/' && !is_name_character(character))
        {
            return Err(OptionError::InvalidCharacter { character });
        }
    }
    Ok(())
}

/// The caller of a request chooses some variables, so these must not select a tenant or a namespace.
fn render_sample_topic(topic: &Template) -> Result<TopicName, OptionError> {
    const UNTRUSTED_MARKER: &str = "=:=";
    let sample = topic.render_sample(|variable| match variable {
        Variable::ClientId | Variable::Detail(_) | Variable::UserId => UNTRUSTED_MARKER,
        _ => "x",
    });
    let sample = TopicName::parse(&sample)?;
    if sample.namespace.contains(UNTRUSTED_MARKER) {
        return Err(OptionError::UntrustedNamespace);
    }
    Ok(sample)
}
