//! Counts the events that routes have yet to deliver. A sealed segment knows its count and other blocks are
//! counted by their headers, so this is fast at any size.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::context::SpoolContext;
use crate::journal::batch::{RouteId, iterate_events};
use crate::journal::prepare_reader::PrepareReader;
use crate::journal::reader::{CommittedBatch, visit_next_batch};
use crate::log::iterator::LogIterator;
use crate::log::page::Page;
use crate::log::scanner::BlockHeader;
use crate::log::segment::Segment;
use crate::log::segment_log::SegmentLog;
use crate::queue::block::decode_block;
use crate::route::store::RouteStore;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BacklogStats {
    pub events: u64,
    /// As stored.
    pub bytes: u64,
    /// The time of the oldest event.
    pub since: Option<i64>,
}

impl BacklogStats {
    pub fn merge(&mut self, other: Self) {
        self.events += other.events;
        self.bytes += other.bytes;
        self.since = self.since.into_iter().chain(other.since).min();
    }
}

struct RouteCount {
    stats: BacklogStats,
    /// The positions that are counted in the journal.
    journal_range: Range<u64>,
}

type RouteCounts = BTreeMap<RouteId, RouteCount>;

/// With no `before`, this includes the events that have no position yet, as a crash leaves them.
pub(crate) fn count_backlog(
    context: &SpoolContext,
    routes: &[Arc<RouteStore>],
    before: Option<u64>,
) -> io::Result<Vec<BacklogStats>> {
    let mut counts = RouteCounts::new();
    for route in routes {
        // Read first, so that what is copied to the backlog meanwhile is counted in the journal.
        let backlog_end = route.queue.log().end();
        let mut spilled = BacklogStats::default();
        for (queue, range) in route.pending_ranges(before.unwrap_or(u64::MAX)) {
            if Arc::ptr_eq(&queue, &route.queue) {
                counts.insert(route.id, count_main_blocks(context, route, range, backlog_end)?);
            } else {
                spilled.merge(count_block_log(context, queue.log(), range)?);
            }
        }
        if let Some(count) = counts.get_mut(&route.id) {
            count.stats.merge(spilled);
        }
    }
    count_journal(context, &mut counts)?;
    if before.is_none() {
        count_unpositioned(context, &mut counts)?;
    }
    Ok(routes.iter().map(|route| counts[&route.id].stats).collect())
}

/// Counts `range` of a route's main queue: in the backlog up to `backlog_end`, and in the journal after it.
pub(crate) fn count_main_queue(
    context: &SpoolContext,
    route: &RouteStore,
    range: Range<u64>,
    backlog_end: u64,
) -> io::Result<BacklogStats> {
    let mut counts = RouteCounts::from([(route.id, count_main_blocks(context, route, range, backlog_end)?)]);
    count_journal(context, &mut counts)?;
    Ok(counts[&route.id].stats)
}

fn count_main_blocks(
    context: &SpoolContext,
    route: &RouteStore,
    range: Range<u64>,
    backlog_end: u64,
) -> io::Result<RouteCount> {
    let stats = count_block_log(context, route.queue.log(), range.start..range.end.min(backlog_end))?;
    Ok(RouteCount { stats, journal_range: range.start.max(backlog_end)..range.end.min(route.queue.end()) })
}

/// One scan serves all routes.
fn count_journal(context: &SpoolContext, counts: &mut RouteCounts) -> io::Result<()> {
    let mut position = u64::MAX;
    let mut end = 0;
    for count in counts.values().filter(|count| !count.journal_range.is_empty()) {
        position = position.min(count.journal_range.start);
        end = end.max(count.journal_range.end);
    }
    let mut count_batch = |batch: CommittedBatch| {
        for route in batch.routes() {
            let Some(count) = counts.get_mut(&route) else { continue };
            for entry in batch.entries(route) {
                if count.journal_range.contains(&entry.position) {
                    count_event(context, entry.event, &mut count.stats);
                }
            }
        }
    };
    let mut iterator = LogIterator::default();
    while position < end
        && let Some(batch_end) =
            visit_next_batch(&context.journal.log, &mut iterator, position, &mut count_batch)?
    {
        position = batch_end;
    }
    Ok(())
}

fn count_unpositioned(context: &SpoolContext, counts: &mut RouteCounts) -> io::Result<()> {
    let mut prepare_reader = PrepareReader::new(&context.journal.log);
    for id in context.journal.list_unpositioned_transactions() {
        let payload = prepare_reader.read_batch(id)?;
        for (&route, count) in counts.iter_mut() {
            for event in iterate_events(payload, route) {
                count_event(context, &payload[event.bytes], &mut count.stats);
            }
        }
    }
    Ok(())
}

/// Events are visited oldest first, so only the first one's time is decoded.
fn count_event(context: &SpoolContext, event: &[u8], stats: &mut BacklogStats) {
    stats.events += 1;
    stats.bytes += event.len() as u64;
    stats.since.get_or_insert_with(|| (context.event_time)(event));
}

pub(crate) fn count_block_log(
    context: &SpoolContext,
    log: &SegmentLog,
    range: Range<u64>,
) -> io::Result<BacklogStats> {
    let mut stats = BacklogStats::default();
    if range.is_empty() {
        return Ok(stats);
    }
    let mut next_segment = log.find_by_position(range.start);
    while let Some(segment) = next_segment.filter(|segment| segment.first_position < range.end) {
        next_segment = log.find_successor(segment.number);
        let ends_in_range = next_segment.as_ref().is_some_and(|next| next.first_position <= range.end);
        let is_within_range = stats.events > 0 && ends_in_range;
        if is_within_range && let Some(&events) = segment.event_count.get() {
            stats.merge(BacklogStats { events, bytes: segment.length(), since: None });
            continue;
        }
        let previous_events = stats.events;
        count_segment(context, log, &segment, &range, &mut stats)?;
        if is_within_range {
            segment.event_count.get_or_init(|| stats.events - previous_events);
        }
    }
    Ok(stats)
}

/// Only the blocks at the two ends of `range` are decompressed.
fn count_segment(
    context: &SpoolContext,
    log: &SegmentLog,
    segment: &Arc<Segment>,
    range: &Range<u64>,
    stats: &mut BacklogStats,
) -> io::Result<()> {
    let Some(mut scanner) = log.open_scanner(segment)? else { return Ok(()) };
    while let Some(header) = scanner.next_block_header()? {
        if header.end <= range.start {
            continue;
        }
        if stats.events > 0 && header.end <= range.end {
            stats.merge(BacklogStats { events: header.event_count.into(), bytes: header.size, since: None });
        } else {
            stats.merge(count_partial_block(context, log, segment, &header, range)?);
        }
        if header.end >= range.end {
            break;
        }
    }
    Ok(())
}

fn count_partial_block(
    context: &SpoolContext,
    log: &SegmentLog,
    segment: &Arc<Segment>,
    header: &BlockHeader,
    range: &Range<u64>,
) -> io::Result<BacklogStats> {
    let mut page = Page::default();
    if let Some(mut scanner) = log.open_scanner(segment)?
        && let Some(record) = scanner.read_record_at(header.offset)?
    {
        decode_block(scanner.payload(&record), range.start, &mut page);
    }
    page.spans.retain(|span| span.position < range.end);
    let events = page.spans.len() as u64;
    Ok(BacklogStats {
        events,
        bytes: header.size * events / u64::from(header.event_count.max(1)),
        since: page.get(0).map(|entry| (context.event_time)(entry.event)),
    })
}
