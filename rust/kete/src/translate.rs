//! KETE's global settings, and the list of its routes.

use std::collections::BTreeSet;

use keypulse_config::{ConfigError, Values};
use keypulse_destination::LoadContext;
use keypulse_route::RouteConfig;

use crate::expansion::{ProcessEnvironment, expand_values};
use crate::route::translate_route;
use crate::values::KeteValues;

/// The value of `kete.enabled`. The keys of `raw_values` are without `kete.`.
pub fn is_enabled(raw_values: &Values, environment: &ProcessEnvironment) -> Result<bool, ConfigError> {
    expand_values(raw_values, environment).get_boolean("enabled", true)
}

/// The keys of `raw_values` are without `kete.`. KETE has no setting for a route's `privacy` or `when_full`, so
/// those have their defaults.
pub fn translate_routes(
    raw_values: &Values,
    environment: &ProcessEnvironment,
    context: &mut LoadContext,
) -> Result<Vec<RouteConfig>, ConfigError> {
    let values = expand_values(raw_values, environment);
    if !values.get_boolean("enabled", true)? {
        return Ok(Vec::new());
    }
    if values.get_boolean("metrics.enabled", false)? {
        values.add_warning(
            "metrics.enabled",
            "Keycloak's metrics-enabled turns Keypulse's metrics on.",
            context,
        );
    }
    values.get_boolean("support-the-project-message", false)?;

    let mut routes = Vec::new();
    for name in list_route_names(&values) {
        let route = values.with_prefix(&format!("routes.{name}."));
        if route.get_boolean("enabled", true)? {
            routes.push(translate_route(name, &route, context)?);
        } else {
            route.mark_all_read();
        }
    }

    // KETE ignores unknown keys, so a configuration that has some must still load.
    let unknown_keys: Vec<_> = values.unread_keys().map(|key| format!("kete.{key}")).collect();
    if !unknown_keys.is_empty() {
        context.warnings.push(format!("These settings have no effect: {}.", unknown_keys.join(", ")));
    }
    Ok(routes)
}

fn list_route_names(values: &Values) -> BTreeSet<&str> {
    let route_keys = values.entries.keys().filter_map(|key| key.strip_prefix("routes."));
    route_keys.filter_map(|key| key.split_once('.')).map(|(name, _)| name).collect()
}
