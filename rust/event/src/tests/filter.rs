use super::fixtures::{create_admin_event, create_user_event};
use crate::Field;
use crate::filter::{Condition, EventCatalog, Filter, FilterError, FilterField, PrefilterResult};

fn parse_condition(field: FilterField, list: &str) -> Result<Condition, FilterError> {
    let catalog = EventCatalog {
        event_types: vec!["LOGIN".into(), "LOGOUT".into()],
        resource_types: vec!["REALM".into(), "USER".into()],
        operations: vec!["CREATE".into()],
    };
    Condition::parse(field, list, &catalog)
}

fn matches_value(field: FilterField, list: &str, value: &str) -> bool {
    parse_condition(field, list).unwrap().pattern.matches(Some(value.as_bytes()))
}

#[test]
fn prefilter_agrees_with_filter() {
    let mut conditions = Vec::new();
    for (field, lists) in [
        (FilterField::Realm, &["SHOP", "!shop", "m*, !master"][..]),
        (FilterField::Type, &["login", "@audit", "*_CREATE, !realm_*", "USER_CREATE", "FEDERATED_*"]),
        (FilterField::Kind, &["user", "admin", "!admin"]),
        (FilterField::Client, &["*", "!*"]),
        (FilterField::Result, &["*", "!*"]),
    ] {
        conditions.extend(lists.iter().map(|list| parse_condition(field.clone(), list).unwrap()));
    }
    let events = [
        create_admin_event("REALM_CREATE", "shop"),
        create_admin_event("REALM_CREATE", "users/1"),
        create_admin_event("USER_CREATE", "users/1"),
        create_admin_event("USER_CREATE", "users/1/federated-identity/google"),
        create_user_event("LOGIN", &[]),
    ];
    let mut results = Vec::new();
    for required in &conditions {
        for (index, first_excluded) in conditions.iter().enumerate() {
            for second_excluded in &conditions[index..] {
                let filter = Filter {
                    conditions: vec![required.clone()],
                    exclusions: vec![vec![first_excluded.clone(), second_excluded.clone()]],
                    use_subject_realm: true,
                    ..Filter::default()
                };
                for event in &events {
                    // Java asks with realm, kind and type only.
                    let mut header = event.clone();
                    header.set(Field::ResourcePath, None);
                    results.push((filter.prefilter(&header), filter.matches(event)));
                }
            }
        }
    }
    assert!(!results.contains(&(PrefilterResult::Match, false)));
    assert!(!results.contains(&(PrefilterResult::NoMatch, true)));
    assert!(results.contains(&(PrefilterResult::Match, true)));
    assert!(results.contains(&(PrefilterResult::NoMatch, false)));
    assert!(results.contains(&(PrefilterResult::DependsOnEvent, true)));
}

#[test]
fn rejects_list_separated_by_spaces() {
    for list in ["shop other", "a, !shop\tother", "\"shop\" \"other\""] {
        assert!(
            matches!(parse_condition(FilterField::Realm, list), Err(FilterError::SpaceInRealm { .. })),
            "{list}"
        );
    }
    assert!(matches!(
        parse_condition(FilterField::Type, "LOGIN LOGOUT"),
        Err(FilterError::MissingComma { .. })
    ));
    let exclusion = Condition::parse_exclusions("realms=shop other", &EventCatalog::default());
    assert!(matches!(exclusion, Err(FilterError::SpaceInRealm { .. })));
}

#[test]
fn accepts_names_with_spaces() {
    assert!(matches_value(FilterField::Realm, "shop, \"My Realm\"", "My Realm"));
    assert!(!matches_value(FilterField::Realm, "! \"My Realm\"", "My Realm"));
    assert!(matches_value(FilterField::Client, "My App", "my app"));
}

#[test]
fn accepts_corrected_and_removed_types() {
    assert!(matches_value(FilterField::Type, "FEDERATED_IDENTITY_CREATE", "FEDERATED_IDENTITY_CREATE"));
    assert!(matches_value(FilterField::Type, "@audit", "FEDERATED_IDENTITY_CREATE"));
    assert!(matches_value(FilterField::ResourceType, "FEDERATED_IDENTITY", "FEDERATED_IDENTITY"));
    assert!(matches_value(
        FilterField::Type,
        "UPDATE_PASSWORD, UPDATE_TOTP, REMOVE_TOTP_ERROR",
        "UPDATE_TOTP"
    ));
    let error = parse_condition(FilterField::Type, "LOGN").unwrap_err();
    assert_eq!(error.to_string(), "\"LOGN\" matches nothing in this Keycloak. Did you mean \"LOGIN\"?");
}

#[test]
fn compares_by_source() {
    assert_eq!(parse_condition(FilterField::Realm, "a*, !b"), parse_condition(FilterField::Realm, "a*,!b"));
    assert_ne!(parse_condition(FilterField::Realm, "a*"), parse_condition(FilterField::Realm, "b*"));
}
