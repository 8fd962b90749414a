//! Opens a slot in whatever state its last process left it.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::context::SpoolContext;
use crate::disk::traits::Disk;
use crate::journal::batch::RouteId;
use crate::journal::checkpoint::JournalIdentity;
use crate::journal::recovery::{find_complete_from, read_identity, recover_transactions};
use crate::journal::write_ahead_log::Journal;
use crate::layout::{JOURNAL_DIRECTORY, RETENTION_ROUTE};
use crate::log::corruption::report_missing_segment;
use crate::log::manifest::Manifest;
use crate::log::recovery::open_log;
use crate::options::SpoolOptions;
use crate::queue::cursor_queue::QueueKind;
use crate::quota::Quota;
use crate::retention::Retention;
use crate::route::store::RouteStore;
use crate::route_table::apply_route_states;
use crate::state::{LoadedState, State, StateFiles};
use crate::sync::{overwrite_state, sync};
use crate::volume::Volume;

const SEGMENTS_PER_SPOOL: u64 = 128;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;
/// Long enough for a network volume to recover, since skipping a page loses its events.
const READ_FAILURE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A saved cursor above this cannot be real, and must not move the journal's end.
const MAX_PLAUSIBLE_CURSOR: u64 = 1 << 55;

pub(crate) fn open_spool(
    disk: Arc<dyn Disk>,
    root: PathBuf,
    options: &SpoolOptions,
) -> io::Result<SpoolContext> {
    let is_read_only = disk.is_read_only();
    let segment_bytes = (options.max_size / SEGMENTS_PER_SPOOL).min(MAX_SEGMENT_BYTES);
    let volume = Arc::new(Volume::new(disk, root, segment_bytes));
    volume.ignores_missing_segments.store(is_read_only, Relaxed);
    let LoadedState { files: state_files, state } = StateFiles::load(&volume);
    let previous_corrupt_segments = state.as_ref().map_or(0, |state| state.corrupt_segments);
    *volume.corrupt_segments.lock() = previous_corrupt_segments;

    let checkpoint_identity = read_identity(&volume, &volume.root.join(JOURNAL_DIRECTORY))?;
    let identity = choose_identity(checkpoint_identity, state.as_ref(), options);
    // The state of another journal says nothing about these files.
    let state = state.filter(|state| state.identity.id == identity.id);
    let manifest = state.as_ref().and_then(|state| state.manifest.as_ref());
    let journal = open_journal(&volume, identity, manifest)?;
    let routes = open_routes(&journal, manifest)?;
    apply_route_states(&routes, &options.routes);
    let is_manifest_current = state_files.are_both_valid();
    let context = SpoolContext {
        retention: Retention::new(&routes, options.retention),
        routes: ArcSwap::from_pointee(routes),
        volume,
        journal,
        quota: Quota::new(options.max_size),
        state_files: Mutex::new(state_files),
        compaction_lock: Mutex::default(),
        event_time: options.event_time,
        previous_corrupt_segments,
    };

    if let Some(manifest) = manifest {
        report_missing_segments(&context, manifest, is_manifest_current);
    }
    reconcile_copies(&context);
    let is_state_valid = state.as_ref().is_some_and(|state| restore_state(&context, state));
    if !is_read_only {
        if !is_state_valid {
            replace_invalid_state(&context, state.as_ref());
        }
        start_writing(&context);
    }
    context.volume.ignores_missing_segments.store(false, Relaxed);
    context.update_usage();
    Ok(context)
}

/// The stored list of routes, plus the new names. No stored event refers to a new name.
fn choose_identity(
    checkpoint_identity: Option<JournalIdentity>,
    state: Option<&State>,
    options: &SpoolOptions,
) -> JournalIdentity {
    let mut identity = match (checkpoint_identity, state.map(|state| &state.identity)) {
        // The checkpoint that first named a route may be the corrupt one.
        (Some(checkpoint), Some(saved))
            if saved.id == checkpoint.id && saved.routes.starts_with(&checkpoint.routes) =>
        {
            saved.clone()
        }
        (Some(checkpoint), _) => checkpoint,
        (None, Some(saved)) => saved.clone(),
        (None, None) => JournalIdentity { id: fastrand::u64(1..), routes: Vec::new() },
    };
    let mut names: Vec<_> = options.routes.iter().map(|(name, _)| name.as_str()).collect();
    if options.retention.is_some() {
        names.push(RETENTION_ROUTE);
    }
    for name in names {
        if !identity.routes.iter().any(|known| known == name) {
            identity.routes.push(name.into());
        }
    }
    identity
}

fn open_journal(
    volume: &Arc<Volume>,
    identity: JournalIdentity,
    manifest: Option<&Manifest>,
) -> io::Result<Arc<Journal>> {
    let log = open_log(volume, volume.root.join(JOURNAL_DIRECTORY), manifest)?;
    // The positions of lost events are not reused, so the saved cursors stay valid.
    if let Some(log_manifest) = manifest.and_then(|manifest| manifest.get(&log.key)) {
        log.advance_end(log_manifest.end);
    }
    let transactions = recover_transactions(&log)?;
    Ok(Arc::new(Journal::new(log, identity, transactions)))
}

fn open_routes(journal: &Arc<Journal>, manifest: Option<&Manifest>) -> io::Result<Vec<Arc<RouteStore>>> {
    let mut routes = Vec::new();
    for (index, name) in journal.identity().routes.iter().enumerate() {
        routes.push(Arc::new(RouteStore::open(journal, RouteId(index), name, manifest)?));
    }
    Ok(routes)
}

/// Unless `is_manifest_current`, a log's oldest segments may have been deleted after the manifest was saved.
fn report_missing_segments(context: &SpoolContext, manifest: &Manifest, is_manifest_current: bool) {
    let mut segments = context.journal.log.segments();
    for route in context.all_routes().iter() {
        for queue in route.list_queues() {
            segments.append(&mut queue.log().segments());
        }
    }
    let present: HashSet<_> = segments.iter().map(|segment| (segment.number, segment.salt)).collect();
    // Another process may be using the slot of a view. It updates the state before it deletes a segment.
    let reloaded = context.volume.disk.is_read_only().then(|| StateFiles::load(&context.volume));
    let is_manifest_current =
        is_manifest_current && reloaded.as_ref().is_none_or(|loaded| loaded.files.are_both_valid());
    let latest_manifest =
        reloaded.as_ref().and_then(|loaded| loaded.state.as_ref()?.manifest.as_ref()).unwrap_or(manifest);

    for (key, log_manifest) in manifest {
        let Some(latest_log_manifest) = latest_manifest.get(key) else { continue };
        let mut has_older_segment = false;
        for entry in &log_manifest.segments {
            if present.contains(&(entry.number, entry.salt)) {
                has_older_segment = true;
            } else if !entry.is_corrupt
                && (is_manifest_current || has_older_segment)
                && latest_log_manifest.find(entry.number, entry.salt).is_some()
            {
                report_missing_segment(&context.volume, &context.volume.root.join(key), entry.number);
            }
        }
    }
}

/// Makes the queues consistent with the journal after a power cut.
fn reconcile_copies(context: &SpoolContext) {
    let routes = context.all_routes();
    // A copy may reach further than the journal. No position is used twice.
    for route in routes.iter() {
        context.journal.log.advance_end(route.queue.log().end());
        for queue in route.spill_queues() {
            context.journal.log.advance_end(queue.log().end());
        }
    }
    // Blocks that were never fsynced may have gaps. The journal still has their events, which are copied again.
    let complete_from = find_complete_from(&context.journal.log).unwrap_or_else(|error| {
        tracing::warn!(%error, "Cannot read the journal's checkpoints");
        None
    });
    let Some(position) = complete_from else { return };
    for route in routes.iter() {
        if let Err(error) = route.queue.blocks.truncate_unsynced_from(position) {
            tracing::warn!(route = %route.name, %error, "Cannot truncate the route's backlog");
        }
    }
}

/// Returns false if a saved position is past the end of its queue. That queue replays.
fn restore_state(context: &SpoolContext, state: &State) -> bool {
    let mut is_valid = true;
    for route in context.all_routes().iter() {
        *route.drop_stats.lock() = state.drop_stats.get(&route.name).cloned().unwrap_or_default();
        is_valid &= route
            .dead_letters
            .restore_tombstones(state.tombstones.get(&route.name).cloned().unwrap_or_default());
        route.stable_progress.lock().tombstones = route.dead_letters.tombstones();
        for queue in route.list_queues() {
            for segment in queue.log().segments() {
                if let Some(&(length, event_count)) = state.event_counts.get(&segment.salt)
                    && length == segment.length()
                {
                    segment.event_count.get_or_init(|| event_count);
                }
            }
            let Some(&(cursor, dropped_before)) = state.cursors.get(&queue.log().key) else { continue };
            let end = match queue.kind {
                QueueKind::DeadLetters => queue.end(),
                QueueKind::Main(_) | QueueKind::Spill => context.journal.log.end(),
            };
            if cursor <= end {
                queue.restore_progress(cursor, dropped_before);
            } else {
                is_valid = false;
            }
        }
    }
    is_valid
}

/// A cursor past the end must be erased before new events make it look plausible.
fn replace_invalid_state(context: &SpoolContext, state: Option<&State>) {
    let Err(error) = overwrite_state(context) else { return };
    tracing::error!(slot = %context.volume.root.display(), %error, "Cannot save the spool's cursors");
    let cursors = state.iter().flat_map(|state| state.cursors.values()).map(|&(cursor, _)| cursor);
    if let Some(highest_cursor) = cursors.filter(|&cursor| cursor < MAX_PLAUSIBLE_CURSOR).max() {
        context.journal.log.advance_end(highest_cursor);
    }
}

/// Makes the new routes' ids, the in-doubt markers and any newly counted corruption durable.
fn start_writing(context: &SpoolContext) {
    *context.volume.read_failure_timeout.lock() = READ_FAILURE_TIMEOUT;
    // A disk that cannot be written yet must not stop start-up, since delivery is what frees it.
    let rotated = context.journal.rotate_if_due(Duration::ZERO);
    if let Err(error) = sync(context).and(rotated) {
        tracing::warn!(%error, "Cannot write to the spool at start-up; retrying in the background");
    }
}
