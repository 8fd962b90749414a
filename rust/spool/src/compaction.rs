//! Frees space: copies lagging routes from the journal to their backlogs, and evicts what may be discarded.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use crate::context::SpoolContext;
use crate::discard::drop_oldest_segment;
use crate::queue::block::Block;
use crate::queue::cursor_queue::Reader;
use crate::quota::{COMPACTION_PERCENT, DROP_OLDEST_PERCENT, EVICTION_PERCENT};
use crate::route::store::RouteStore;
use crate::sync::{FirstError, sync};

/// A healthy route may lag this long before its events are copied.
const MAX_JOURNAL_LAG: Duration = Duration::from_secs(10);
/// An error in another provider can make Keycloak skip our part of a transaction's completion.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Limits one route's copying, so that the journal is trimmed meanwhile and other routes are served too.
const COPY_TIME_SLICE: Duration = Duration::from_millis(200);

pub(crate) fn compact(context: &SpoolContext, max_segment_age: Duration) -> io::Result<()> {
    let _compaction_guard = context.compaction_lock.lock();
    let mut errors = FirstError::default();
    context.journal.expire_open_transactions(TRANSACTION_TIMEOUT);
    errors.record(context.journal.rotate_if_due(max_segment_age));
    evict_retained_events(context, &mut errors);
    let sealed_end = context.journal.log.newest().map_or(0, |active| active.first_position);
    for route in context.all_routes().iter() {
        if is_copy_due(context, route, sealed_end) {
            errors.record(copy_to_backlog(route, sealed_end));
        }
    }
    context.update_usage();
    errors.record(enforce_drop_oldest(context));
    errors.into_result()
}

fn evict_retained_events(context: &SpoolContext, errors: &mut FirstError) {
    let retention = &context.retention;
    let Some(store) = &retention.store else { return };
    let watermark = context.quota.watermark(EVICTION_PERCENT);
    while context.volume.used_bytes.load(Relaxed) > watermark && retention.byte_count() > 0 {
        let previous_bytes = store.bytes();
        store.queue.advance(store.queue.find_oldest_segment_end());
        errors.record(sync(context));
        if store.bytes() >= previous_bytes {
            break;
        }
    }
    if context.used_bytes() > watermark {
        retention.discard_all();
    } else {
        errors.record(retention.discard_expired(context.event_time));
    }
}

/// A lagging route must hold only its own bytes, and not the journal that all routes share.
fn is_copy_due(context: &SpoolContext, route: &RouteStore, sealed_end: u64) -> bool {
    // The stable cursor, which is what holds the journal, does not move while an fsync fails.
    if route.is_fsync_failing.load(Relaxed) {
        return true;
    }
    let log = &context.journal.log;
    let needed_from = route.queue.cursor().max(route.copied_before());
    if needed_from >= sealed_end {
        return false;
    }
    let successor = log.find_by_position(needed_from).and_then(|segment| log.find_successor(segment.number));
    let is_lagging = successor.is_some_and(|successor| successor.created.elapsed() >= MAX_JOURNAL_LAG);
    route.is_stalled() || is_lagging || context.used_bytes() > context.quota.watermark(COMPACTION_PERCENT)
}

fn copy_to_backlog(route: &RouteStore, sealed_end: u64) -> io::Result<()> {
    // From the stable cursor: a crash can move the cursor back to it, and the backlog must have no gap then.
    let stable_cursor = route.queue.stable_progress.lock().cursor;
    let start = stable_cursor.max(route.copied_before());
    if start >= sealed_end {
        return Ok(());
    }
    let mut reader = Reader::new(route.queue.clone(), start);
    let started = Instant::now();
    loop {
        let mut block = Block::default();
        while !block.is_full()
            && let Some(entry) = reader.next_before(sealed_end)?
        {
            block.push(entry);
        }
        route.queue.append(&block)?;
        route.compacted_before.fetch_max(reader.position().min(sealed_end), Release);
        if !block.is_full() || started.elapsed() >= COPY_TIME_SLICE {
            return Ok(());
        }
    }
}

fn enforce_drop_oldest(context: &SpoolContext) -> io::Result<()> {
    while context.used_bytes() > context.quota.watermark(DROP_OLDEST_PERCENT) && drop_oldest_segment(context)?
    {
        sync(context)?;
        context.update_usage();
    }
    Ok(())
}
