use std::any::Any;
use std::time::Duration;

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{DestinationRequest, LoadContext, Target, Targets};

use crate::config::{FACTORY, PulsarConfig};
use crate::encoder::Compression;
use crate::routing::HashingScheme;

fn parse_values(
    values: &Values,
    avro_schema: Option<&str>,
    context: &mut LoadContext,
) -> Result<Targets, ConfigError> {
    let request =
        DestinationRequest { url: "pulsar://broker", values, content_type: "application/json", avro_schema };
    (FACTORY.parse)(&request, context)
}

fn parse_lines(lines: &str) -> Result<Targets, ConfigError> {
    parse_values(&Values::from_lines(lines), None, &mut LoadContext::default())
}

fn collect_warnings(lines: &str) -> Vec<String> {
    let mut context = LoadContext::default();
    parse_values(&Values::from_lines(lines), None, &mut context).unwrap();
    context.warnings
}

fn get_config(target: &Target) -> &PulsarConfig {
    (&*target.destination as &dyn Any).downcast_ref().unwrap()
}

#[test]
fn applies_defaults() {
    let targets = parse_lines("").unwrap();
    assert_eq!(targets.events.summary, "pulsar://broker, topic keycloak-events");
    assert!(targets.dead_letters.is_none());
    let config = get_config(&targets.events);
    assert_eq!(config.compression, Compression::Lz4);
    assert_eq!(config.hashing_scheme, HashingScheme::JavaString);
    assert_eq!(config.ordering_key_count, 64);
    assert_eq!(config.max_batch_messages, 1000);
    assert_eq!(config.max_batch_bytes, 1 << 20);
    assert_eq!(config.send_timeout, Some(Duration::from_secs(30)));
    assert_eq!(config.json_schema, None);
    assert_eq!(targets.events.destination.build().limits().max_pending_records, 16_384);
}

#[test]
fn reads_choices_in_any_case_and_zero_as_no_timeout() {
    let targets =
        parse_lines("compression-type=zstd\nhashing-scheme=murmur3_32hash\nsend-timeout-seconds=0").unwrap();
    let config = get_config(&targets.events);
    assert_eq!(config.compression, Compression::Zstd);
    assert_eq!(config.hashing_scheme, HashingScheme::Murmur3);
    assert_eq!(config.send_timeout, None);
}

#[test]
fn targets_are_equal_only_if_options_are() {
    assert!(parse_lines("lanes=64").unwrap() == parse_lines("").unwrap());
    assert!(parse_lines("lanes=8").unwrap() != parse_lines("").unwrap());
}

#[test]
fn error_names_key_and_cause() {
    for (lines, key, cause) in [
        ("topic=a/b", "topic", "has the form"),
        ("topic=topic://a/b/c", "topic", "starts with persistent://"),
        ("topic=a b", "topic", "' ' is not allowed"),
        ("topic=public/{clientId}/events", "topic", "only after the last slash"),
        ("dead-letter-topic={details.a}/b/c", "dead-letter-topic", "only after the last slash"),
        ("lanes=65537", "lanes", "from 0 to 65536"),
        ("operation-timeout-seconds=0", "operation-timeout-seconds", "from 1 to"),
        ("schema=json", "schema-file", "required"),
    ] {
        let error = parse_lines(lines).err().expect(lines);
        assert_eq!(error.key, key);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn warns_about_each_non_persistent_topic() {
    assert!(collect_warnings("topic=persistent://a/non-persistent/{realm}\ndead-letter-topic=b").is_empty());
    let warnings =
        collect_warnings("topic=non-persistent://a/b/{realm}\ndead-letter-topic=non-persistent://a/b/c");
    assert_eq!(warnings.len(), 2);
    assert!(warnings[0].starts_with("topic names a non-persistent topic. The broker may drop"));
    assert!(warnings[1].starts_with("dead-letter-topic names a non-persistent topic."));
}

#[test]
fn schema_applies_to_events_only() {
    let values = Values::from_lines("schema=json\ndead-letter-topic=dead");
    let targets = parse_values(&values, Some("{}"), &mut LoadContext::default()).unwrap();
    assert_eq!(get_config(&targets.events).json_schema.as_deref(), Some("{}"));
    assert_eq!(get_config(&targets.dead_letters.unwrap()).json_schema, None);
}

#[test]
fn schema_file_must_be_json_and_needs_schema_option() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let file_line = format!("schema-file={}", file.path().display());
    let values = Values::from_lines(&format!("schema=json\n{file_line}"));
    std::fs::write(&file, "[1]").unwrap();
    let targets = parse_values(&values, Some("{}"), &mut LoadContext::default()).unwrap();
    assert_eq!(get_config(&targets.events).json_schema.as_deref(), Some("[1]"));

    std::fs::write(&file, "[1").unwrap();
    assert_eq!(parse_values(&values, None, &mut LoadContext::default()).err().unwrap().key, "schema-file");

    let values = Values::from_lines(&file_line);
    parse_values(&values, None, &mut LoadContext::default()).unwrap();
    assert_eq!(values.unread_keys().collect::<Vec<_>>(), ["schema-file"]);
}
