//! Delivers the slots of nodes that are gone.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keypulse_spool::{Slot, Slots};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use crate::admin::{AdminServer, AdminService, LockState};
use crate::ingest::RoutingTable;
use crate::slot_runtime::{SlotRuntime, create_spool_options, report_removed_routes};

const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(5);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
enum AbandonedSlot {
    UnlockedSince(Instant),
    /// It has nothing more that the routes of this generation can deliver.
    Delivered {
        generation: u64,
    },
}

/// A node that only restarts takes its own slot again, which keeps its events in order. So a slot is adopted
/// only after it has been unlocked for `spool-adopt-after`.
pub(crate) async fn watch_abandoned_slots(slots: Slots, table: Arc<ArcSwap<RoutingTable>>) {
    let adopt_after = table.load().config.spool.adopt_after;
    let mut known_slots: HashMap<PathBuf, AbandonedSlot> = HashMap::new();
    let mut adoptions = JoinSet::new();
    loop {
        sleep(MAX_SCAN_INTERVAL.min(adopt_after / 2)).await;
        let abandoned_slots = match lock_abandoned_slots(slots.clone()).await {
            Ok(abandoned_slots) => abandoned_slots,
            Err(error) => {
                tracing::debug!(%error, "Cannot list the slots");
                continue;
            }
        };
        known_slots.retain(|path, _| abandoned_slots.iter().any(|slot| slot.path == *path));
        while let Some(result) = adoptions.try_join_next() {
            if let Ok(Some((path, generation))) = result {
                known_slots.insert(path, AbandonedSlot::Delivered { generation });
            }
        }
        for slot in abandoned_slots {
            let state =
                known_slots.entry(slot.path.clone()).or_insert(AbandonedSlot::UnlockedSince(Instant::now()));
            let is_due = match *state {
                AbandonedSlot::UnlockedSince(time) => time.elapsed() >= adopt_after,
                AbandonedSlot::Delivered { generation } => generation != table.load().generation,
            };
            if is_due {
                known_slots.remove(&slot.path);
                adoptions.spawn(adopt_slot(slot, table.clone()));
            }
        }
    }
}

async fn lock_abandoned_slots(slots: Slots) -> io::Result<Vec<Slot>> {
    spawn_blocking(move || slots.lock_abandoned()).await?
}

/// Returns the slot's path and the generation of the routes if something is left in it.
async fn adopt_slot(slot: Slot, table: Arc<ArcSwap<RoutingTable>>) -> Option<(PathBuf, u64)> {
    let path = slot.path.clone();
    let generation = table.load().generation;
    tracing::info!(slot = %path.display(), "Adopting a slot that no node has locked");
    match deliver_slot(slot, &table).await {
        Ok(true) => tracing::info!(slot = %path.display(), "Adopted slot is delivered, and free again"),
        Ok(false) => {
            tracing::warn!(
                slot = %path.display(),
                "Adopted slot is delivered, but stays: it has dead letters, a record of losses, or events of a route \
                 that this node does not have"
            );
            return Some((path, generation));
        }
        Err(error) => tracing::error!(slot = %path.display(), %error, "Cannot deliver an adopted slot"),
    }
    None
}

/// Returns whether the slot is empty afterwards.
async fn deliver_slot(slot: Slot, shared_table: &ArcSwap<RoutingTable>) -> io::Result<bool> {
    let table = shared_table.load_full();
    let mut generation = table.generation;
    let runtime = spawn_blocking(move || {
        let config = &table.config.spool;
        let options = create_spool_options(config, &table.routes);
        let runtime = SlotRuntime::open(slot, &options, config.sync_interval, &table.routes)?;
        report_removed_routes(&runtime.spool);
        io::Result::Ok(runtime)
    });
    let runtime = runtime.await??;
    runtime.topology.start().await;
    let service = AdminService::new(
        &runtime.slot.path,
        runtime.spool.clone(),
        runtime.topology.clone(),
        LockState::Running,
    );
    let admin_server = AdminServer::spawn(Arc::new(service));
    while !runtime.topology.is_drained() {
        sleep(DRAIN_POLL_INTERVAL).await;
        let table = shared_table.load_full();
        if table.generation != generation {
            match runtime.topology.apply(&table.routes, || {}).await {
                Ok(_) => generation = table.generation,
                Err(error) => tracing::debug!(%error, "Cannot apply the new routes to an adopted slot"),
            }
        }
    }
    admin_server.stop().await;
    runtime.topology.stop().await;
    runtime.spool.discard_retained();
    spawn_blocking(move || runtime.close()).await?
}
