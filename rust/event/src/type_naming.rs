//! Corrects the type of admin events whose resource type, as Keycloak reports it, is misleading.
//!
//! Keycloak often reports a call on a subresource with the type of its parent: removing a user's link to an
//! identity provider is `USER_DELETE`. After the correction, `<resource>_CREATE` and `<resource>_DELETE`
//! mean that the resource itself was created or deleted.
//!
//! A snapshot always stores Keycloak's type. The corrected one is derived when the event is read, so it
//! also applies to events that an earlier release stored.

use once_cell::sync::Lazy;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::event::Event;
use crate::field::Field;
use crate::resource_path::{is_realm_name, split_segments};

/// The resource types that only a correction produces.
pub(crate) const ADDED_RESOURCE_TYPES: [&str; 7] = [
    "FEDERATED_IDENTITY",
    "VERIFIABLE_CREDENTIAL",
    "DEFAULT_GROUP",
    "DEFAULT_CLIENT_SCOPE",
    "REALM_ROLE_COMPOSITE",
    "CLIENT_ROLE_COMPOSITE",
    "ORGANIZATION_INVITATION",
];

/// Each resource type that [`find_correction`] corrects, with the other resource types that it can yield.
const CORRECTIONS: [(&str, &[&str]); 8] = [
    ("USER", &["FEDERATED_IDENTITY", "VERIFIABLE_CREDENTIAL"]),
    (
        "REALM",
        &[
            "USER",
            "GROUP",
            "CLIENT",
            "REALM_ROLE",
            "CLIENT_ROLE",
            "IDENTITY_PROVIDER",
            "IDENTITY_PROVIDER_MAPPER",
        ],
    ),
    ("GROUP", &["DEFAULT_GROUP"]),
    ("CLIENT", &[]),
    ("CLIENT_SCOPE", &["DEFAULT_CLIENT_SCOPE"]),
    ("REALM_ROLE", &["REALM_ROLE_COMPOSITE"]),
    ("CLIENT_ROLE", &["CLIENT_ROLE_COMPOSITE"]),
    ("ORGANIZATION_MEMBERSHIP", &["ORGANIZATION_INVITATION"]),
];

/// An event borrows its text, so the name of each type that a correction can yield is built once.
static CORRECTABLE_TYPES: Lazy<Vec<CorrectableType>> = Lazy::new(|| {
    let mut types = Vec::new();
    for (resource_type, corrected_resource_types) in CORRECTIONS {
        for operation in ["CREATE", "UPDATE", "DELETE", "ACTION"] {
            let mut alternatives: Vec<AdminType> = corrected_resource_types
                .iter()
                .map(|corrected| AdminType::new(corrected, operation))
                .collect();
            if matches!(operation, "CREATE" | "DELETE") {
                alternatives.push(AdminType::new(resource_type, "ACTION"));
            }
            types.push(CorrectableType { stored: AdminType::new(resource_type, operation), alternatives });
        }
    }
    types
});

struct CorrectableType {
    stored: AdminType,
    alternatives: Vec<AdminType>,
}

struct AdminType {
    name: String,
    resource_type: &'static str,
    operation: &'static str,
}

impl AdminType {
    fn new(resource_type: &'static str, operation: &'static str) -> Self {
        Self { name: format!("{resource_type}_{operation}"), resource_type, operation }
    }
}

/// How a route names the type of admin events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TypeNaming {
    /// The type says what changed: linking an identity provider is `FEDERATED_IDENTITY_CREATE`.
    #[default]
    Corrected,
    /// Always Keycloak's `resourceType` and `operationType`, as in KETE: that link is `USER_CREATE`.
    ResourceOperation,
}

impl TypeNaming {
    /// Sets the event's type, resource type and operation as a route with this naming shows them. It is
    /// idempotent. Call it before removing the representation, which one correction reads.
    pub fn apply(self, event: &mut Event) {
        if event.get(Field::CorrectedResourceType).is_some() {
            return;
        }
        let Some(CorrectableType { stored, alternatives }) = self.find_correctable_type(event) else {
            return;
        };
        let Some((resource_type, operation)) = find_correction(stored, event) else { return };
        let corrected = alternatives
            .iter()
            .find(|candidate| candidate.resource_type == resource_type && candidate.operation == operation)
            .expect("CORRECTIONS lists every corrected type");
        event.set(Field::Type, Some(corrected.name.as_bytes()));
        event.set(Field::CorrectedResourceType, Some(resource_type.as_bytes()));
        event.set(Field::CorrectedOperation, Some(operation.as_bytes()));
    }

    /// The other types that an event of this kind and stored type may get, depending on its other fields.
    pub(crate) fn list_alternative_types(self, event: &Event) -> impl Iterator<Item = &'static str> {
        let alternatives =
            self.find_correctable_type(event).map_or(&[][..], |correctable| &correctable.alternatives);
        alternatives.iter().map(|alternative| alternative.name.as_str())
    }

    fn find_correctable_type(self, event: &Event) -> Option<&'static CorrectableType> {
        if self == Self::ResourceOperation || !event.is_admin() {
            return None;
        }
        CORRECTABLE_TYPES.iter().find(|candidate| candidate.stored.name.as_bytes() == event.event_type())
    }
}

/// Returns the corrected resource type and operation, if `stored` is misleading for this event.
fn find_correction(stored: &AdminType, event: &Event) -> Option<(&'static str, &'static str)> {
    let path = event.get(Field::ResourcePath)?;
    let creates_or_deletes = matches!(stored.operation, "CREATE" | "DELETE");
    let is_import = stored.resource_type == "REALM" && matches!(stored.operation, "CREATE" | "UPDATE");
    if is_import && let Some(resource_type) = find_imported_resource_type(path, event) {
        return Some((resource_type, stored.operation));
    }
    let resource_type = match (stored.resource_type, split_segments::<5>(path)) {
        ("USER", [b"users", _, b"federated-identity", ..]) => "FEDERATED_IDENTITY",
        ("USER", [b"users", _, b"vc", ..]) => "VERIFIABLE_CREDENTIAL",
        _ if !creates_or_deletes => return None,
        ("GROUP", [b"default-groups", ..]) => "DEFAULT_GROUP",
        ("CLIENT_SCOPE", [b"default-default-client-scopes" | b"default-optional-client-scopes", ..]) => {
            "DEFAULT_CLIENT_SCOPE"
        }
        ("REALM_ROLE", segments) if is_composite_path(segments) => "REALM_ROLE_COMPOSITE",
        ("CLIENT_ROLE", segments) if is_composite_path(segments) => "CLIENT_ROLE_COMPOSITE",
        ("ORGANIZATION_MEMBERSHIP", [b"organizations", _, b"invitations", ..]) => "ORGANIZATION_INVITATION",
        // Any other subresource, such as a client's rotated secret or one that an extension adds.
        ("USER", [b"users", _, [_, ..], ..]) | ("CLIENT", [b"clients", _, b"client-secret", ..]) => {
            return Some((stored.resource_type, "ACTION"));
        }
        ("REALM", _) if !is_realm_name(path) => return Some(("REALM", "ACTION")),
        _ => return None,
    };
    Some((resource_type, stored.operation))
}

fn is_composite_path(segments: [&[u8]; 5]) -> bool {
    matches!(
        segments,
        [b"roles" | b"roles-by-id", _, b"composites", ..]
            | [b"clients", _, b"roles", _, b"composites"]
            | [b"ui-ext", b"role-mapping-delete", b"roles", ..]
    )
}

/// A partial import reports each resource with the resource type `REALM` and a path of two segments.
fn find_imported_resource_type(path: &[u8], event: &Event) -> Option<&'static str> {
    let [collection, [_, ..], []] = split_segments(path) else { return None };
    match collection {
        b"users" => Some("USER"),
        b"groups" => Some("GROUP"),
        b"realms" => Some("REALM_ROLE"),
        b"identity-provider-settings" => Some("IDENTITY_PROVIDER"),
        b"mappers" => Some("IDENTITY_PROVIDER_MAPPER"),
        b"clients" if represents_role(event) => Some("CLIENT_ROLE"),
        b"clients" => Some("CLIENT"),
        _ => None,
    }
}

/// An imported client role has the path of its client, so only the representation tells them apart. Java
/// captures it for these events even if the realm does not include representations.
fn represents_role(event: &Event) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Resource {
        name: Option<IgnoredAny>,
        client_id: Option<IgnoredAny>,
    }
    let representation = event.get(Field::Representation).unwrap_or_default();
    matches!(serde_json::from_slice(representation), Ok(Resource { name: Some(_), client_id: None }))
}
