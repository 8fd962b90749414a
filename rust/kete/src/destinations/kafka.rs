//! KETE's `kafka` destination. Any key that KETE itself does not know is a property of the Java producer.

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{LoadContext, Target};
use keypulse_kafka::{KafkaConfig, Properties, SaslMechanism, TopicEscape, parse_servers, validate_property};

use super::encoding::parse_encoding;
use super::kafka_security::{SecurityProtocol, find_jaas_option, translate_kafka_tls, translate_sasl_auth};
use crate::address::parse_address;
use crate::superseded::is_superseded;

/// The Java client's name of a property, and librdkafka's.
const RENAMED_PROPERTIES: &[(&str, &str)] = &[
    ("max.request.size", "message.max.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
];

/// Properties that select Java classes or ciphers, each with the class whose behaviour Keypulse has, if any.
const JAVA_ONLY_PROPERTIES: &[(&str, Option<&str>)] = &[
    ("key.serializer", Some(".StringSerializer")),
    ("value.serializer", Some(".ByteArraySerializer")),
    ("sasl.login.callback.handler.class", Some(".OAuthBearerLoginCallbackHandler")),
    ("sasl.client.callback.handler.class", None),
    ("sasl.login.class", None),
    ("ssl.engine.factory.class", Some(".DefaultSslEngineFactory")),
    ("ssl.cipher.suites", None),
];

/// The prefixes of KETE's own keys.
const KETE_PREFIXES: &[&str] = &["headers.", "pool.", "tls.", "oauth.", "authentication-type"];

#[derive(Debug, thiserror::Error)]
#[error("only Java's Kafka client supports this value")]
struct JavaOnlyProperty;

pub fn translate_target(values: &Values, context: &mut LoadContext) -> Result<Target, ConfigError> {
    let servers = values.check("bootstrap.servers", parse_servers(values.require("bootstrap.servers")?))?;
    let mut config = KafkaConfig::new(servers);
    config.topic_escape = TopicEscape::InvalidBytesOnly;

    let protocol = SecurityProtocol::parse(values)?;
    config.tls = translate_kafka_tls(values, protocol, context)?;
    if protocol.uses_sasl {
        config.auth = translate_sasl_auth(values, &config.tls.clone().unwrap_or_default(), context)?;
    }
    reject_java_only_properties(values, protocol)?;
    if protocol.uses_sasl {
        let mechanism_name = values.get("sasl.mechanism").unwrap_or("GSSAPI");
        config.mechanism =
            values.check("sasl.mechanism", SaslMechanism::select(Some(mechanism_name), &config.auth))?;
    }
    parse_encoding(values)?;
    let topic_text = values.require("topic")?;

    // This takes the keys that are still unread, so it comes last.
    config.properties = translate_properties(values)?;
    let topic = parse_address(values, "topic", topic_text, context);
    values.check("topic", config.into_target(topic, topic_text))
}

fn reject_java_only_properties(values: &Values, protocol: SecurityProtocol) -> Result<(), ConfigError> {
    for &(key, supported_class) in JAVA_ONLY_PROPERTIES {
        let is_unused = (key.starts_with("ssl.") && !protocol.uses_tls)
            || (key.starts_with("sasl.") && !protocol.uses_sasl);
        if !is_unused
            && let Some(value) = values.get(key)
            && !supported_class.is_some_and(|class| value.ends_with(class))
        {
            return Err(values.invalid(key, JavaOnlyProperty));
        }
    }
    Ok(())
}

fn translate_properties(values: &Values) -> Result<Properties, ConfigError> {
    let keys: Vec<_> = values.unread_keys().filter(|key| is_librdkafka_property(key)).collect();
    let mut properties = Properties::new();
    for key in keys {
        let renamed = RENAMED_PROPERTIES.iter().find(|(java_name, _)| *java_name == key);
        let name = renamed.map_or(key, |(_, librdkafka_name)| librdkafka_name);
        let value = values.require(key)?;
        values.check(key, validate_property(name, value))?;
        properties.insert(name.into(), value.into());
    }
    if let Some(keytab) = find_jaas_option(values, "keyTab") {
        properties.insert("sasl.kerberos.keytab".into(), keytab);
    }
    Ok(properties)
}

fn is_librdkafka_property(key: &str) -> bool {
    let is_kete_key = KETE_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    // The route's TLS and authentication replace these.
    let is_security_key =
        key.starts_with("ssl.") || (key.starts_with("sasl.") && !key.starts_with("sasl.kerberos.service"));
    !is_kete_key && !is_security_key && !is_superseded(&format!("destination.{key}"))
}
