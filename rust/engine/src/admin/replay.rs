//! Sends stored events again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use keypulse_event::Event;
use keypulse_spool::Entry;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::error::AdminError;
use super::progress::{summarize_workers, wait_for_completion};
use super::protocol::{Outcome, ReplyHandler};
use super::slot_view::SlotView;
use crate::delivery::{ReplayJob, WorkerContext, WorkerHandle};
use crate::route::RecordKind;

/// Sends the retained events from `times` that the route's current filters match.
pub(super) fn replay_retained_events(
    view: &SlotView,
    route_name: &str,
    times: Range<i64>,
    idle_timeout: Duration,
    runtime: &Handle,
    reply: ReplyHandler,
) -> Result<Outcome, AdminError> {
    let context = view.find_configured_route(route_name)?;
    let Some(retained) = view.spool.retained() else { return Ok(Outcome::default()) };
    let route = context.route.clone();
    let filter = move |entry: Entry| {
        Event::parse(entry.event)
            .is_ok_and(|event| times.contains(&event.time) && route.config.matches(&event))
    };
    let queue = &retained.queue;
    let positions = queue.cursor().max(queue.stored_from())..queue.end();
    let job = Arc::new(ReplayJob::new(queue.clone(), positions, RecordKind::Replay, filter));
    let outcome = run_replay_job(&context, &job, idle_timeout, runtime, reply)?;
    tracing::info!(route = %route_name, events = outcome.events, "An operator has replayed events");
    view.spool.sync()?;
    Ok(outcome)
}

pub(super) fn run_replay_job(
    live_context: &WorkerContext,
    job: &Arc<ReplayJob>,
    idle_timeout: Duration,
    runtime: &Handle,
    reply: ReplyHandler,
) -> Result<Outcome, AdminError> {
    let context = Arc::new(live_context.for_replay(job.clone()));
    let worker = runtime.block_on(async { WorkerHandle::spawn(context.clone(), &CancellationToken::new()) });
    let Range { start, end } = job.positions;
    let mut have_events_expired = false;
    let get_progress = || {
        let stored_from = job.queue.stored_from();
        let cursor = job.cursor();
        have_events_expired |= cursor < stored_from.min(end);
        (cursor < end).then(|| cursor - start)
    };
    let result = wait_for_completion(get_progress, end.saturating_sub(start), idle_timeout, reply);
    runtime.block_on(worker.stop(Duration::ZERO));
    let mut outcome = summarize_workers([&*context], result?);
    if have_events_expired {
        outcome.add_error(&AdminError::EventsExpired);
    }
    Ok(outcome)
}
