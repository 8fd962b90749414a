//! Events and generators that several test modules use.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::secrets::SecretRedactor;
use crate::{Event, Field, Flags};

pub fn create_config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// `event_type` is a resource type and an operation, as in `USER_CREATE`.
pub fn create_admin_event<'a>(event_type: &'a str, path: &'a str) -> Event<'a> {
    let (resource_type, operation) = event_type.rsplit_once('_').unwrap();
    Event::default()
        .with_flags(Flags::ADMIN)
        .with(Field::Type, event_type)
        .with(Field::ResourceType, resource_type)
        .with(Field::Operation, operation)
        .with(Field::ResourcePath, path)
        .with(Field::RealmName, "master")
        .with(Field::UserId, "administrator")
}

pub fn create_user_event<'a>(event_type: &'a str, details: &'a [u8]) -> Event<'a> {
    Event::default()
        .with(Field::Type, event_type)
        .with(Field::RealmName, "shop")
        .with(Field::Details, details)
}

/// The inverse of `snapshot::split`.
pub fn join_snapshots(events: &[Event]) -> Vec<u8> {
    let mut buffer = Vec::new();
    for snapshot in events.iter().map(Event::to_snapshot) {
        buffer.extend_from_slice(&(snapshot.len() as u32).to_le_bytes());
        buffer.extend_from_slice(&snapshot);
    }
    buffer
}

/// Redacts with `secret-fields=pin`.
pub fn redact_representation(json: &str) -> String {
    let event = create_admin_event("CLIENT_UPDATE", "clients/1").with(Field::Representation, json);
    let snapshot = SecretRedactor::new(["pin"]).redact(&event).unwrap_or_else(|| event.to_snapshot());
    Event::parse(&snapshot).unwrap().text(Field::Representation).unwrap().into()
}

/// Text made of the characters that JSON and UTF-8 treat specially.
pub fn generate_text() -> impl Strategy<Value = String> {
    const FRAGMENTS: &[&str] =
        &["a", "\"", "\\", "\0", "\n", "é", "😀", "{", "}", ",", ":", "[", " ", "sixteen plain bytes"];
    prop::collection::vec(prop::sample::select(FRAGMENTS), 0..8).prop_map(|fragments| fragments.concat())
}

/// A document with the members `password` and `email` at random depths.
pub fn generate_document() -> impl Strategy<Value = Value> {
    generate_text().prop_map(Value::from).prop_recursive(4, 64, 4, |value| {
        let member = prop_oneof![
            1 => Just(("password".to_owned(), json!(["marker", {"inner": "marker"}]))),
            1 => Just(("email".to_owned(), json!({"inner": ["personal"]}))),
            3 => (generate_text(), value.clone()),
        ];
        prop_oneof![
            1 => prop::collection::vec(value, 0..4).prop_map(Value::from),
            2 => prop::collection::vec(member, 0..4).prop_map(|members| Value::Object(members.into_iter().collect())),
        ]
    })
}

pub fn format_document(document: &Value, is_pretty: bool) -> String {
    if is_pretty { format!("{document:#}") } else { document.to_string() }
}
