//! `format=cloudevents`: a structured CloudEvent 1.0. `docs/event-v1.schema.json` describes it.
//!
//! Version 1 only ever gains fields.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use keypulse_event::{Event, Field, NOT_UNRESERVED, json};
use percent_encoding::percent_encode;

use crate::encoder::{EncodeError, Encoder, EncoderInput};
use crate::members::{write_included_user, write_member};

/// The end of the year 9999, the last that RFC 3339 can express.
const MAX_TIME_MILLIS: i64 = 253_402_300_799_999;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CloudEventsEncoder;

impl Encoder for CloudEventsEncoder {
    fn content_type(&self) -> &str {
        "application/cloudevents+json"
    }

    fn needs_client_name(&self) -> bool {
        true
    }

    fn encode(&self, input: &EncoderInput, buffer: &mut Vec<u8>) -> Result<(), EncodeError> {
        write_context_attributes(buffer, input);
        buffer.extend_from_slice(br#","data":"#);
        write_data(buffer, input);
        buffer.push(b'}');
        Ok(())
    }
}

fn write_context_attributes(buffer: &mut Vec<u8>, input: &EncoderInput) {
    let event = input.event;
    write_member(buffer, r#"{"specversion":"1.0","id":"#, event.get(Field::Id));

    buffer.extend_from_slice(br#","source":"/realms/"#);
    for chunk in percent_encode(input.realm.unwrap_or_default(), NOT_UNRESERVED) {
        buffer.extend_from_slice(chunk.as_bytes());
    }

    buffer.extend_from_slice(br#"","type":"keycloak."#);
    buffer.extend_from_slice(if event.is_admin() { b"admin." } else { b"user." });
    let type_start = buffer.len();
    json::write_escaped(buffer, event.event_type());
    buffer[type_start..].make_ascii_lowercase();

    let time = UNIX_EPOCH + Duration::from_millis(event.time.clamp(0, MAX_TIME_MILLIS).unsigned_abs());
    write!(buffer, r#".v1","time":"{}""#, humantime::format_rfc3339_millis(time))
        .expect("writing to a vector cannot fail");

    let subject = event.subject_user_id().or(event.get(Field::ResourcePath));
    if subject.is_some_and(|subject| !subject.is_empty()) {
        write_member(buffer, r#","subject":"#, subject);
    }
    if let Some(trace_parent) = event.get(Field::TraceParent) {
        write_member(buffer, r#","traceparent":"#, Some(trace_parent));
    }
    buffer.extend_from_slice(br#","datacontenttype":"application/json""#);
}

fn write_data(buffer: &mut Vec<u8>, input: &EncoderInput) {
    let event = input.event;
    write_member(buffer, r#"{"version":1,"kind":"#, Some(event.kind().as_bytes()));
    write_member(buffer, r#","type":"#, event.get(Field::Type));
    write_member(buffer, r#","result":"#, Some(event.result().as_bytes()));
    write_member(buffer, r#","error":"#, event.get(Field::Error));
    write_member(buffer, r#","realm":"#, input.realm);
    write_actor(buffer, event);
    write_subject(buffer, input);
    write_member(buffer, r#","operation":"#, event.operation());
    buffer.extend_from_slice(br#","details":"#);
    json::write_object(buffer, event.pairs(Field::Details));
    // Secret redaction lets only valid JSON into the spool.
    buffer.extend_from_slice(br#","representation":"#);
    buffer.extend_from_slice(event.get(Field::Representation).unwrap_or(b"null"));
    buffer.push(b'}');
}

fn write_actor(buffer: &mut Vec<u8>, event: &Event) {
    let actor = event.actor();
    write_member(buffer, r#","actor":{"realm":"#, actor.realm);
    write_member(buffer, r#","userId":"#, actor.user_id);
    write_member(buffer, r#","clientId":"#, event.client());
    write_member(buffer, r#","sessionId":"#, event.get(Field::SessionId));
    write_member(buffer, r#","ipAddress":"#, event.get(Field::IpAddress));
    buffer.push(b'}');
}

fn write_subject(buffer: &mut Vec<u8>, input: &EncoderInput) {
    let event = input.event;
    let resource_type = event.get(Field::CorrectedResourceType).or(event.get(Field::ResourceTypeAsString));
    write_member(buffer, r#","subject":{"userId":"#, event.subject_user_id());
    write_member(buffer, r#","resourceType":"#, resource_type);
    write_member(buffer, r#","resourcePath":"#, event.get(Field::ResourcePath));
    write_included_user(buffer, input);
    buffer.push(b'}');
}
