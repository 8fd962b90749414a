use std::collections::BTreeSet;

use keypulse_event::include::Include;
use keypulse_event::{Event, Field, Flags, Pairs, TypeNaming};
use serde_json::Value;

use super::fixtures::{encode_json, encode_text};
use crate::{CloudEventsEncoder, Encoder, EncoderInput, JsonEncoder, TemplateEncoder};

#[test]
fn writes_members_in_jackson_order() {
    let details = Pairs::encode(&[("a", "😀")]);
    let event = Event::default().with(Field::Type, "LOGIN").with(Field::Details, &details);
    assert_eq!(
        encode_text(&JsonEncoder, &event).unwrap(),
        concat!(
            r#"{"id":null,"time":0,"type":"LOGIN","realmId":null,"realmName":null,"clientId":null,"userId":null,"#,
            r#""sessionId":null,"ipAddress":null,"error":null,"details":{"a":"\uD83D\uDE00"}}"#
        )
    );
    assert_eq!(
        encode_text(&JsonEncoder, &Event::default().with_flags(Flags::all())).unwrap(),
        concat!(
            r#"{"id":null,"time":0,"realmId":null,"realmName":null,"authDetails":{"realmId":null,"realmName":null,"#,
            r#""clientId":null,"userId":null,"ipAddress":null},"resourceType":null,"operationType":null,"#,
            r#""resourcePath":null,"representation":null,"error":null,"details":null,"resourceTypeAsString":null,"#,
            r#""resourceId":null}"#
        )
    );
}

#[test]
fn keeps_keycloak_type_after_correction() {
    let mut event = Event::default()
        .with_flags(Flags::ADMIN)
        .with(Field::Type, "REALM_DELETE")
        .with(Field::ResourceType, "REALM")
        .with(Field::Operation, "DELETE")
        .with(Field::ResourcePath, "ssf/events");
    let expected = encode_json(&JsonEncoder, &event);
    TypeNaming::Corrected.apply(&mut event);
    assert_eq!(event.event_type(), b"REALM_ACTION");
    assert_eq!(encode_json(&JsonEncoder, &event), expected);
}

#[test]
fn avro_schema_has_exactly_the_written_members() {
    let include = Include::parse("username, email, name, roles, groups, attributes.a").unwrap();
    let user = Pairs::encode(&include.field_names().map(|name| (name, "x")).collect::<Vec<_>>());
    let mut written = BTreeSet::new();
    for flags in [Flags::empty(), Flags::all()] {
        let event = Event::default().with_flags(flags).with(Field::User, &user);
        let mut buffer = Vec::new();
        JsonEncoder
            .encode(&EncoderInput { event: &event, realm: None, include: &include }, &mut buffer)
            .unwrap();
        let body: Value = serde_json::from_slice(&buffer).unwrap();
        for (name, value) in body.as_object().unwrap() {
            written.insert(name.clone());
            for (member, _) in value.as_object().into_iter().flatten() {
                written.insert(format!("{name}.{member}"));
            }
        }
    }

    let schema: Value = serde_json::from_str(JsonEncoder.avro_schema().unwrap()).unwrap();
    let mut declared = BTreeSet::new();
    for field in schema["fields"].as_array().unwrap() {
        let name = field["name"].as_str().unwrap();
        declared.insert(name.to_owned());
        for member in field["type"][1]["fields"].as_array().into_iter().flatten() {
            declared.insert(format!("{name}.{}", member["name"].as_str().unwrap()));
        }
    }
    assert_eq!(declared, written);
}

#[test]
fn encoders_compare_by_type_and_source() {
    let create_encoders = || -> [Box<dyn Encoder>; 5] {
        let template = |source, content_type| Box::new(TemplateEncoder::new(source, content_type).unwrap());
        [
            Box::new(JsonEncoder),
            Box::new(CloudEventsEncoder),
            template("a", "x"),
            template("b", "x"),
            template("a", "y"),
        ]
    };
    for (left_index, left) in create_encoders().iter().enumerate() {
        for (right_index, right) in create_encoders().iter().enumerate() {
            assert_eq!(left == right, left_index == right_index);
        }
    }
}
