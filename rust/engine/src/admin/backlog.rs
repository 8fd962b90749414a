//! Exports and discards a route's backlog.

use std::ops::Range;
use std::sync::Arc;

use keypulse_spool::{Queue, Reader};

use super::error::AdminError;
use super::protocol::{Outcome, Reply, ReplyHandler};
use super::slot_view::{SlotView, format_event};

pub(super) fn export_backlog(
    view: &SlotView,
    route: &str,
    before: u64,
    reply: ReplyHandler,
) -> Result<Outcome, AdminError> {
    let store = view.find_store(route)?;
    let context = view.topology.find_context(route);
    let mut event_count = 0;
    let mut export_range = |queue: Arc<Queue>, positions: Range<u64>| {
        let mut reader = Reader::new(queue, positions.start);
        while let Some(entry) = reader.next_before(positions.end)? {
            reply(Reply::Event(format_event(context.as_deref(), entry.event)?))?;
            event_count += 1;
        }
        Ok::<_, AdminError>(())
    };
    let ranges = store.pending_ranges(before);
    let initial_cursor = ranges.last().map_or(0, |(_, main_range)| main_range.start);
    for (queue, positions) in ranges {
        export_range(queue, positions)?;
    }
    // Events that were spilled meanwhile may have left the main queue before it was read.
    let spilled_meanwhile = initial_cursor..store.queue.cursor().min(before);
    for queue in store.spill_queues() {
        export_range(queue, spilled_meanwhile.clone())?;
    }
    Ok(Outcome::from_count(event_count))
}

pub(super) fn skip_backlog(view: &SlotView, route: &str, before: u64) -> Result<Outcome, AdminError> {
    let events = view.spool.skip(&view.find_store(route)?, before)?;
    tracing::warn!(%route, events, "An operator has discarded waiting events");
    Ok(Outcome::from_count(events))
}
