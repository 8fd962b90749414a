use keypulse_event::{Event, Field, Flags, Pairs, TypeNaming};
use serde_json::{Value, json};

use super::fixtures::encode_json;
use crate::CloudEventsEncoder;

#[test]
fn uses_corrected_type() {
    let mut event = Event::default()
        .with_flags(Flags::ADMIN)
        .with(Field::Type, "USER_DELETE")
        .with(Field::ResourceTypeAsString, "USER")
        .with(Field::ResourcePath, "users/1/federated-identity/google");
    TypeNaming::Corrected.apply(&mut event);
    let body = encode_json(&CloudEventsEncoder, &event);
    assert_eq!(body["type"], "keycloak.admin.federated_identity_delete.v1");
    assert_eq!(body["subject"], "1");
    assert_eq!(body["data"]["type"], "FEDERATED_IDENTITY_DELETE");
    assert_eq!(body["data"]["subject"]["resourceType"], "FEDERATED_IDENTITY");
}

#[test]
fn actor_is_the_impersonator() {
    let details = Pairs::encode(&[("impersonator", "root"), ("impersonator_realm", "master")]);
    let event = Event::default()
        .with(Field::Type, "IMPERSONATE")
        .with(Field::RealmName, "shop")
        .with(Field::UserId, "ada-id")
        .with(Field::ActorUserId, "root-id")
        .with(Field::Details, &details);
    let data = &encode_json(&CloudEventsEncoder, &event)["data"];
    assert_eq!(
        data["actor"],
        json!({"realm": "master", "userId": "root-id", "clientId": null, "sessionId": null, "ipAddress": null})
    );
    assert_eq!(data["subject"]["userId"], "ada-id");
}

#[test]
fn published_schema_requires_exactly_the_written_members() {
    fn compare_members(schema: &Value, value: &Value) {
        let Some(required) = schema["required"].as_array() else { return };
        let members = value.as_object().unwrap();
        assert_eq!(members.len(), required.len(), "{value}");
        for name in required.iter().map(|name| name.as_str().unwrap()) {
            compare_members(&schema["properties"][name], &members[name]);
        }
    }
    let schema = serde_json::from_str(include_str!("../../../../docs/event-v1.schema.json")).unwrap();
    compare_members(&schema, &encode_json(&CloudEventsEncoder, &Event::default()));
}
