//! Delivers a slot without Keycloak.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use keypulse_route::EngineConfig;
use keypulse_spool::{SpoolOptions, WhenFull};
use tokio::runtime::Handle;

use super::client::lock_slot;
use super::error::AdminError;
use super::progress::{WaitResult, summarize_workers, wait_for_completion};
use super::protocol::{Reply, ReplyHandler};
use super::server::AdminServer;
use super::service::AdminService;
use super::status::{LockState, RouteState};
use crate::route::Route;
use crate::slot_runtime::{SlotRuntime, create_spool_options};

/// Blocks, so it must not be called on a Tokio worker.
pub fn drain_slot(
    path: &Path,
    config: &EngineConfig,
    idle_timeout: Duration,
    runtime: &Handle,
    reply: ReplyHandler,
) -> Result<(), AdminError> {
    let routes = Route::build_all(&config.routes, &[]);
    // The node's limits may have been higher than those that the command sees, so nothing may be discarded.
    let options = SpoolOptions {
        max_size: u64::MAX,
        retention: Some(Duration::MAX),
        routes: config.routes.iter().map(|route| (route.name.clone(), WhenFull::Reject)).collect(),
        ..create_spool_options(&config.spool, &routes)
    };
    let slot = SlotRuntime::open(lock_slot(path)?, &options, config.spool.sync_interval, &routes)?;
    let topology = slot.topology.clone();
    let service = Arc::new(AdminService::new(path, slot.spool.clone(), topology.clone(), LockState::Running));
    slot.spool.flush();
    let (removed_routes, configured_routes): (Vec<_>, Vec<_>) = service
        .collect_status(true)?
        .routes
        .into_iter()
        .partition(|route| route.state == RouteState::Removed);

    let admin_server = runtime.block_on(async {
        topology.start().await;
        AdminServer::spawn(service)
    });
    let summarize = |result| summarize_workers(topology.contexts().iter().map(Arc::as_ref), result);
    let get_progress = || {
        let outcome = summarize(WaitResult::Complete);
        (!topology.is_drained()).then_some(outcome.events + outcome.dead_lettered)
    };
    let total = configured_routes.iter().map(|route| route.backlog.events).sum();
    let result = wait_for_completion(get_progress, total, idle_timeout, reply);
    runtime.block_on(async {
        admin_server.stop().await;
        topology.stop().await;
    });
    if matches!(result, Ok(WaitResult::Complete)) {
        slot.spool.discard_retained();
    }
    let has_corrupt_segments = slot.spool.new_corrupt_segments() > 0;
    slot.close()?;

    let mut outcome = summarize(result?);
    if has_corrupt_segments {
        outcome.add_error(&AdminError::CorruptSegments);
    }
    for route in removed_routes.into_iter().filter(|route| route.backlog.events > 0) {
        outcome.add_error(&AdminError::RemovedRouteHasEvents {
            name: route.name,
            event_count: route.backlog.events,
        });
    }
    Ok(reply(Reply::Done(outcome))?)
}
