use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, parse_frame};
use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, FieldTable};
use keypulse_destination::Batch;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::config::parse_config;
use crate::config::{DeliveryMode, RabbitMqConfig};
use crate::frame::method;
use crate::message::{EncodeError, MessageEncoder};

const CHANNEL_ID: u16 = 3;
const MAX_FRAME_BYTES: usize = 4096;
const MAX_BODY_BYTES: usize = 12_000;

#[derive(Debug)]
struct Input {
    routing_key: String,
    event_id: String,
    team: String,
    body: String,
    has_time: bool,
    is_persistent: bool,
    priority: Option<u8>,
    has_time_to_live: bool,
}

fn generate_text(max_chars: usize) -> impl Strategy<Value = String> {
    let pattern = vec(proptest::char::range(' ', '\u{900}'), 7);
    (pattern, 0..max_chars).prop_map(|(pattern, length)| pattern.iter().cycle().take(length).collect())
}

prop_compose! {
    fn generate_input()(
        routing_key in generate_text(180),
        event_id in generate_text(200),
        team in generate_text(2800),
        body in generate_text(8000),
        has_time: bool,
        is_persistent: bool,
        priority: Option<u8>,
        has_time_to_live: bool,
    ) -> Input {
        Input { routing_key, event_id, team, body, has_time, is_persistent, priority, has_time_to_live }
    }
}

fn encode_input(defaults: &RabbitMqConfig, input: &Input, buffer: &mut Vec<u8>) -> Result<(), EncodeError> {
    let config = RabbitMqConfig {
        delivery_mode: if input.is_persistent {
            DeliveryMode::Persistent
        } else {
            DeliveryMode::NonPersistent
        },
        priority: input.priority,
        time_to_live: input.has_time_to_live.then_some(Duration::from_secs(60)),
        has_content_type_header: false,
        ..defaults.clone()
    };
    let mut batch = Batch::default();
    let headers = [("team", input.team.as_str()), ("contenttype", "a/b"), ("eventid", &input.event_id)];
    batch.push_encoded(Some(input.routing_key.as_bytes()), &headers, input.body.as_bytes());
    let mut record = batch.record(0);
    record.time = input.has_time.then_some(7999);
    let encoder = MessageEncoder {
        config: &config,
        exchange: "x",
        channel_id: CHANNEL_ID,
        max_frame_bytes: MAX_FRAME_BYTES,
        max_body_bytes: MAX_BODY_BYTES,
    };
    encoder.write_message(buffer, &record)
}

fn build_expected_properties(input: &Input) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert("team".into(), AMQPValue::LongString(input.team.as_str().into()));
    headers.insert("eventid".into(), AMQPValue::LongString(input.event_id.as_str().into()));
    let mut properties = BasicProperties::default()
        .with_content_type("a/b".into())
        .with_headers(headers)
        .with_delivery_mode(1 + u8::from(input.is_persistent))
        .with_message_id(input.event_id[..input.event_id.floor_char_boundary(255)].into());
    if let Some(priority) = input.priority {
        properties = properties.with_priority(priority);
    }
    if input.has_time_to_live {
        properties = properties.with_expiration("60000".into());
    }
    if input.has_time {
        properties = properties.with_timestamp(7);
    }
    properties
}

fn assert_frames_match(mut bytes: &[u8], input: &Input) {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (rest, frame) = parse_frame(bytes).unwrap();
        assert!(bytes.len() - rest.len() <= MAX_FRAME_BYTES);
        assert_eq!(frame.channel_id(), CHANNEL_ID);
        frames.push(frame);
        bytes = rest;
    }
    let [
        AMQPFrame::Method(_, method!(Basic, basic, Publish(publish))),
        AMQPFrame::Header(_, header),
        rest @ ..,
    ] = &frames[..]
    else {
        panic!("{frames:?}");
    };
    assert_eq!(publish.exchange.as_str(), "x");
    assert_eq!(publish.routing_key.as_str(), input.routing_key);
    assert!(publish.mandatory);
    assert_eq!(header.body_size, input.body.len() as u64);
    assert_eq!(header.properties, build_expected_properties(input));
    let mut body = Vec::new();
    for frame in rest {
        let AMQPFrame::Body(_, chunk) = frame else { panic!("{frame}") };
        body.extend_from_slice(chunk);
    }
    assert_eq!(body, input.body.as_bytes());
}

#[test]
fn encoded_frames_parse_to_the_record() {
    let defaults = parse_config("amqp://a", "");
    let rejected_count = std::cell::Cell::new(0);
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let result = runner.run(&generate_input(), |input| {
        let mut buffer = Vec::new();
        match encode_input(&defaults, &input, &mut buffer) {
            Ok(()) => assert_frames_match(&buffer, &input),
            Err(error) => {
                prop_assert!(buffer.is_empty());
                match error {
                    EncodeError::RoutingKey { .. } => prop_assert!(input.routing_key.len() > 255),
                    EncodeError::Body { .. } => prop_assert!(input.body.len() > MAX_BODY_BYTES),
                    EncodeError::Headers { .. } => prop_assert!(input.team.len() > 3000),
                }
                rejected_count.update(|count| count + 1);
            }
        }
        Ok(())
    });
    result.unwrap();
    assert!((200..1800).contains(&rejected_count.get()), "{rejected_count:?}");
}
