use serde_json::{Value, json};

use crate::include::{Include, IncludeError};
use crate::{Event, Field, Pairs};

#[test]
fn selects_fields_and_attribute_prefixes() {
    let mut user = Pairs::encode(&[
        ("username", "ada"),
        ("roles", "admin"),
        ("attributes.app_a", "1"),
        ("attributes.app_a", "2"),
        ("attributes.tier", "gold"),
    ]);
    Pairs::put(&mut user, b"attributes.absent", None);
    let event = Event::default().with(Field::User, &user);
    for (list, expected) in [
        ("username, roles", json!({"username": "ada", "roles": ["admin"]})),
        ("attributes.tier", json!({"attributes": {"tier": ["gold"]}})),
        ("attributes.absent", json!({"attributes": {"absent": []}})),
        ("attributes.app_*", json!({"attributes": {"app_a": ["1", "2"]}})),
        ("attributes.*, attributes.tier", json!({"attributes": {"app_a": ["1", "2"], "tier": ["gold"]}})),
    ] {
        assert_eq!(Value::from(Include::parse(list).unwrap().build_user(&event).unwrap()), expected);
    }
}

#[test]
fn rejects_unknown_field_and_inner_wildcard() {
    assert!(matches!(Include::parse("usrname"), Err(IncludeError::UnknownChoice(_))));
    assert!(matches!(Include::parse("attributes.*_id"), Err(IncludeError::UnsupportedWildcard { .. })));
}
