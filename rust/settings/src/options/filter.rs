//! The options that select a route's events.

use keypulse_config::{ConfigError, Values};
use keypulse_event::TypeNaming;
use keypulse_event::filter::{Condition, EventCatalog, Filter, FilterField};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct FilterOptions {
    /// Selects events by the name of their realm.
    #[schemars(extend("format" = "list of patterns"))]
    realms: Option<String>,
    /// Selects events by type, such as `LOGIN` and `USER_CREATE`, or by the presets `@security`, `@activity` and
    /// `@audit`.
    #[schemars(extend("format" = "list of patterns"))]
    events: Option<String>,
    /// Selects `user` events or `admin` events.
    #[schemars(extend("format" = "list of patterns"))]
    kinds: Option<String>,
    /// Selects events by client id, as the admin console shows it. The client of an admin event is the one that
    /// the administrator used.
    #[schemars(extend("format" = "list of patterns"))]
    clients: Option<String>,
    /// Selects events by their result, which is `success` or `error`.
    #[schemars(extend("format" = "list of patterns"))]
    results: Option<String>,
    /// Selects admin events by resource type, such as `USER`.
    #[schemars(extend("format" = "list of patterns"))]
    resource_types: Option<String>,
    /// Selects admin events by operation: `CREATE`, `UPDATE`, `DELETE` or `ACTION`.
    #[schemars(extend("format" = "list of patterns"))]
    operations: Option<String>,
    /// Selects admin events by resource path, such as `users/*/role-mappings/*`.
    #[schemars(extend("format" = "list of patterns"))]
    resource_paths: Option<String>,
    /// Selects events by their details, such as `grant_type=password, !username=probe-*`.
    #[schemars(extend("format" = "list of `name=pattern`"))]
    details: Option<String>,
    /// Excludes the events that match a rule. `;` separates rules, and `&` joins the conditions of one rule:
    /// `resource-types=REALM & clients=admin-cli`.
    #[schemars(extend("format" = "rules"))]
    exclude: Option<String>,
}

impl FilterOptions {
    /// `values` is where the options were read from, to name the key in an error.
    pub fn build_filter(self, values: &Values, catalog: &EventCatalog) -> Result<Filter, ConfigError> {
        let details = self.details.unwrap_or_default();
        let mut conditions = values.check("details", Condition::parse_details(&details))?;
        for (key, field, list) in [
            ("realms", FilterField::Realm, self.realms),
            ("events", FilterField::Type, self.events),
            ("kinds", FilterField::Kind, self.kinds),
            ("clients", FilterField::Client, self.clients),
            ("results", FilterField::Result, self.results),
            ("resource-types", FilterField::ResourceType, self.resource_types),
            ("operations", FilterField::Operation, self.operations),
            ("resource-paths", FilterField::ResourcePath, self.resource_paths),
        ] {
            if let Some(list) = list {
                conditions.push(values.check(key, Condition::parse(field, &list, catalog))?);
            }
        }
        let rules = self.exclude.unwrap_or_default();
        let exclusions = values.check("exclude", Condition::parse_exclusions(&rules, catalog))?;
        Ok(Filter { conditions, exclusions, use_subject_realm: true, type_naming: TypeNaming::Corrected })
    }
}
