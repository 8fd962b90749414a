use super::fixtures::{create_admin_event, create_user_event};
use crate::privacy::{Privacy, PrivacyAction};
use crate::{Actor, Event, Field, Pairs};

#[test]
fn revocations_bypass_quota() {
    for (event_type, path, expected) in [
        ("USER_SESSION_DELETE", "sessions/1", true),
        ("USER_ACTION", "users/1/logout", true),
        ("REALM_ACTION", "logout-all", true),
        ("USER_ACTION", "users/1/consents/web", true),
        ("USER_ACTION", "users/1/credentials/2", true),
        ("USER_ACTION", "users/1/credentials/2/userLabel", false),
        ("USER_UPDATE", "users/1", false),
    ] {
        assert_eq!(create_admin_event(event_type, path).bypasses_quota(), expected, "{path}");
    }
}

#[test]
fn default_key_is_subject_or_resource() {
    for (path, expected) in [
        ("users/1", "1"),
        ("users//1/role-mappings/realm", "1"),
        ("attack-detection/brute-force/users/1", "1"),
        ("organizations/9/members/1", "1"),
        ("organizations/9/groups/8/members/1", "1"),
        ("scim/v2/Users/1", "1"),
        ("scim/v2/Users/1/8", "1"),
        ("scim/v2/Groups/8/1", "1"),
        ("ui-ext/role-mapping-delete/users/1", "1"),
        ("workflows/5/activate/USERS/1", "1"),
        ("scim/v2/Groups/8", "scim/v2/Groups/8"),
        ("ui-ext/role-mapping-delete/groups/8", "groups/8"),
        ("organizations/9/members/invite-user", "organizations/9"),
        ("users/profile", "users/profile"),
        ("clients/7/roles/admin", "clients/7"),
        ("", "master"),
    ] {
        assert_eq!(create_admin_event("ANY_UPDATE", path).default_key(), expected.as_bytes(), "{path}");
    }
}

#[test]
fn looked_up_subject_is_the_key() {
    let event = create_admin_event("ORGANIZATION_MEMBERSHIP_CREATE", "organizations/9/members");
    assert_eq!(event.default_key(), b"organizations/9");
    assert_eq!(event.with(Field::SubjectUserId, "1").default_key(), b"1");
}

#[test]
fn actor_is_the_impersonator_even_without_details() {
    let mut privacy = Privacy::default();
    privacy.add_field_rule("details", PrivacyAction::Drop).unwrap();
    let impersonation = [("impersonator", "root"), ("impersonator_realm", "master")];
    for (event_type, details, looked_up_id, realm, user_id) in [
        ("LOGIN", &[("username", "ada")][..], None, Some("shop"), Some("ada-id")),
        ("IMPERSONATE", &impersonation, Some("root-id"), Some("master"), Some("root-id")),
        // As release 0.1 stored it.
        ("IMPERSONATE", &impersonation, None, Some("master"), None),
        (
            "UPDATE_PROFILE",
            &[("impersonator_id", "root-id"), ("impersonator", "root")],
            None,
            None,
            Some("root-id"),
        ),
        ("TOKEN_EXCHANGE", &[("impersonator", "root")], Some("root-id"), Some("shop"), Some("root-id")),
        ("TOKEN_EXCHANGE", &[("actor", "bot"), ("actor_id", "bot-id")], None, Some("shop"), Some("bot-id")),
    ] {
        let details = Pairs::encode(details);
        let mut event = create_user_event(event_type, &details).with(Field::UserId, "ada-id");
        event.set(Field::ActorUserId, looked_up_id.map(str::as_bytes));
        let expected = Actor { realm: realm.map(str::as_bytes), user_id: user_id.map(str::as_bytes) };
        assert_eq!(event.actor(), expected, "{event_type}");
        assert_eq!(Event::parse(&privacy.apply(&event)).unwrap().actor(), expected, "{event_type}");
        assert_eq!(event.default_key(), b"ada-id");
    }
}
