//! The event types that the running Keycloak has, against which filter options are validated.

use serde::Deserialize;

use super::error::FilterError;
use super::field::FilterField;
use crate::pattern::Pattern;
use crate::spelling::{format_suggestion, parse_choice};
use crate::type_naming::ADDED_RESOURCE_TYPES;

/// Keycloak 27 removes these types. A filter may still name them, so that an upgrade does not stop start-up.
const REMOVED_EVENT_TYPES: [&str; 6] = [
    "UPDATE_PASSWORD",
    "UPDATE_PASSWORD_ERROR",
    "UPDATE_TOTP",
    "UPDATE_TOTP_ERROR",
    "REMOVE_TOTP",
    "REMOVE_TOTP_ERROR",
];

/// `@audit` is not here: it stands for every admin type of the running Keycloak.
pub const PRESETS: &[(&str, &[&str])] = &[
    (
        "@security",
        &[
            "LOGIN_ERROR",
            "CLIENT_LOGIN_ERROR",
            "IDENTITY_PROVIDER_LOGIN_ERROR",
            "USER_DISABLED_BY_*",
            "UPDATE_CREDENTIAL*",
            "REMOVE_CREDENTIAL*",
            "UPDATE_PASSWORD*",
            "UPDATE_TOTP*",
            "REMOVE_TOTP*",
            "RESET_PASSWORD*",
            "SEND_RESET_PASSWORD*",
            "REVOKE_GRANT*",
            "IMPERSONATE*",
        ],
    ),
    (
        "@activity",
        &[
            "LOGIN",
            "REGISTER",
            "LOGOUT",
            "UPDATE_PROFILE",
            "UPDATE_EMAIL",
            "VERIFY_EMAIL",
            "SEND_VERIFY_EMAIL",
            "GRANT_CONSENT",
            "UPDATE_CONSENT",
        ],
    ),
];

/// The names of the running Keycloak's enum constants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EventCatalog {
    pub event_types: Vec<String>,
    pub resource_types: Vec<String>,
    pub operations: Vec<String>,
}

impl EventCatalog {
    fn list_resource_types(&self) -> Vec<String> {
        let mut resource_types = self.resource_types.clone();
        resource_types.extend(ADDED_RESOURCE_TYPES.map(String::from));
        resource_types
    }

    /// Every type that an admin event can have, the corrected ones included.
    pub fn list_admin_types(&self) -> Vec<String> {
        let mut types = Vec::new();
        for resource_type in self.list_resource_types() {
            for operation in &self.operations {
                types.push(format!("{resource_type}_{operation}"));
            }
        }
        types
    }

    /// Every value that `field` can have, if that is a closed set.
    fn list_values(&self, field: &FilterField) -> Option<Vec<String>> {
        match field {
            // A command that has found no Keycloak installation has no names to check against.
            FilterField::Type | FilterField::ResourceType if self.event_types.is_empty() => None,
            FilterField::Type => Some(
                [
                    self.event_types.clone(),
                    self.list_admin_types(),
                    REMOVED_EVENT_TYPES.map(String::from).into(),
                ]
                .concat(),
            ),
            FilterField::Kind => Some(vec!["EVENT".into(), "ADMIN_EVENT".into()]),
            FilterField::Result => Some(vec!["SUCCESS".into(), "ERROR".into()]),
            FilterField::ResourceType => Some(self.list_resource_types()),
            FilterField::Operation => Some(self.operations.clone()),
            FilterField::Realm | FilterField::Client | FilterField::ResourcePath | FilterField::Detail(_) => {
                None
            }
        }
    }

    /// Returns the globs that one list item stands for. An item that can match nothing is an error.
    pub(super) fn expand_item(&self, field: &FilterField, item: &str) -> Result<Vec<String>, FilterError> {
        if *field == FilterField::Type && item.starts_with('@') {
            let mut presets = vec![("@audit", self.list_admin_types())];
            for (name, globs) in PRESETS {
                presets.push((name, globs.iter().map(ToString::to_string).collect()));
            }
            return Ok(parse_choice(item, "a preset", &presets)?);
        }
        let item = match (field, item.to_lowercase().as_str()) {
            (FilterField::Kind, "user") => "EVENT",
            (FilterField::Kind, "admin") => "ADMIN_EVENT",
            _ => item,
        };
        let pattern = Pattern::from_globs([item])?;
        if let Some(values) = self.list_values(field)
            && !values.iter().any(|value| pattern.matches(Some(value.as_bytes())))
        {
            return Err(FilterError::UnknownName {
                item: item.into(),
                suggestion: format_suggestion(item, values),
            });
        }
        Ok(vec![item.into()])
    }
}
