use super::fixtures::create_admin_event;
use crate::filter::{Condition, EventCatalog, Filter, FilterField, PrefilterResult};
use crate::{Field, TypeNaming};

/// The stored type, the path, and the expected type.
const CASES: &[(&str, &str, &str)] = &[
    ("USER_CREATE", "users/1", "USER_CREATE"),
    ("USER_DELETE", "users//1", "USER_DELETE"),
    ("USER_CREATE", "scim/v2/Users/1", "USER_CREATE"),
    ("USER_ACTION", "users/1/logout", "USER_ACTION"),
    ("USER_CREATE", "users/1/federated-identity/google", "FEDERATED_IDENTITY_CREATE"),
    ("USER_DELETE", "users/1/federated-identity/google", "FEDERATED_IDENTITY_DELETE"),
    ("USER_CREATE", "users/1/vc/credentials", "VERIFIABLE_CREDENTIAL_CREATE"),
    ("USER_UPDATE", "users/1/vc/credentials/a/a", "VERIFIABLE_CREDENTIAL_UPDATE"),
    ("USER_DELETE", "users/1/vc/issued-credentials/2", "VERIFIABLE_CREDENTIAL_DELETE"),
    ("USER_DELETE", "users/1/some-extension/2", "USER_ACTION"),
    ("REALM_CREATE", "shop", "REALM_CREATE"),
    ("REALM_CREATE", "users", "REALM_CREATE"),
    ("REALM_DELETE", "events", "REALM_DELETE"),
    ("REALM_UPDATE", "events/config", "REALM_UPDATE"),
    ("REALM_DELETE", "ssf/events", "REALM_ACTION"),
    ("REALM_CREATE", "users/1", "USER_CREATE"),
    ("REALM_UPDATE", "users/1", "USER_UPDATE"),
    ("REALM_CREATE", "groups/1", "GROUP_CREATE"),
    ("REALM_CREATE", "clients/1", "CLIENT_CREATE"),
    ("REALM_CREATE", "realms/1", "REALM_ROLE_CREATE"),
    ("REALM_CREATE", "identity-provider-settings/1", "IDENTITY_PROVIDER_CREATE"),
    ("REALM_UPDATE", "mappers/1", "IDENTITY_PROVIDER_MAPPER_UPDATE"),
    ("CLIENT_DELETE", "clients/1", "CLIENT_DELETE"),
    ("CLIENT_DELETE", "clients/1/client-secret/rotated", "CLIENT_ACTION"),
    ("GROUP_CREATE", "groups/1/children", "GROUP_CREATE"),
    ("GROUP_DELETE", "default-groups/1", "DEFAULT_GROUP_DELETE"),
    ("CLIENT_SCOPE_CREATE", "default-default-client-scopes/1", "DEFAULT_CLIENT_SCOPE_CREATE"),
    ("CLIENT_SCOPE_DELETE", "default-optional-client-scopes/1", "DEFAULT_CLIENT_SCOPE_DELETE"),
    ("REALM_ROLE_CREATE", "roles/composites", "REALM_ROLE_CREATE"),
    ("REALM_ROLE_CREATE", "roles/a/composites", "REALM_ROLE_COMPOSITE_CREATE"),
    ("REALM_ROLE_DELETE", "ui-ext/role-mapping-delete/roles/1", "REALM_ROLE_COMPOSITE_DELETE"),
    ("CLIENT_ROLE_DELETE", "roles-by-id/1/composites", "CLIENT_ROLE_COMPOSITE_DELETE"),
    ("CLIENT_ROLE_CREATE", "clients/1/roles/a/composites", "CLIENT_ROLE_COMPOSITE_CREATE"),
    ("ORGANIZATION_MEMBERSHIP_DELETE", "organizations/1/members/2", "ORGANIZATION_MEMBERSHIP_DELETE"),
    ("ORGANIZATION_MEMBERSHIP_DELETE", "organizations/1/invitations/2", "ORGANIZATION_INVITATION_DELETE"),
];

#[test]
fn corrects_misleading_types() {
    for &(stored, path, expected) in CASES {
        let mut event = create_admin_event(stored, path);
        TypeNaming::ResourceOperation.apply(&mut event);
        assert_eq!(event, create_admin_event(stored, path));

        TypeNaming::Corrected.apply(&mut event);
        TypeNaming::Corrected.apply(&mut event);
        assert_eq!(event.text(Field::Type).unwrap(), expected, "{path}");
        let parts = [event.resource_type().unwrap(), event.operation().unwrap()];
        assert_eq!(parts.join(&b'_'), expected.as_bytes());
        let keycloak_parts = [event.get(Field::ResourceType).unwrap(), event.get(Field::Operation).unwrap()];
        assert_eq!(keycloak_parts.join(&b'_'), stored.as_bytes());
    }
}

#[test]
fn tells_imported_client_role_from_client() {
    for (representation, expected) in [
        (r#"{"name":"a","attributes":{"clientId":["x"]}}"#, "CLIENT_ROLE_CREATE"),
        (r#"{"name":"a","clientId":"a"}"#, "CLIENT_CREATE"),
    ] {
        let mut event =
            create_admin_event("REALM_CREATE", "clients/1").with(Field::Representation, representation);
        TypeNaming::Corrected.apply(&mut event);
        assert_eq!(event.text(Field::Type).unwrap(), expected);
    }
}

#[test]
fn filters_match_corrected_type_and_prefilter_agrees() {
    for &(stored, path, corrected) in CASES {
        let event = create_admin_event(stored, path);
        let mut header = event.clone();
        header.set(Field::ResourcePath, None);
        for (list, expected) in [(corrected, true), (stored, stored == corrected), ("LOGIN", false)] {
            let condition = Condition::parse(FilterField::Type, list, &EventCatalog::default()).unwrap();
            let filter = Filter { conditions: vec![condition], ..Filter::default() };
            assert_eq!(filter.matches(&event), expected, "{list} {path}");
            let wrong_result = if expected { PrefilterResult::NoMatch } else { PrefilterResult::Match };
            assert_ne!(filter.prefilter(&header), wrong_result, "{list} {path}");
            if list == "LOGIN" {
                assert_eq!(filter.prefilter(&header), PrefilterResult::NoMatch);
            }
            let kete_filter = Filter { type_naming: TypeNaming::ResourceOperation, ..filter };
            assert_eq!(kete_filter.matches(&event), list == stored);
        }
    }
}
