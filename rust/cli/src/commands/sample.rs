//! Builds the event of `check --sample` from a type's name or from Keycloak's JSON.

use std::path::Path;

use keypulse_config::{ValueError, read_text_file};
use keypulse_event::field::{FIELDS, Location, ValueType};
use keypulse_event::filter::{Condition, EventCatalog, FilterError, FilterField};
use keypulse_event::{Event, Field, Flags, Pairs, current_time_millis};
use serde_json::{Value, json};

const EVENT_ID: &str = "00000000-0000-4000-8000-000000000000";
const RESOURCE_ID: &str = "00000000-0000-4000-8000-000000000001";
const IP_ADDRESS: &str = "192.0.2.1";

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error(transparent)]
    File(#[from] ValueError),
    #[error("it is not an event's JSON: {0}")]
    InvalidJson(#[from] serde_json::Error),
    #[error("it has no type, and no resourceType with an operationType")]
    MissingType,
    #[error(transparent)]
    UnknownType(#[from] FilterError),
}

/// Returns the snapshot for `argument`: a type's name, an event's JSON, or a file that holds it.
pub fn create_snapshot(
    argument: &str,
    realm: Option<&str>,
    catalog: &EventCatalog,
) -> Result<Vec<u8>, SampleError> {
    let is_type_name = argument.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mut json = if is_type_name && !Path::new(argument).is_file() {
        create_example(&argument.to_uppercase(), realm.unwrap_or("master"), catalog)
    } else if argument.trim_start().starts_with('{') {
        Value::Object(serde_json::from_str(argument)?)
    } else {
        Value::Object(serde_json::from_str(&read_text_file(Path::new(argument))?)?)
    };
    let event_type = match (json["resourceType"].as_str(), json["operationType"].as_str()) {
        (Some(resource_type), Some(operation)) => format!("{resource_type}_{operation}"),
        _ => json["type"].as_str().ok_or(SampleError::MissingType)?.to_owned(),
    };
    Condition::parse(FilterField::Type, &event_type, catalog)?;
    json["realmName"] = realm.or(json["realmName"].as_str()).unwrap_or("master").into();
    Ok(encode_snapshot(&json, &event_type.trim().to_uppercase()))
}

fn create_example(event_type: &str, realm: &str, catalog: &EventCatalog) -> Value {
    if !catalog.event_types.iter().any(|known| known == event_type)
        && let Some((resource_type, operation)) = event_type.rsplit_once('_')
        && catalog.operations.iter().any(|known| known == operation)
    {
        let (resource_type, path) = create_example_resource(resource_type, realm);
        return json!({
            "id": EVENT_ID,
            "resourceType": resource_type,
            "operationType": operation,
            "resourcePath": path,
            "authDetails": { "realmName": "master", "clientId": "admin-cli", "ipAddress": IP_ADDRESS },
        });
    }
    json!({
        "id": EVENT_ID,
        "type": event_type,
        "clientId": "account",
        "userId": RESOURCE_ID,
        "ipAddress": IP_ADDRESS,
        "error": event_type.ends_with("_ERROR").then_some("invalid_request"),
        "details": { "username": "sample" },
    })
}

/// The resource type and the path that Keycloak reports for an event with this corrected resource type.
fn create_example_resource<'a>(resource_type: &'a str, realm: &str) -> (&'a str, String) {
    match resource_type {
        "REALM" => ("REALM", realm.into()),
        "FEDERATED_IDENTITY" => ("USER", format!("users/{RESOURCE_ID}/federated-identity/sample")),
        "VERIFIABLE_CREDENTIAL" => ("USER", format!("users/{RESOURCE_ID}/vc/credentials")),
        "DEFAULT_GROUP" => ("GROUP", format!("default-groups/{RESOURCE_ID}")),
        "DEFAULT_CLIENT_SCOPE" => ("CLIENT_SCOPE", format!("default-default-client-scopes/{RESOURCE_ID}")),
        "REALM_ROLE_COMPOSITE" => ("REALM_ROLE", format!("roles-by-id/{RESOURCE_ID}/composites")),
        "CLIENT_ROLE_COMPOSITE" => ("CLIENT_ROLE", format!("roles-by-id/{RESOURCE_ID}/composites")),
        "ORGANIZATION_INVITATION" => {
            ("ORGANIZATION_MEMBERSHIP", format!("organizations/{RESOURCE_ID}/invitations/{RESOURCE_ID}"))
        }
        _ => (resource_type, format!("{}s/{RESOURCE_ID}", resource_type.to_lowercase())),
    }
}

fn encode_snapshot(json: &Value, event_type: &str) -> Vec<u8> {
    let is_admin = json["operationType"].is_string();
    let mut values = Vec::new();
    for spec in FIELDS {
        let value = match spec.location(is_admin) {
            Location::Absent => continue,
            Location::Root | Location::RootIf(_) => &json[spec.name],
            Location::AuthDetails => &json["authDetails"][spec.name],
        };
        let bytes = match spec.value_type {
            ValueType::Text | ValueType::Json => value.as_str().map(Into::into),
            ValueType::Pairs => encode_pairs(value),
        };
        values.push((spec.field, bytes));
    }

    let mut event = Event::default().with_flags(Flags::CLIENT_EXISTS);
    event.time = json["time"].as_i64().unwrap_or_else(current_time_millis);
    for (field, value) in &values {
        event.set(*field, value.as_deref());
    }
    event.set(Field::Type, Some(event_type.as_bytes()));
    if is_admin {
        event.flags |= Flags::ADMIN
            | Flags::HAS_AUTH_DETAILS
            | Flags::DECLARES_DETAILS
            | Flags::DECLARES_RESOURCE_ID
            | Flags::INCLUDE_REPRESENTATION;
        let resource_type = event.get(Field::ResourceTypeAsString).or(event.get(Field::ResourceType));
        event.set(Field::ResourceTypeAsString, resource_type);
    }
    event.to_snapshot()
}

fn encode_pairs(object: &Value) -> Option<Vec<u8>> {
    let mut pairs = Vec::new();
    for (name, value) in object.as_object()? {
        let text = match value {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        Pairs::put(&mut pairs, name.as_bytes(), text.as_ref().map(String::as_bytes));
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use keypulse_event::TypeNaming;

    use super::*;

    #[test]
    fn example_has_the_requested_type() {
        let catalog = EventCatalog {
            event_types: vec!["LOGIN".into()],
            resource_types: [
                "REALM",
                "USER",
                "GROUP",
                "CLIENT_SCOPE",
                "REALM_ROLE",
                "CLIENT_ROLE",
                "ORGANIZATION_MEMBERSHIP",
            ]
            .map(String::from)
            .into(),
            operations: vec!["DELETE".into(), "CREATE".into()],
        };
        for event_type in catalog.list_admin_types().iter().chain(&catalog.event_types) {
            let snapshot = create_snapshot(event_type, Some("shop"), &catalog).unwrap();
            let mut event = Event::parse(&snapshot).unwrap();
            TypeNaming::Corrected.apply(&mut event);
            assert_eq!(event.text(Field::Type).unwrap(), *event_type);
        }
    }
}
