//! Events and generators that several test modules use.

use keypulse_event::include::Include;
use keypulse_event::{Event, Field, Flags};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::{EncodeError, Encoder, EncoderInput, TemplateEncoder};

pub fn create_config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn create_user_update(representation: &str) -> Event<'_> {
    Event::default()
        .with_flags(Flags::ADMIN)
        .with(Field::Type, "USER_UPDATE")
        .with(Field::ResourcePath, "users/1")
        .with(Field::RealmName, "master")
        .with(Field::UserId, "administrator")
        .with(Field::Representation, representation)
}

pub fn encode_text(encoder: &dyn Encoder, event: &Event) -> Result<String, EncodeError> {
    let mut buffer = Vec::new();
    encoder
        .encode(&EncoderInput { event, realm: event.realm(), include: &Include::default() }, &mut buffer)?;
    Ok(String::from_utf8(buffer).unwrap())
}

pub fn encode_json(encoder: &dyn Encoder, event: &Event) -> Value {
    serde_json::from_str(&encode_text(encoder, event).unwrap()).unwrap()
}

pub fn render_template(source: &str, content_type: &str, event: &Event) -> Result<String, EncodeError> {
    encode_text(&TemplateEncoder::new(source, content_type).unwrap(), event)
}

/// Text made of the characters that JSON and UTF-8 treat specially.
pub fn generate_text() -> impl Strategy<Value = String> {
    const FRAGMENTS: &[&str] =
        &["a", "\"", "\\", "\0", "\n", "é", "😀", "{", "}", ",", ":", "[", " ", "sixteen plain bytes"];
    prop::collection::vec(prop::sample::select(FRAGMENTS), 0..8).prop_map(|fragments| fragments.concat())
}
