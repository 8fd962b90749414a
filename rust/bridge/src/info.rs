//! What Java must know about the configuration. `EngineInfo.java` has the same fields.

use std::collections::{BTreeMap, BTreeSet};

use keypulse_destination::InternalClient;
use keypulse_destination::auth::OAUTH_MARKER;
use keypulse_route::{EngineConfig, RouteConfig};
use serde::Serialize;

/// The bits of [`match_realm`]. `Engine.java` has the same.
const OWN_ROUTE: i32 = 1;
const KETE_ROUTE: i32 = 1 << 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EngineInfo<'a> {
    /// The summary of each route's destination, by route.
    routes: BTreeMap<&'a str, &'a str>,
    warnings: &'a [String],
    all_realms: bool,
    has_own_routes: bool,
    has_kete_routes: bool,
    has_filters: bool,
    has_spool: bool,
    is_reloadable: bool,
    user_fields: BTreeSet<&'a str>,
    needs_trust_anchors: bool,
    internal_clients: &'a [InternalClient],
    oauth_clients: &'a BTreeSet<String>,
    oauth_marker: &'a str,
}

impl<'a> EngineInfo<'a> {
    pub fn new(config: &'a EngineConfig) -> Self {
        let routes = &config.routes;
        Self {
            routes: routes.iter().map(|route| (&*route.name, &*route.targets.events.summary)).collect(),
            warnings: &config.warnings,
            all_realms: config.all_realms,
            has_own_routes: !routes.iter().all(is_kete_route),
            has_kete_routes: routes.iter().any(is_kete_route),
            has_filters: routes.iter().any(|route| !route.filter.is_empty()),
            has_spool: config.spool.directory.exists(),
            is_reloadable: config.config_file.is_some(),
            user_fields: routes.iter().flat_map(|route| route.include.field_names()).collect(),
            needs_trust_anchors: config.requirements.needs_trust_anchors,
            internal_clients: &config.requirements.internal_clients,
            oauth_clients: &config.requirements.oauth_client_ids,
            oauth_marker: &OAUTH_MARKER,
        }
    }
}

/// Which kinds of routes take events from the realm.
pub(crate) fn match_realm(config: &EngineConfig, realm: &[u8]) -> i32 {
    let mut bits = 0;
    for route in config.routes.iter().filter(|route| route.filter.matches_realm(realm)) {
        bits |= if is_kete_route(route) { KETE_ROUTE } else { OWN_ROUTE };
    }
    bits
}

fn is_kete_route(route: &RouteConfig) -> bool {
    route.conventions.listens_in_every_realm
}
