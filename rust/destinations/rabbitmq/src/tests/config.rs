use std::any::Any;
use std::time::Duration;

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{DestinationConfig, DestinationRequest, LoadContext, Target};

use crate::config::{DeliveryMode, FACTORY, RabbitMqConfig};

fn parse_target(url: &str, lines: &str) -> Result<Target, ConfigError> {
    let values = Values::from_lines(lines);
    let request =
        DestinationRequest { url, values: &values, content_type: "application/json", avro_schema: None };
    Ok((FACTORY.parse)(&request, &mut LoadContext::default())?.events)
}

pub fn parse_config(url: &str, lines: &str) -> RabbitMqConfig {
    let destination = parse_target(url, lines).unwrap().destination;
    (&*destination as &dyn Any).downcast_ref::<RabbitMqConfig>().unwrap().clone()
}

#[test]
fn reads_options() {
    let config = parse_config("amqp://a/", "");
    assert_eq!(config.uri.vhost, "/");
    assert_eq!(config.uri.query.heartbeat, Some(30));
    assert_eq!(config.delivery_mode, DeliveryMode::Persistent);
    assert_eq!(config.time_to_live, None);

    let config = parse_config("amqp://a/x", "virtual-host=y\npriority=255\ntime-to-live-seconds=60");
    assert_eq!(config.uri.vhost, "y");
    assert_eq!(config.priority, Some(255));
    assert_eq!(config.time_to_live, Some(Duration::from_secs(60)));
}

#[test]
fn default_exchange_has_an_empty_name() {
    let target = parse_target("amqp://user:hunter2@a", "exchange=amq.default").unwrap();
    assert_eq!(target.address.to_string(), "");
    assert_eq!(target.summary, "RabbitMQ at a:5672, exchange amq.default");
}

#[test]
fn error_names_key_and_cause() {
    for (url, line, key, cause) in [
        ("amqp://user:hunter2@a:port", "", "url", "expected a URL"),
        ("amqp://a", "priority=256", "priority", "from 0 to 255"),
        ("amqp://a", "requested-heartbeat-seconds=3601", "requested-heartbeat-seconds", "from 0 to 3600"),
        ("amqp://a", "unroutable=discrd", "unroutable", "Did you mean \"discard\"?"),
        ("amqp://a", "virtual-host=a\0", "virtual-host", "no NUL"),
    ] {
        let error = parse_target(url, line).err().expect(key);
        assert_eq!(error.key, key);
        assert!(error.to_string().contains(cause) && !error.to_string().contains("hunter2"), "{error}");
    }
}

/// The spool stores these names.
#[test]
fn partition_names_are_stable() {
    for (lines, expected) in [("", "x\tshop_eu"), ("unroutable=discard", "x")] {
        let destination = parse_config("amqp://a", lines).build();
        let mut routing_key = Vec::new();
        destination.address_escape()(b"sh.op* #e\nu", &mut routing_key);
        let mut partition = b"x".to_vec();
        destination.append_partition_suffix(&mut partition, &routing_key);
        assert_eq!(partition, expected.as_bytes());
    }
}
