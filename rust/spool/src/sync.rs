//! Makes events durable, saves the state, and deletes the segments that are no longer needed.
//!
//! The order of the steps is what keeps a crash from losing events:
//!
//! 1. Snapshot each route's progress. A cursor may rely on copies in the route's other queues.
//! 2. Fsync the journal and the queues. A snapshot whose copies are now durable becomes the route's *stable*
//!    progress. If a queue's fsync fails, only its own route keeps the previous stable progress.
//! 3. Plan deletions from the stable progress.
//! 4. Save the stable progress, with a manifest of the segments that remain.
//! 5. Delete.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::context::SpoolContext;
use crate::log::manifest::Manifest;
use crate::log::segment_log::SegmentLog;
use crate::queue::cursor_queue::{Progress, Queue, QueueKind};
use crate::route::drop_stats::DropStats;
use crate::route::store::RouteStore;
use crate::state::State;

/// Keeps the first error of several steps that must all run.
#[derive(Default)]
pub(crate) struct FirstError {
    error: Option<io::Error>,
}

impl FirstError {
    pub fn record(&mut self, result: io::Result<()>) {
        match result {
            Err(error) if self.error.is_none() => self.error = Some(error),
            Err(error) => tracing::debug!(%error, "Another step of spool maintenance failed"),
            Ok(()) => {}
        }
    }

    pub fn into_result(self) -> io::Result<()> {
        self.error.map_or(Ok(()), Err)
    }
}

struct RouteSnapshot {
    copied_before: u64,
    tombstones: BTreeSet<u64>,
    /// By log key.
    progress: BTreeMap<String, Progress>,
}

struct DeletionPlan {
    first_journal_segment: u32,
    queues: Vec<QueuePlan>,
}

struct QueuePlan {
    route: Arc<RouteStore>,
    queue: Arc<Queue>,
    progress: Progress,
    /// The segments with lower numbers are deleted.
    first_segment: u32,
}

pub(crate) fn sync(context: &SpoolContext) -> io::Result<()> {
    let mut state_files = context.state_files.lock();
    let mut errors = FirstError::default();
    let routes = context.all_routes();
    errors.record(context.journal.flush());

    let snapshots: Vec<_> = routes.iter().map(|route| take_snapshot(route)).collect();

    errors.record(fsync_journal(context));
    for (route, snapshot) in routes.iter().zip(snapshots) {
        fsync_route(route, snapshot, &mut errors);
    }

    let plan = plan_deletions(context, &mut errors);

    let saved = state_files.save(&context.volume, &build_state(context, &plan));
    let is_saved = saved.is_ok();
    errors.record(saved);

    // Deleting is safe without a saved state, and may free the space that the next save needs.
    if !is_saved
        && has_deletions(context, &plan)
        && let Err(error) = state_files.delete_next_file(&context.volume)
    {
        errors.record(Err(error));
        return errors.into_result();
    }
    delete_segments(context, &plan, &mut errors);
    context.retention.update_byte_count();
    errors.into_result()
}

/// Replaces both state files with the current stable progress.
pub(crate) fn overwrite_state(context: &SpoolContext) -> io::Result<()> {
    let mut state_files = context.state_files.lock();
    let plan = plan_deletions(context, &mut FirstError::default());
    state_files.save_to_both_files(&context.volume, &build_state(context, &plan))
}

/// Returns `None` while events of the route are being discarded.
fn take_snapshot(route: &RouteStore) -> Option<RouteSnapshot> {
    let _discard_guard = route.discard_lock.try_lock()?;
    // A route without new events must not hold the journal back.
    let journal_end = route.queue.journal_end();
    if route.queue.is_drained() {
        route.queue.advance(journal_end);
    }
    // Before the cursors: a tombstone is removed only after `dropped_before` has passed it.
    let tombstones = route.dead_letters.tombstones();
    let progress =
        route.list_queues().iter().map(|queue| (queue.log().key.clone(), queue.progress())).collect();
    Some(RouteSnapshot { copied_before: route.copied_before(), tombstones, progress })
}

fn fsync_journal(context: &SpoolContext) -> io::Result<()> {
    let result = context.journal.log.fsync();
    let was_failing = context.quota.is_fsync_failing.swap(result.is_err(), Relaxed);
    // New events do not go to a file whose fsync has failed.
    if was_failing != result.is_err()
        && let Err(error) = context.journal.rotate_if_due(Duration::ZERO)
    {
        tracing::debug!(%error, "Cannot rotate the journal after a failed fsync");
    }
    result
}

fn fsync_route(route: &RouteStore, snapshot: Option<RouteSnapshot>, errors: &mut FirstError) {
    // Listed again, since the snapshot's cursors may rely on a spill queue that was created while it was taken.
    let queues = route.list_queues();
    let find_progress = |queue: &Queue| snapshot.as_ref()?.progress.get(&queue.log().key).copied();
    let mut is_backlog_durable = true;
    let mut are_copies_durable = true;
    for queue in &queues {
        let result = queue.blocks.fsync();
        if result.is_err() {
            // Nothing relies on a queue that has been consumed to its end.
            let needed_from = find_progress(queue).map_or(0, |progress| queue.needed_from(progress));
            match queue.kind {
                QueueKind::Main(_) => is_backlog_durable = false,
                QueueKind::Spill | QueueKind::DeadLetters => {
                    are_copies_durable &= needed_from >= queue.log().end()
                }
            }
        }
        errors.record(result);
    }
    route.is_fsync_failing.store(!are_copies_durable, Relaxed);

    let Some(snapshot) = &snapshot else { return };
    let mut stable = route.stable_progress.lock();
    if is_backlog_durable {
        stable.copied_before = snapshot.copied_before;
    }
    if are_copies_durable {
        stable.tombstones = snapshot.tombstones.clone();
        for queue in &queues {
            if let Some(progress) = find_progress(queue) {
                *queue.stable_progress.lock() = progress;
            }
        }
    }
}

/// The journal must keep the route's events from this position on.
fn get_journal_needed_from(route: &RouteStore) -> u64 {
    let cursor = route.queue.stable_progress.lock().cursor;
    cursor.max(route.stable_progress.lock().copied_before)
}

fn plan_deletions(context: &SpoolContext, errors: &mut FirstError) -> DeletionPlan {
    let mut journal_needed_from = context.journal.log.end();
    let mut queues = Vec::new();
    for route in context.all_routes().iter() {
        journal_needed_from = journal_needed_from.min(get_journal_needed_from(route));
        for queue in route.list_queues() {
            let progress = *queue.stable_progress.lock();
            let first_segment = queue.blocks.release_before(queue.needed_from(progress));
            queues.push(QueuePlan { route: route.clone(), queue, progress, first_segment });
        }
    }
    let first_journal_segment =
        context.journal.find_first_needed_segment(journal_needed_from).unwrap_or_else(|error| {
            errors.record(Err(error));
            0
        });
    DeletionPlan { first_journal_segment, queues }
}

/// Each log, with the number of its first segment that is not deleted.
fn iterate_logs<'a>(
    context: &'a SpoolContext,
    plan: &'a DeletionPlan,
) -> impl Iterator<Item = (&'a SegmentLog, u32)> {
    let queue_logs = plan.queues.iter().map(|queue_plan| (queue_plan.queue.log(), queue_plan.first_segment));
    queue_logs.chain([(&context.journal.log, plan.first_journal_segment)])
}

fn has_deletions(context: &SpoolContext, plan: &DeletionPlan) -> bool {
    iterate_logs(context, plan)
        .any(|(log, first_segment)| log.oldest().is_some_and(|oldest| oldest.number < first_segment))
}

fn build_state(context: &SpoolContext, plan: &DeletionPlan) -> State {
    let mut state = State { identity: context.journal.identity(), ..State::default() };
    for route in context.all_routes().iter() {
        let drop_stats = route.drop_stats();
        if drop_stats != DropStats::default() {
            state.drop_stats.insert(route.name.clone(), drop_stats);
        }
        let tombstones = route.stable_progress.lock().tombstones.clone();
        if !tombstones.is_empty() {
            state.tombstones.insert(route.name.clone(), tombstones);
        }
    }
    for QueuePlan { queue, progress, .. } in &plan.queues {
        state.cursors.insert(queue.log().key.clone(), (progress.cursor, progress.dropped_before));
        // Worth saving: on a disk that has not been read lately, even the blocks' headers are slow to collect.
        for segment in queue.log().segments() {
            if segment.length() >= context.volume.segment_bytes / 2
                && let Some(&event_count) = segment.event_count.get()
            {
                state.event_counts.insert(segment.salt, (segment.length(), event_count));
            }
        }
    }
    let corrupt_segments = context.volume.corrupt_segments.lock();
    let mut manifest = Manifest::new();
    for (log, first_segment) in iterate_logs(context, plan) {
        let log_manifest = log.build_manifest(first_segment);
        if !log_manifest.segments.is_empty() {
            manifest.insert(log.key.clone(), log_manifest);
        }
    }
    state.corrupt_segments = *corrupt_segments;
    state.manifest = Some(manifest);
    state
}

fn delete_segments(context: &SpoolContext, plan: &DeletionPlan, errors: &mut FirstError) {
    errors.record(context.journal.log.delete_before(plan.first_journal_segment));
    for QueuePlan { route, queue, progress, first_segment } in &plan.queues {
        let result = queue.log().delete_before(*first_segment);
        if progress.is_retired && result.is_ok() {
            route.spill.remove(queue);
        }
        errors.record(result);
        if let Some(source) = queue.journal_source() {
            source.index.remove_before(get_journal_needed_from(route));
        }
    }
}
