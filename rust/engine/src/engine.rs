//! The engine of one process, from its configuration to its shutdown.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keypulse_config::ConfigError;
use keypulse_event::snapshot;
use keypulse_route::{ConfigSource, EngineConfig};
use keypulse_spool::{Slots, TransactionId};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

use crate::admin::{AdminServer, AdminService, LockState, Status};
use crate::adoption::watch_abandoned_slots;
use crate::ingest::{Ingest, IngestError, RouteNeeds, RoutingTable};
use crate::reload::Reloader;
use crate::slot_runtime::{SlotRuntime, create_spool_options, report_removed_routes};

/// How long shutdown goes on delivering.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const WORKER_STOP_TIMEOUT: Duration = Duration::from_secs(1);
const RUNTIME_STOP_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_TOKIO_WORKERS: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("spool-dir: cannot use {}: {source}", directory.display())]
pub struct StartError {
    directory: PathBuf,
    source: io::Error,
}

pub struct Engine {
    source: Arc<dyn ConfigSource>,
    table: Arc<ArcSwap<RoutingTable>>,
    started: OnceCell<StartedEngine>,
}

/// The fields are dropped in this order, so delivery ends before the slot is unlocked.
struct StartedEngine {
    /// `None` after [`Engine::stop`].
    delivery: Mutex<Option<(Runtime, AdminServer)>>,
    admin: Arc<AdminService>,
    ingest: Ingest,
    slot: SlotRuntime,
    is_stopping: AtomicBool,
}

impl Engine {
    /// Loads and validates the configuration.
    pub fn new(source: Arc<dyn ConfigSource>) -> Result<Self, ConfigError> {
        let table = RoutingTable::new(source.load()?, None);
        Ok(Self { source, table: Arc::new(ArcSwap::from_pointee(table)), started: OnceCell::new() })
    }

    pub fn config(&self) -> Arc<EngineConfig> {
        self.table.load().config.clone()
    }

    /// Increases when a reload has changed [`config`](Self::config).
    pub fn generation(&self) -> u64 {
        self.table.load().generation
    }

    /// Opens the spool and starts the routes, without waiting for any destination.
    pub fn start(&self) -> Result<(), StartError> {
        match self.started.get_or_try_init(|| self.open_and_deliver()) {
            Ok(_) => Ok(()),
            Err(source) => Err(StartError { directory: self.config().spool.directory.clone(), source }),
        }
    }

    fn open_and_deliver(&self) -> io::Result<StartedEngine> {
        let table = self.table.load_full();
        let EngineConfig { spool: spool_config, is_server, config_file, .. } = &*table.config;
        let slots = Slots::create(spool_config.directory.clone())?;
        let locked_slot = if *is_server {
            slots.acquire(&spool_config.owner)?
        } else {
            slots.acquire_empty(&spool_config.owner)?
        };
        let options = create_spool_options(spool_config, &table.routes);
        let slot = SlotRuntime::open(locked_slot, &options, spool_config.sync_interval, &table.routes)?;
        tracing::info!(slot = %slot.slot.path.display(), "Opened the spool");

        let spool = slot.spool.clone();
        let reloader =
            Reloader::new(self.source.clone(), self.table.clone(), slot.topology.clone(), spool.clone());
        let reloader = Arc::new(reloader);
        let admin =
            AdminService::new(&slot.slot.path, spool.clone(), slot.topology.clone(), LockState::Running);
        let admin = Arc::new(admin.with_reloader(reloader.clone()));

        let runtime = build_runtime()?;
        let admin_server = runtime.block_on(async {
            slot.topology.start().await;
            AdminServer::spawn(admin.clone())
        });
        runtime.spawn_blocking(move || report_removed_routes(&spool));
        if *is_server {
            runtime.spawn(watch_abandoned_slots(slots, self.table.clone()));
            if let Some(path) = config_file {
                runtime.spawn(reloader.watch_file(path.clone()));
            }
        }
        Ok(StartedEngine {
            delivery: Mutex::new(Some((runtime, admin_server))),
            admin,
            ingest: Ingest::new(slot.spool.clone()),
            slot,
            is_stopping: AtomicBool::new(false),
        })
    }

    fn started(&self) -> &StartedEngine {
        self.started.get().expect("Java starts the engine before its first event")
    }

    /// What the routes need of events with the realm, kind and type of the first snapshot.
    pub fn compute_needs(&self, snapshots: &[u8]) -> Result<RouteNeeds, IngestError> {
        Ok(self.table.load().compute_needs(&snapshot::parse_first(snapshots)?))
    }

    /// Stores a transaction's events before the database commits. The returned id must get exactly one `commit`,
    /// `mark_in_doubt` or `rollback`. With `bypasses_quota`, a full spool does not reject the transaction.
    pub fn prepare(
        &self,
        snapshots: &[u8],
        bypasses_quota: bool,
    ) -> Result<Option<TransactionId>, IngestError> {
        self.started().ingest.prepare(&self.table.load(), snapshots, bypasses_quota)
    }

    pub fn commit(&self, transaction: TransactionId) {
        let started = self.started();
        started.slot.spool.commit(transaction);
        started.notify_workers();
    }

    /// For a transaction whose outcome is unknown. Its events are published with `indoubt=true`.
    pub fn mark_in_doubt(&self, transaction: TransactionId) {
        let started = self.started();
        started.slot.spool.mark_in_doubt(transaction);
        started.notify_workers();
    }

    pub fn rollback(&self, transaction: TransactionId) {
        let started = self.started();
        started.slot.spool.rollback(transaction);
        started.notify_workers();
    }

    /// Stores events that are published whatever becomes of their transaction.
    pub fn publish(&self, snapshots: &[u8]) -> Result<(), IngestError> {
        let started = self.started();
        started.ingest.publish(&self.table.load(), snapshots)?;
        started.notify_workers();
        Ok(())
    }

    /// For the metrics. Counting the backlogs reads the disk.
    pub fn collect_status(&self, with_backlogs: bool) -> io::Result<Status> {
        let started = self.started();
        let status = started.admin.collect_status(with_backlogs)?;
        Ok(Status { events: started.ingest.event_counts.list_counts(), ..status })
    }

    /// Delivers for a few more seconds. The spool stays open, so later events are stored for the next start.
    pub fn stop(&self) {
        let Some(started) = self.started.get() else { return };
        let Some((runtime, admin_server)) = started.delivery.lock().take() else { return };
        let SlotRuntime { spool, topology, .. } = &started.slot;
        started.is_stopping.store(true, SeqCst);
        spool.flush();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while !topology.is_drained() && Instant::now() < deadline {
            std::thread::sleep(DRAIN_POLL_INTERVAL);
        }
        runtime.block_on(async {
            let stop_all = futures_util::future::join(admin_server.stop(), topology.stop());
            if timeout(WORKER_STOP_TIMEOUT, stop_all).await.is_err() {
                tracing::debug!("Delivery workers did not stop in time");
            }
        });
        runtime.shutdown_timeout(RUNTIME_STOP_TIMEOUT);
        if let Err(error) = spool.sync() {
            tracing::error!(%error, "Cannot fsync the spool");
        }
        for context in topology.contexts().iter().filter(|context| !context.is_drained()) {
            tracing::info!(route = %context.route_name(), "Route has events left, which wait in the spool for the next start");
        }
    }
}

impl StartedEngine {
    fn notify_workers(&self) {
        self.slot.commit_notifier.notify();
        // The process may end before the notifier has written the commit marker.
        if self.is_stopping.load(SeqCst) {
            self.slot.spool.flush();
        }
    }
}

/// Takes half of the cores at most, since the rest are Keycloak's.
fn build_runtime() -> io::Result<Runtime> {
    let worker_count = (std::thread::available_parallelism()?.get() / 2).clamp(1, MAX_TOKIO_WORKERS);
    runtime::Builder::new_multi_thread()
        .worker_threads(worker_count)
        .thread_name("keypulse")
        .enable_all()
        .build()
}
