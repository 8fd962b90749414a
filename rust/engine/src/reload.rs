//! Applies a changed configuration to the running engine. An invalid one leaves the old routes running.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use keypulse_config::ConfigError;
use keypulse_route::{ConfigSource, EngineConfig};
use keypulse_spool::Spool;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::ingest::RoutingTable;
use crate::slot_runtime::report_removed_routes;
use crate::topology::{RouteChanges, Topology};

/// The file is polled, since change notifications miss network volumes and the symbolic links of Kubernetes.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot apply the configuration: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReloadReport {
    #[serde(flatten)]
    pub routes: RouteChanges,
    /// The keys of changed options that only a restart applies.
    pub restart_required: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct ReloadState {
    /// Why the last reload has failed.
    pub error: Option<String>,
    pub restart_required: Vec<String>,
}

pub(crate) struct Reloader {
    pub source: Arc<dyn ConfigSource>,
    table: Arc<ArcSwap<RoutingTable>>,
    topology: Arc<Topology>,
    spool: Arc<Spool>,
    /// Serializes reloads, so that an older configuration cannot replace a newer one.
    reload_lock: tokio::sync::Mutex<()>,
    state: Mutex<ReloadState>,
}

impl Reloader {
    pub fn new(
        source: Arc<dyn ConfigSource>,
        table: Arc<ArcSwap<RoutingTable>>,
        topology: Arc<Topology>,
        spool: Arc<Spool>,
    ) -> Self {
        Self {
            source,
            table,
            topology,
            spool,
            reload_lock: tokio::sync::Mutex::default(),
            state: Mutex::default(),
        }
    }

    pub fn state(&self) -> ReloadState {
        self.state.lock().clone()
    }

    pub async fn reload(&self) -> Result<ReloadReport, ReloadError> {
        let _guard = self.reload_lock.lock().await;
        let result = self.load_and_apply().await;
        match &result {
            Ok(report) => {
                log_report(report);
                *self.state.lock() =
                    ReloadState { error: None, restart_required: report.restart_required.clone() };
            }
            Err(error) => {
                let message = error.to_string();
                let previous_message = self.state.lock().error.replace(message.clone());
                if previous_message != Some(message) {
                    tracing::error!(%error, "Cannot reload the configuration. The previous routes keep running");
                }
            }
        }
        result
    }

    async fn load_and_apply(&self) -> Result<ReloadReport, ReloadError> {
        let source = self.source.clone();
        let loaded_config = spawn_blocking(move || source.load()).await.map_err(io::Error::from)??;
        let current_table = self.table.load_full();
        let running_spool_config = current_table.config.spool.clone();
        let restart_required = loaded_config.spool.list_changed_keys(&running_spool_config);
        let warnings = loaded_config.warnings.clone();
        let config = EngineConfig { spool: running_spool_config, ..loaded_config };

        let mut changes = RouteChanges::default();
        if config != *current_table.config {
            let table = Arc::new(RoutingTable::new(config, Some(&current_table)));
            changes = self.topology.apply(&table.routes, || self.table.store(table.clone())).await?;
        }
        if !changes.removed.is_empty() {
            let spool = self.spool.clone();
            spawn_blocking(move || report_removed_routes(&spool));
        }
        let restart_required = restart_required.into_iter().map(String::from).collect();
        Ok(ReloadReport { routes: changes, restart_required, warnings })
    }

    /// Reloads when the file has changed. It must have the same content at two polls in a row, because a file that
    /// is half written may be valid, and lack routes.
    pub async fn watch_file(self: Arc<Self>, path: PathBuf) {
        let mut previous_content = None;
        // The first comparison always reloads, since the file may have changed while the engine started.
        let mut applied_content = None;
        loop {
            let file_path = path.clone();
            let Ok(content) = spawn_blocking(move || std::fs::read(file_path).ok()).await else { return };
            let content = Some(content);
            if content == previous_content && content != applied_content {
                // A failed reload is repeated, since its cause may be another file or the disk.
                applied_content = if self.reload().await.is_ok() { content.clone() } else { None };
            }
            previous_content = content;
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn log_report(report: &ReloadReport) {
    let RouteChanges { added, changed, removed } = &report.routes;
    if report.routes != RouteChanges::default() {
        tracing::info!(?added, ?changed, ?removed, "Reloaded the routes");
    }
    for key in &report.restart_required {
        tracing::warn!(%key, "An option has changed that only a restart of Keycloak applies");
    }
}
