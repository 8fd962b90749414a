//! `format=json`: the fields of Keycloak's own event classes, byte for byte as Jackson writes them.

use std::sync::LazyLock;

use keypulse_event::field::{FIELDS, Location, ValueType};
use keypulse_event::{Event, Field, Flags, json};

use crate::encoder::{EncodeError, Encoder, EncoderInput};
use crate::members::{write_included_user, write_member};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonEncoder;

impl Encoder for JsonEncoder {
    fn content_type(&self) -> &str {
        "application/json"
    }

    fn avro_schema(&self) -> Option<&str> {
        Some(include_str!("event.avsc"))
    }

    fn encode(&self, input: &EncoderInput, buffer: &mut Vec<u8>) -> Result<(), EncodeError> {
        static USER_EVENT_LAYOUT: LazyLock<Vec<Member>> = LazyLock::new(|| build_layout(false));
        static ADMIN_EVENT_LAYOUT: LazyLock<Vec<Member>> = LazyLock::new(|| build_layout(true));
        let event = input.event;
        write_member(buffer, r#"{"id":"#, event.get(Field::Id));
        buffer.extend_from_slice(br#","time":"#);
        buffer.extend_from_slice(itoa::Buffer::new().format(event.time).as_bytes());
        let layout = if event.is_admin() { &ADMIN_EVENT_LAYOUT } else { &USER_EVENT_LAYOUT };
        write_members(buffer, layout, event);
        write_included_user(buffer, input);
        buffer.push(b'}');
        Ok(())
    }
}

struct Member {
    /// The punctuation and the quoted name.
    prefix: String,
    /// The member is omitted unless the event has these flags.
    required_flags: Flags,
    value: MemberValue,
}

enum MemberValue {
    Text(Field),
    Pairs(Field),
    AuthDetails(Vec<Member>),
}

/// Lists the members that follow `id` and `time` in one kind of event.
fn build_layout(is_admin: bool) -> Vec<Member> {
    let mut layout = Vec::new();
    for spec in FIELDS.iter().filter(|spec| spec.field != Field::Id) {
        let value = match spec.value_type {
            ValueType::Text | ValueType::Json => MemberValue::Text(spec.field),
            ValueType::Pairs => MemberValue::Pairs(spec.field),
        };
        let mut member =
            Member { prefix: format!(",\"{}\":", spec.name), required_flags: Flags::empty(), value };
        match spec.location(is_admin) {
            Location::Absent => {}
            Location::Root => layout.push(member),
            Location::RootIf(required_flags) => layout.push(Member { required_flags, ..member }),
            Location::AuthDetails => {
                if let Some(Member { value: MemberValue::AuthDetails(members), .. }) = layout.last_mut() {
                    members.push(member);
                } else {
                    member.prefix = format!("{{\"{}\":", spec.name);
                    layout.push(Member {
                        prefix: r#","authDetails":"#.into(),
                        required_flags: Flags::empty(),
                        value: MemberValue::AuthDetails(vec![member]),
                    });
                }
            }
        }
    }
    layout
}

fn write_members(buffer: &mut Vec<u8>, members: &[Member], event: &Event) {
    for member in members {
        if !event.has_flag(member.required_flags) {
            continue;
        }
        buffer.extend_from_slice(member.prefix.as_bytes());
        match &member.value {
            MemberValue::Text(field) => json::write_string_or_null(buffer, event.get(*field)),
            MemberValue::Pairs(field) if event.get(*field).is_some() => {
                json::write_object(buffer, event.pairs(*field));
            }
            MemberValue::AuthDetails(members) if event.has_flag(Flags::HAS_AUTH_DETAILS) => {
                write_members(buffer, members, event);
                buffer.push(b'}');
            }
            MemberValue::Pairs(_) | MemberValue::AuthDetails(_) => buffer.extend_from_slice(b"null"),
        }
    }
}
