//! Discards undelivered events, for `when-full=drop-oldest` and for `keypulse skip`, and counts them.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::backlog_stats::{count_backlog, count_block_log, count_main_queue};
use crate::context::SpoolContext;
use crate::options::WhenFull;
use crate::queue::cursor_queue::{Queue, Reader};
use crate::route::drop_stats::DropRange;
use crate::route::spill_queues::SkippedQueue;
use crate::route::store::{RouteState, RouteStore};
use crate::sync::sync;

/// Discards the oldest segment of the largest `drop-oldest` route. Returns false if there is none.
pub(crate) fn drop_oldest_segment(context: &SpoolContext) -> io::Result<bool> {
    let routes = context.all_routes();
    // Discarding frees nothing while a failed fsync keeps the route's segments from being deleted.
    let candidates = routes.iter().filter(|route| {
        route.state() == RouteState::Active(WhenFull::DropOldest)
            && route.is_over_quota.load(Relaxed)
            && !route.is_fsync_failing.load(Relaxed)
    });
    let Some(route) = candidates.max_by_key(|route| route.bytes()) else { return Ok(false) };
    // A running `skip` is about to free this route's space.
    let Some(_discard_guard) = route.discard_lock.try_lock() else { return Ok(false) };
    let Some(queue) = route.list_queues().into_iter().max_by_key(|queue| queue.log().byte_count()) else {
        return Ok(false);
    };
    let end = queue.find_oldest_segment_end();
    if end <= queue.needed_from(queue.progress()) {
        return Ok(false);
    }
    let mut reader = queue.stored_reader();
    let mut dropped = DropRange::default();
    while let Some(entry) = reader.next_before(end)? {
        dropped.add_event((context.event_time)(entry.event));
    }
    route.drop_stats.lock().dropped.merge(dropped);
    queue.drop_before(end);
    Ok(true)
}

/// Discards the route's undelivered events before `before`, and returns their number. An error means that
/// nothing was discarded.
pub(crate) fn skip_events(context: &SpoolContext, route: &Arc<RouteStore>, before: u64) -> io::Result<u64> {
    let event_count = discard_and_count(context, route, before.min(context.journal.log.end()))?;
    // The events are discarded either way, and the next sync tries again to make that durable.
    let rotated = context.journal.rotate_if_due(Duration::ZERO);
    if let Err(error) = sync(context).and(rotated) {
        tracing::warn!(route = %route.name, %error, "Cannot sync the spool after skipping events");
    }
    context.update_usage();
    Ok(event_count)
}

/// Each cursor is swapped atomically and the events are counted afterwards, so delivery and spilling cannot
/// move an event out of sight between the count and the discard.
fn discard_and_count(context: &SpoolContext, route: &Arc<RouteStore>, before: u64) -> io::Result<u64> {
    let _discard_guard = route.discard_lock.lock();
    // If the queues are unreadable, this fails before anything is discarded.
    let estimate = count_backlog(context, std::slice::from_ref(route), Some(before))?[0].events;

    let backlog_end = route.queue.log().end();
    let main_cursor = route.queue.drop_before(before);
    let mut spill_ranges = Vec::new();
    for SkippedQueue { queue, previous_cursor } in route.spill.skip_before(before) {
        // From its cursor on, the main queue has the spilled events too.
        let range = previous_cursor..main_cursor.min(before);
        if !range.is_empty() {
            spill_ranges.push((queue, range));
        }
    }

    let counted = count_main_queue(context, route, main_cursor..before, backlog_end)
        .and_then(|main| Ok(main.events + count_distinct_events(context, &spill_ranges)?));
    let event_count = counted.unwrap_or_else(|error| {
        tracing::warn!(route = %route.name, %error, "Cannot recount the skipped events; using the earlier count");
        estimate
    });
    route.drop_stats.lock().skipped += event_count;
    Ok(event_count)
}

/// While a route's partitioning changes, an event can be in two spill queues.
fn count_distinct_events(context: &SpoolContext, ranges: &[(Arc<Queue>, Range<u64>)]) -> io::Result<u64> {
    if let [(queue, range)] = ranges {
        return Ok(count_block_log(context, queue.log(), range.clone())?.events);
    }
    let mut bitmap_words = HashMap::<u64, u64>::new();
    for (queue, range) in ranges {
        let mut reader = Reader::new(queue.clone(), range.start);
        while let Some(entry) = reader.next_before(range.end)? {
            *bitmap_words.entry(entry.position / 64).or_default() |= 1 << (entry.position % 64);
        }
    }
    Ok(bitmap_words.values().map(|word| u64::from(word.count_ones())).sum())
}
