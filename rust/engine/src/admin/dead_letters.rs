//! Lists, drops and retries dead letters.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use keypulse_event::{Event, Field};
use keypulse_spool::{Entry, Reader, RouteStore};
use tokio::runtime::Handle;

use super::error::AdminError;
use super::protocol::{DeadLetter, DeadLetterFilter, Outcome, Reply, ReplyHandler};
use super::replay::run_replay_job;
use super::slot_view::{SlotView, format_event};
use crate::delivery::ReplayJob;
use crate::route::RecordKind;

pub(super) fn list_dead_letters(
    view: &SlotView,
    filter: &DeadLetterFilter,
    reply: ReplyHandler,
) -> Result<Outcome, AdminError> {
    let mut count = 0;
    for store in select_stores(view, filter)? {
        let context = view.topology.find_context(&store.name);
        let type_naming =
            context.as_ref().map(|context| context.route.config.filter.type_naming).unwrap_or_default();
        count += visit_dead_letters(&store, filter, store.dead_letters.range(), |entry| {
            let mut event = Event::parse(entry.event).unwrap_or_default();
            type_naming.apply(&mut event);
            let json = if filter.ids.is_empty() {
                None
            } else {
                Some(format_event(context.as_deref(), entry.event)?)
            };
            let dead_letter = DeadLetter {
                route: store.name.clone(),
                id: read_text(&event, Field::Id),
                time: event.time,
                realm: String::from_utf8_lossy(event.realm().unwrap_or_default()).into(),
                event_type: read_text(&event, Field::Type),
                cause: read_text(&event, Field::Cause),
                event: json,
            };
            Ok(reply(Reply::DeadLetter(dead_letter))?)
        })?;
    }
    Ok(Outcome::from_count(count))
}

pub(super) fn drop_dead_letters(
    view: &SlotView,
    filter: &DeadLetterFilter,
    before: &BTreeMap<String, u64>,
) -> Result<Outcome, AdminError> {
    let mut total_count = 0;
    for store in select_stores(view, filter)? {
        let Range { start, end } = store.dead_letters.range();
        let limit = before.get(&store.name).copied().unwrap_or(0);
        let count = remove_dead_letters(view, &store, filter, start..end.min(limit), Vec::new())?;
        tracing::warn!(route = %store.name, count, "An operator has dropped dead letters");
        total_count += count;
    }
    Ok(Outcome::from_count(total_count))
}

/// A dead letter is removed only when it is delivered, or has become a new dead letter with its new cause.
pub(super) fn retry_dead_letters(
    view: &SlotView,
    filter: &DeadLetterFilter,
    idle_timeout: Duration,
    runtime: &Handle,
    reply: ReplyHandler,
) -> Result<Outcome, AdminError> {
    let mut outcome = Outcome::default();
    for store in select_stores(view, filter)? {
        let positions = store.dead_letters.range();
        let context = match view.find_configured_route(&store.name) {
            Ok(context) => context,
            Err(error) => {
                // The other routes' dead letters are still retried.
                if visit_dead_letters(&store, filter, positions, |_| Ok(()))? > 0 {
                    outcome.add_error(&error);
                }
                continue;
            }
        };
        let job_store = store.clone();
        let job_filter = filter.clone();
        let select = move |entry: Entry| is_selected(&job_store, &job_filter, entry);
        let job =
            Arc::new(ReplayJob::new(store.dead_letters.queue.clone(), positions, RecordKind::Event, select));
        let result = run_replay_job(&context, &job, idle_timeout, runtime, reply);
        remove_dead_letters(
            view,
            &store,
            filter,
            job.positions.start..job.cursor(),
            job.settled_positions(),
        )?;
        outcome.merge(result?);
    }
    Ok(outcome)
}

/// The selected routes that have dead letters.
fn select_stores(view: &SlotView, filter: &DeadLetterFilter) -> Result<Vec<Arc<RouteStore>>, AdminError> {
    let mut stores = match &filter.route {
        Some(name) => vec![view.find_store(name)?],
        None => view.spool.routes(),
    };
    stores.retain(|store| store.dead_letters.count() > 0);
    Ok(stores)
}

/// Removes the selected dead letters in `range`, and all at `positions`. Returns the number of the former.
fn remove_dead_letters(
    view: &SlotView,
    store: &RouteStore,
    filter: &DeadLetterFilter,
    range: Range<u64>,
    mut positions: Vec<u64>,
) -> Result<u64, AdminError> {
    let selects_all = filter.ids.is_empty();
    let remove_before = if selects_all { range.end } else { 0 };
    let count = visit_dead_letters(store, filter, range, |entry| {
        if !selects_all {
            positions.push(entry.position);
        }
        Ok(())
    })?;
    store.dead_letters.remove(remove_before, positions);
    view.spool.sync()?;
    Ok(count)
}

/// Returns how many dead letters in `range` are selected.
fn visit_dead_letters(
    store: &RouteStore,
    filter: &DeadLetterFilter,
    range: Range<u64>,
    mut visit: impl FnMut(Entry) -> Result<(), AdminError>,
) -> Result<u64, AdminError> {
    let mut reader = Reader::new(store.dead_letters.queue.clone(), range.start);
    let mut count = 0;
    while let Some(entry) = reader.next_before(range.end)? {
        if is_selected(store, filter, entry) {
            visit(entry)?;
            count += 1;
        }
    }
    Ok(count)
}

fn is_selected(store: &RouteStore, filter: &DeadLetterFilter, entry: Entry) -> bool {
    let has_listed_id =
        || Event::parse(entry.event).is_ok_and(|event| filter.ids.contains(&read_text(&event, Field::Id)));
    (filter.ids.is_empty() || has_listed_id()) && !store.dead_letters.is_removed(entry.position)
}

fn read_text(event: &Event, field: Field) -> String {
    event.text(field).unwrap_or_default().into()
}
