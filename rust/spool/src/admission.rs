//! Writes a batch to the journal if the quota admits it, and otherwise applies each route's `when-full`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::context::SpoolContext;
use crate::journal::batch::{WriteBatch, iterate_events, iterate_routes};
use crate::journal::transaction::TransactionId;
use crate::journal::writer::WriteMode;
use crate::layout::RETENTION_ROUTE;
use crate::options::WhenFull;
use crate::quota::OverflowCause;
use crate::route::store::{RouteState, RouteStore};

/// The deliberate rejection of a transaction whose events cannot be stored.
#[derive(Debug, thiserror::Error)]
#[error(
    "Keypulse rejected the transaction because it cannot store its events for route \"{route}\": {cause}."
)]
pub struct SpoolFullError {
    pub route: String,
    pub cause: OverflowCause,
}

/// Returns `None` if no route is left to store the batch for.
pub(crate) fn write_batch(
    context: &SpoolContext,
    mode: WriteMode,
    batch: &mut WriteBatch,
) -> Result<Option<TransactionId>, SpoolFullError> {
    let used_bytes = context.used_bytes() + batch.payload().len() as u64;
    if !context.quota.admits_all_routes(used_bytes) {
        enforce_quota(context, batch, used_bytes)?;
    }
    if iterate_routes(batch.route_set()).next().is_none() {
        return Ok(None);
    }
    match context.journal.write_batch(mode, batch) {
        Ok(id) => Ok(Some(id)),
        Err(error) => {
            handle_overflow(context, batch, OverflowCause::WriteFailed(Arc::new(error)))?;
            Ok(None)
        }
    }
}

/// Rejects `batch`, or counts its events as not stored for all its routes.
pub(crate) fn handle_overflow(
    context: &SpoolContext,
    batch: &mut WriteBatch,
    cause: OverflowCause,
) -> Result<(), SpoolFullError> {
    let routes = list_batch_routes(context, batch);
    apply_overflow_policy(context, &routes, batch, cause)
}

/// `used_bytes` includes the batch.
fn enforce_quota(
    context: &SpoolContext,
    batch: &mut WriteBatch,
    used_bytes: u64,
) -> Result<(), SpoolFullError> {
    if let Some(retention_route) = context.retention.route_id() {
        batch.exclude_route(retention_route);
    }
    let mut denied_routes = list_batch_routes(context, batch);
    if context.quota.admits_routes_within_quota(used_bytes) {
        denied_routes.retain(|route| rejects_when_full(route) && route.is_over_quota.load(Relaxed));
    }
    if denied_routes.is_empty()
        || (batch.bypasses_quota && context.quota.try_use_reserve(batch.payload().len() as u64))
    {
        return Ok(());
    }
    apply_overflow_policy(context, &denied_routes, batch, context.quota.overflow_cause())
}

fn apply_overflow_policy(
    context: &SpoolContext,
    routes: &[Arc<RouteStore>],
    batch: &mut WriteBatch,
    cause: OverflowCause,
) -> Result<(), SpoolFullError> {
    let rejecting_routes: Vec<_> = routes.iter().filter(|route| rejects_when_full(route)).collect();
    if !batch.bypasses_quota
        && let Some(first) = rejecting_routes.first()
    {
        for route in &rejecting_routes {
            let event_count = iterate_events(batch.payload(), route.id).count();
            route.rejected_events.fetch_add(event_count as u64, Relaxed);
        }
        return Err(SpoolFullError { route: first.name.clone(), cause });
    }
    for route in routes {
        *route.write_failure_cause.lock() = Some(cause.to_string());
        let mut drop_stats = route.drop_stats.lock();
        for event in iterate_events(batch.payload(), route.id) {
            drop_stats.write_failed.add_event((context.event_time)(&batch.payload()[event.bytes]));
        }
        batch.exclude_route(route.id);
    }
    Ok(())
}

/// Includes a route that has been removed since the batch began, so that its events are counted too.
fn list_batch_routes(context: &SpoolContext, batch: &WriteBatch) -> Vec<Arc<RouteStore>> {
    let all_routes = context.routes.load();
    let routes = iterate_routes(batch.route_set()).map(|id| &all_routes[id.index()]);
    routes.filter(|route| route.name != RETENTION_ROUTE).cloned().collect()
}

fn rejects_when_full(route: &RouteStore) -> bool {
    route.state() == RouteState::Active(WhenFull::Reject)
}
