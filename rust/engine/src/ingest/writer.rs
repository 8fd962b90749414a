//! Writes a transaction's events to the spool, without their secrets.

use std::cell::RefCell;
use std::sync::Arc;

use keypulse_event::{Event, Flags, MalformedSnapshot, snapshot};
use keypulse_spool::{OverflowCause, Spool, SpoolFullError, TransactionId, WriteBatch};

use super::routing_table::{RouteMatch, RoutingTable};
use crate::metrics::{EventCounts, SeriesIndex};

#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    /// The only error that may fail a request.
    #[error(transparent)]
    SpoolFull(#[from] SpoolFullError),
    #[error(transparent)]
    Malformed(#[from] MalformedSnapshot),
}

#[derive(Default)]
struct ThreadBuffers {
    batch: WriteBatch,
    route_match: RouteMatch,
    /// One for each event of `batch`.
    series: Vec<SeriesIndex>,
}

thread_local! {
    static BUFFERS: RefCell<ThreadBuffers> = RefCell::default();
}

pub(crate) struct Ingest {
    spool: Arc<Spool>,
    pub event_counts: EventCounts,
}

impl Ingest {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, event_counts: EventCounts::default() }
    }

    pub fn prepare(
        &self,
        table: &RoutingTable,
        snapshots: &[u8],
        bypasses_quota: bool,
    ) -> Result<Option<TransactionId>, IngestError> {
        BUFFERS.with_borrow_mut(|buffers| {
            self.fill_batch(table, snapshots, bypasses_quota, buffers)?;
            let transaction = self.spool.prepare(&mut buffers.batch)?;
            self.count_events(&buffers.series);
            Ok(transaction)
        })
    }

    pub fn publish(&self, table: &RoutingTable, snapshots: &[u8]) -> Result<(), IngestError> {
        BUFFERS.with_borrow_mut(|buffers| {
            self.fill_batch(table, snapshots, true, buffers)?;
            self.spool.publish(&mut buffers.batch);
            self.count_events(&buffers.series);
            Ok(())
        })
    }

    fn fill_batch(
        &self,
        table: &RoutingTable,
        snapshots: &[u8],
        bypasses_quota: bool,
        ThreadBuffers { batch, route_match, series }: &mut ThreadBuffers,
    ) -> Result<(), IngestError> {
        self.spool.begin_batch(batch);
        batch.bypasses_quota = bypasses_quota;
        series.clear();
        let mut oversized: Option<(WriteBatch, OverflowCause)> = None;
        for snapshot in snapshot::split(snapshots) {
            let snapshot = snapshot?;
            let event = Event::parse(snapshot)?;
            batch.bypasses_quota |= event.bypasses_quota();
            let event_series = table.match_event(&event, &self.spool, &self.event_counts, route_match);
            if route_match.route_ids.is_empty() {
                continue;
            }
            let route_ids = route_match.route_ids.iter().copied();
            if let Some(cause) = find_exceeded_limit(&event) {
                let (oversized_batch, _) = oversized.get_or_insert_with(|| (self.create_batch(), cause));
                oversized_batch.add(snapshot, route_ids);
            } else {
                let redacted = table.config.redactor.redact(&event);
                batch.add(redacted.as_deref().unwrap_or(snapshot), route_ids);
                series.push(event_series);
            }
        }
        if let Some((mut oversized_batch, cause)) = oversized {
            oversized_batch.bypasses_quota = batch.bypasses_quota;
            self.spool.handle_overflow(&mut oversized_batch, cause)?;
        }
        Ok(())
    }

    fn create_batch(&self) -> WriteBatch {
        let mut batch = WriteBatch::default();
        self.spool.begin_batch(&mut batch);
        batch
    }

    fn count_events(&self, series: &[SeriesIndex]) {
        for &index in series {
            self.event_counts.increment(index);
        }
    }
}

/// Java enforces the limits, since it must not even copy what exceeds them, and passes a stub with a flag.
fn find_exceeded_limit(event: &Event) -> Option<OverflowCause> {
    let limit = if event.has_flag(Flags::EVENT_TOO_LARGE) {
        "an event is past the limit of 32 MiB"
    } else if event.has_flag(Flags::TRANSACTION_TOO_LARGE) {
        "the transaction's events are past the limit of 256 MiB"
    } else {
        return None;
    };
    Some(OverflowCause::EventTooLarge { limit })
}
