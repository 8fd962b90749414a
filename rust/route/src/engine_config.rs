//! The whole configuration of one node.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use keypulse_config::ConfigError;
use keypulse_destination::HostRequirements;
use keypulse_event::secrets::SecretRedactor;

use crate::route_config::RouteConfig;

/// Loads the configuration at start-up, and again for each reload.
pub trait ConfigSource: Send + Sync {
    /// Reads files, but does not use the network.
    fn load(&self) -> Result<EngineConfig, ConfigError>;

    /// Maps each option's key to a hash of its value, so that two processes can compare their options without
    /// exchanging secrets. The values are not validated.
    fn digest_options(&self) -> Result<BTreeMap<String, String>, ConfigError>;
}

#[derive(Clone, PartialEq)]
pub struct EngineConfig {
    pub routes: Vec<RouteConfig>,
    pub all_realms: bool,
    pub redactor: SecretRedactor,
    pub spool: SpoolConfig,
    /// The engine reloads when this file changes.
    pub config_file: Option<PathBuf>,
    /// False under `kc.sh import` and similar commands.
    pub is_server: bool,
    pub requirements: HostRequirements,
    pub warnings: Vec<String>,
}

impl EngineConfig {
    pub fn find_route(&self, name: &str) -> Option<&RouteConfig> {
        self.routes.iter().find(|route| route.name == name)
    }
}

/// The options that only a restart applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpoolConfig {
    pub directory: PathBuf,
    pub max_size: u64,
    pub sync_interval: Duration,
    pub adopt_after: Duration,
    pub retention: Option<Duration>,
    /// Distinguishes this node's slot from those of other nodes.
    pub owner: String,
}

impl SpoolConfig {
    /// The keys of the options whose values differ.
    pub fn list_changed_keys(&self, other: &Self) -> Vec<&'static str> {
        let comparisons = [
            ("spool-dir", self.directory != other.directory),
            ("spool-max-size", self.max_size != other.max_size),
            ("spool-sync-interval", self.sync_interval != other.sync_interval),
            ("spool-adopt-after", self.adopt_after != other.adopt_after),
            ("retention", self.retention != other.retention),
        ];
        comparisons.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
    }
}
