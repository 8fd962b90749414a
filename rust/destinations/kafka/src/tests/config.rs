use std::any::Any;

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{DestinationRequest, LoadContext, Targets};

use crate::config::{FACTORY, KafkaConfig};
use crate::escape::TopicEscape;
use crate::sasl::SaslMechanism;

fn parse_targets(url: &str, lines: &str) -> Result<Targets, ConfigError> {
    let values = Values::from_lines(lines);
    let request =
        DestinationRequest { url, values: &values, content_type: "application/json", avro_schema: None };
    (FACTORY.parse)(&request, &mut LoadContext::default())
}

fn parse_config(url: &str, lines: &str) -> KafkaConfig {
    let destination = parse_targets(url, lines).unwrap().events.destination;
    (&*destination as &dyn Any).downcast_ref::<KafkaConfig>().unwrap().clone()
}

#[test]
fn defaults_match_the_constructor() {
    assert!(parse_config("kafka://a:1, kafka://b:2/", "") == KafkaConfig::new("a:1,b:2".into()));
    let targets = parse_targets("kafka://a:1", "dead-letter-topic=dead-{realm}").unwrap();
    assert_eq!(targets.events.summary, "Kafka at a:1, topic keycloak-events");
    assert_eq!(targets.dead_letters.unwrap().summary, "Kafka at a:1, topic dead-{realm}");
}

#[test]
fn reads_tls_sasl_and_properties() {
    let config = parse_config("kafka+ssl://a", "username=u\nsasl-mechanism=scram-sha-512\nkafka-linger-ms=5");
    assert!(config.tls.is_some());
    assert_eq!(config.mechanism, Some(SaslMechanism::ScramSha512));
    assert_eq!(config.properties["linger.ms"], "5");
    assert_eq!(parse_config("kafka://a", "username=u").mechanism, Some(SaslMechanism::Plain));
    assert_eq!(parse_config("kafka://a", "token=t").mechanism, Some(SaslMechanism::OAuthBearer));
}

#[test]
fn error_names_key_and_cause() {
    for (url, line, key, cause) in [
        ("kafka://user@a", "", "url", "only hosts and ports"),
        ("kafka://a", "topic=a/b", "topic", "'/' is not allowed"),
        ("kafka://a", "dead-letter-topic=é", "dead-letter-topic", "'é' is not allowed"),
        ("kafka://a", "kafka-topic-acks=1", "kafka-topic-acks", "could lose or reorder events"),
        ("kafka://a", "kafka-sasl-password=x", "kafka-sasl-password", "own options set it"),
        ("kafka://a", "kafka-lingr-ms=1", "kafka-lingr-ms", "No such configuration property"),
        ("kafka://a", "sasl-mechanism=PLAN", "sasl-mechanism", "Did you mean \"PLAIN\"?"),
        ("kafka://a", "sasl-mechanism=OAUTH", "sasl-mechanism", "requires a token"),
    ] {
        let error = parse_targets(url, line).err().expect(key);
        assert_eq!(error.key, key);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn escapes_topic_text() {
    for (escape, expected) in
        [(TopicEscape::Reversible, "a--20b---2Dc"), (TopicEscape::InvalidBytesOnly, "a--20b--c")]
    {
        let mut buffer = Vec::new();
        escape.to_function()(b"a b--c", &mut buffer);
        assert_eq!(buffer, expected.as_bytes());
    }
}
