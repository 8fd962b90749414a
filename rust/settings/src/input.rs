//! What the running Keycloak, or the command in its place, knows about the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use keypulse_event::filter::EventCatalog;
use serde::Deserialize;

/// Java sends this as JSON. It has no `Debug`, because options and the environment hold secrets.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Input {
    /// Keycloak's home directory, where relative paths start.
    pub home: PathBuf,
    /// Keycloak's options that mention Keypulse or a listener. Of two with the same key, the later one wins.
    pub options: Vec<Property>,
    pub environment: BTreeMap<String, String>,
    pub system_properties: BTreeMap<String, String>,
    pub vocabulary: EventCatalog,
    /// False under `kc.sh import` and similar commands.
    pub is_server: bool,
    /// False on Keycloak 26.0.
    pub has_global_listeners: bool,
    pub has_kete_jar: bool,
}

#[derive(Clone, Deserialize)]
pub struct Property {
    pub name: String,
    /// `None` if Keycloak could not expand a `${...}` in it.
    pub value: Option<String>,
}
