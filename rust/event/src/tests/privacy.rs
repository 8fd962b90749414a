use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::fixtures::{
    create_admin_event, create_config, create_user_event, format_document, generate_document,
};
use crate::privacy::PrivacyAction::{self, Drop, Keep, Pseudonymize};
use crate::privacy::{Privacy, PrivacyError};
use crate::{Event, Field, Pairs};

fn create_privacy(personal_data: PrivacyAction, field_rules: &[(&str, PrivacyAction)]) -> Privacy {
    let mut privacy = Privacy::new(personal_data, false, Some(b"key"));
    for (name, action) in field_rules {
        privacy.add_field_rule(name, *action).unwrap();
    }
    privacy
}

fn transform_representation(privacy: &Privacy, event: Event, representation: &Value) -> Value {
    let text = representation.to_string();
    let snapshot = privacy.apply(&event.with(Field::Representation, &text));
    serde_json::from_slice(Event::parse(&snapshot).unwrap().get(Field::Representation).unwrap()).unwrap()
}

fn transform_pairs(privacy: &Privacy, event: &Event, field: Field) -> Value {
    let snapshot = privacy.apply(event);
    let mut object = Map::new();
    for (name, value) in Event::parse(&snapshot).unwrap().pairs(field) {
        object.insert(String::from_utf8_lossy(name).into(), value.map(String::from_utf8_lossy).into());
    }
    object.into()
}

#[track_caller]
fn assert_no_marker(privacy: &Privacy, event: &Event) {
    assert!(String::from_utf8_lossy(&event.to_snapshot()).contains("marker"));
    let text = String::from_utf8_lossy(&privacy.apply(event)).into_owned();
    assert!(!text.contains("marker"), "{text}");
}

#[test]
fn passes_only_known_details() {
    let details = Pairs::encode(&[
        ("auth_method", "openid-connect"),
        ("redirect_uri", "https://app.example/cb?email=marker#marker"),
        ("username", "marker"),
        ("actor", "marker"),
        ("previous_mobile", "marker"),
        ("updated_national_id", "marker"),
        ("updated_scope", "marker"),
        ("reason", "no user marker"),
        ("profile", r#"{"a":"marker"}"#),
        ("audience", "marker@example.com"),
        ("scope", "openid orders"),
    ]);
    let event = create_user_event("LOGIN", &details);
    assert_eq!(
        transform_pairs(&create_privacy(Drop, &[]), &event, Field::Details),
        json!({"auth_method": "openid-connect", "redirect_uri": "https://app.example/cb", "scope": "openid orders"})
    );
    assert_no_marker(&create_privacy(Pseudonymize, &[]), &event);
}

#[test]
fn treats_rejected_parameters_as_personal() {
    let privacy = create_privacy(Drop, &[]);
    let details =
        Pairs::encode(&[("grant_type", "password"), ("scope", "openid marker"), ("redirect_uri", "marker")]);
    let event = create_user_event("LOGIN_ERROR", &details).with(Field::Error, "invalid_redirect_uri");
    assert_eq!(transform_pairs(&privacy, &event, Field::Details), json!({"grant_type": "password"}));
    let event = create_user_event("LOGIN_ERROR", &[]).with(Field::Error, "client_not_found");
    assert_no_marker(&privacy, &event.with(Field::ClientId, "marker"));
}

#[test]
fn passes_only_known_members_of_users() {
    let keycloak_user = json!({
        "id": "1", "enabled": true, "username": "marker", "realmRoles": ["admin"], "newField": "marker",
        "attributes": {"mobile": ["marker"], "type": ["marker"], "id": [r#"{"a":"marker"}"#]},
        "federatedIdentities": [{"identityProvider": "google", "userId": "marker", "userName": "marker"}],
        "credentials": [{"type": "otp", "userLabel": "marker"}],
    });
    let expected_user = json!({
        "id": "1", "enabled": true, "realmRoles": ["admin"], "attributes": {},
        "federatedIdentities": [{"identityProvider": "google"}], "credentials": [{"type": "otp"}],
    });
    let enterprise = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User";
    let scim_user = json!({
        "id": "1", "active": true, "emails": [{"value": "marker"}], "name": {"formatted": "marker"},
        "displayName": "marker", "externalId": "marker", enterprise: {"employeeNumber": "marker"},
    });
    for (event_type, path, representation, expected) in [
        ("USER_UPDATE", "users/1", keycloak_user.clone(), expected_user.clone()),
        ("REALM_CREATE", "users/1", keycloak_user.clone(), expected_user.clone()),
        ("CUSTOM_CREATE", "extension", keycloak_user.clone(), expected_user.clone()),
        (
            "ORGANIZATION_MEMBERSHIP_UPDATE",
            "organizations/2/members/1",
            keycloak_user.clone(),
            expected_user.clone(),
        ),
        (
            "REALM_CREATE",
            "shop",
            json!({"realm": "shop", "users": [keycloak_user]}),
            json!({"realm": "shop", "users": [expected_user]}),
        ),
        ("USER_CREATE", "scim/v2/Users/1", scim_user, json!({"id": "1", "active": true, enterprise: {}})),
        ("USER_CREATE", "users/1/federated-identity/a", json!({"userId": "marker"}), json!({})),
        (
            "GROUP_UPDATE",
            "scim/v2/Groups/2",
            json!({"displayName": "staff", "members": [{"value": "1", "display": "marker"}]}),
            json!({"displayName": "staff", "members": [{"value": "1"}]}),
        ),
        (
            "ORGANIZATION_MEMBERSHIP_ACTION",
            "organizations/2/members/invite-user",
            json!({"id": "3", "email": "marker", "inviteLink": "marker"}),
            json!({"id": "3"}),
        ),
    ] {
        let event = create_admin_event(event_type, path);
        assert_eq!(
            transform_representation(&create_privacy(Drop, &[]), event.clone(), &representation),
            expected
        );
        let text = representation.to_string();
        assert_no_marker(&create_privacy(Pseudonymize, &[]), &event.with(Field::Representation, &text));
    }
}

#[test]
fn keeps_configuration_without_its_personal_data() {
    let client = json!({
        "name": "Shop", "baseUrl": "https://shop.example/?user=marker", "description": "ask marker@example.com",
        "attributes": {"contact": r#"{"email":"marker","team":"red"}"#},
    });
    assert_eq!(
        transform_representation(
            &create_privacy(Drop, &[]),
            create_admin_event("CLIENT_UPDATE", "clients/1"),
            &client
        ),
        json!({"name": "Shop", "baseUrl": "https://shop.example/", "description": "", "attributes": {"contact": r#"{"team":"red"}"#}})
    );
    let roles = json!([{"id": "2", "name": "admin"}]);
    let event = create_admin_event("REALM_ROLE_MAPPING_CREATE", "users/1/role-mappings/realm");
    assert_eq!(transform_representation(&create_privacy(Drop, &[]), event, &roles), roles);
}

#[test]
fn keep_fields_lets_named_fields_through() {
    let privacy = create_privacy(
        Drop,
        &[
            ("locale", Drop),
            ("locale", Keep),
            ("attributes.tier", Keep),
            ("redirect_uri", Keep),
            ("email", Keep),
        ],
    );
    let details =
        Pairs::encode(&[("updated_tier", "gold"), ("redirect_uri", "/cb?a=1"), ("updated_locale", "de")]);
    let user = Pairs::encode(&[
        ("attributes.tier", "gold"),
        ("attributes.roles", "x"),
        ("roles", "admin"),
        ("username", "x"),
    ]);
    let event = create_user_event("UPDATE_PROFILE", &details).with(Field::User, &user);
    assert_eq!(
        transform_pairs(&privacy, &event, Field::Details),
        json!({"updated_tier": "gold", "redirect_uri": "/cb?a=1"})
    );
    assert_eq!(
        transform_pairs(&privacy, &event, Field::User),
        json!({"attributes.tier": "gold", "roles": "admin"})
    );
    let representation =
        json!({"email": "ada@example.com", "attributes": {"tier": ["gold"], "mobile": ["1"]}});
    assert_eq!(
        transform_representation(&privacy, create_admin_event("USER_UPDATE", "users/1"), &representation),
        json!({"email": "ada@example.com", "attributes": {"tier": ["gold"]}})
    );
    assert!(create_privacy(Keep, &[("tier", Keep)]).is_disabled());
}

#[test]
fn named_fields_reach_into_embedded_json() {
    let details = Pairs::encode(&[("profile", r#"{"a":"{\"mobile\":\"marker\"}"}"#)]);
    for action in [Drop, Pseudonymize] {
        assert_no_marker(&create_privacy(Keep, &[("mobile", action)]), &create_user_event("LOGIN", &details));
    }
}

#[test]
fn hides_federated_user_id() {
    let user_id = "f:ldap:marker";
    let path = format!("users/{user_id}/groups/2");
    let admin_event = create_admin_event("GROUP_MEMBERSHIP_CREATE", &path);
    let login = create_user_event("LOGIN", &[]).with(Field::UserId, user_id);
    for action in [Drop, Pseudonymize] {
        assert_no_marker(&create_privacy(action, &[]), &admin_event);
        assert_no_marker(&create_privacy(action, &[]), &login);
    }
    let snapshots = [admin_event, login].map(|event| create_privacy(Pseudonymize, &[]).apply(&event));
    let [admin_key, login_key] =
        snapshots.each_ref().map(|snapshot| Event::parse(snapshot).unwrap().default_key());
    assert_eq!(admin_key, login_key);
}

#[test]
fn hides_ids_under_other_names() {
    let details =
        Pairs::encode(&[("code_id", "marker-session"), ("impersonator_id", "marker-administrator")]);
    let scim_user = r#"{"id":"marker-user","meta":{"location":"https://h/scim/v2/Users/marker-user"}}"#;
    let scim_group = r#"{"members":[{"value":"marker-user","$ref":"https://h/scim/v2/Users/marker-user"}]}"#;
    let membership = create_admin_event("ORGANIZATION_MEMBERSHIP_CREATE", "organizations/1/members");
    for event in [
        create_user_event("REGISTER", &details),
        create_admin_event("USER_CREATE", "scim/v2/Users/marker-user").with(Field::Representation, scim_user),
        create_admin_event("GROUP_CREATE", "scim/v2/Groups/1").with(Field::Representation, scim_group),
        create_admin_event("USER_SESSION_DELETE", "sessions/marker-session")
            .with(Field::ResourceId, "marker-session"),
        membership.with(Field::SubjectUserId, "marker-user"),
    ] {
        for action in [Drop, Pseudonymize] {
            assert_no_marker(&create_privacy(Keep, &[("userId", action), ("sessionId", action)]), &event);
        }
    }
}

#[test]
fn pseudonyms_depend_on_key_and_reach_paths_and_keys() {
    let transform = |key: &[u8]| {
        let mut privacy = Privacy::new(Pseudonymize, true, Some(key));
        privacy.add_field_rule("userId", Pseudonymize).unwrap();
        let event =
            create_admin_event("USER_UPDATE", "users/ada-id").with(Field::IpAddress, "2001:db8:1:2::9");
        privacy.apply(&event.with(Field::Representation, r#"{"id":"ada-id","email":"Ada@example.com"}"#))
    };
    let snapshot = transform(b"one");
    assert_eq!(snapshot, transform(b"one"));
    assert_ne!(snapshot, transform(b"other"));
    let text = String::from_utf8_lossy(&snapshot).to_lowercase();
    assert!(!text.contains("ada-id") && !text.contains("example") && !text.contains("administrator"));
    let event = Event::parse(&snapshot).unwrap();
    assert_eq!(event.default_key().len(), 32);
    assert_eq!(event.text(Field::IpAddress).unwrap(), "2001:db8:1::");
}

#[test]
fn compares_keys_without_showing_them() {
    let create = |key: &[u8]| Privacy::new(Pseudonymize, false, Some(key));
    assert_eq!(create(b"one"), create(b"one"));
    assert_ne!(create(b"one"), create(b"other"));
    assert_eq!(format!("{:?}", create(b"one")), format!("{:?}", create(b"other")));
}

#[test]
fn rejects_invalid_field_names() {
    let mut privacy = Privacy::default();
    assert!(matches!(privacy.add_field_rule("*_email", Drop), Err(PrivacyError::InvalidFieldName { .. })));
    assert!(matches!(privacy.add_field_rule("error", Drop), Err(PrivacyError::FixedField { .. })));
    assert_eq!(privacy.add_field_rule("authDetails", Drop), Err(PrivacyError::AuthDetails));
}

fn remove_members(value: &Value, name: &str) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| remove_members(item, name)).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(key, _)| *key != name)
            .map(|(key, member)| (key.clone(), remove_members(member, name)))
            .collect(),
        other => other.clone(),
    }
}

proptest! {
    #![proptest_config(create_config(3000))]

    #[test]
    fn drops_at_any_depth_and_changes_nothing_else(document in generate_document(), is_pretty: bool) {
        let text = format_document(&document, is_pretty);
        let event = create_admin_event("CLIENT_UPDATE", "clients/1").with(Field::Representation, &text);
        let snapshot = create_privacy(Drop, &[]).apply(&event);
        let representation = Event::parse(&snapshot).unwrap().get(Field::Representation).unwrap();
        prop_assert_eq!(serde_json::from_slice::<Value>(representation).unwrap(), remove_members(&document, "email"));
    }
}
