//! A batch of records with the events that they were encoded from, and the progress of each.
//!
//! Partial retries and the isolation of a rejected record are decided here, for every destination.

use std::ops::Range;
use std::sync::Arc;

use keypulse_destination::{Batch, DestinationError, RecordStatus, Records, SendResult};
use keypulse_spool::Entry;
use tokio::time::Instant;

use super::memory::{MemoryPermit, MemorySize};
use crate::route::RecordKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EventState {
    Unsettled,
    /// It was in a rejected request, and is sent alone next.
    Isolated,
    Settled,
}

struct EventMetadata {
    position: u64,
    in_doubt: bool,
    time: i64,
    record_kind: RecordKind,
    snapshot: Range<usize>,
    state: EventState,
}

/// Where the events of a batch are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    MainQueue,
    /// The cursor of the main queue need not wait for them.
    SpillQueue,
}

enum BatchContent {
    /// It accepts more events. An `Arc` would cost an atomic check for each.
    Open(Batch),
    Sealed(Arc<Batch>),
}

/// Identifies one attempt to send a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AttemptId {
    pub batch_id: u64,
    number: u32,
    /// Whether an earlier attempt of the batch has failed.
    pub is_retry: bool,
}

/// The events that one attempt has settled, by their indexes in the batch.
#[derive(Default)]
pub(super) struct AttemptOutcome {
    pub acknowledged: Vec<usize>,
    pub unroutable: Vec<usize>,
    pub rejected: Vec<(usize, DestinationError)>,
    /// The first error that calls for a backoff.
    pub failure: Option<DestinationError>,
}

pub(super) struct PendingBatch {
    pub id: u64,
    pub origin: Origin,
    pub created_at: Instant,
    pub failure_count: u32,
    pub permit: MemoryPermit,
    /// It has no records while the partition's encoder is not prepared.
    content: BatchContent,
    snapshots: Vec<u8>,
    events: Vec<EventMetadata>,
    /// All events before this index are settled.
    first_unsettled: usize,
    settled_count: usize,
    attempt_count: u32,
    is_in_flight: bool,
}

impl PendingBatch {
    pub fn new(id: u64, origin: Origin, permit: MemoryPermit) -> Self {
        Self {
            id,
            origin,
            created_at: Instant::now(),
            failure_count: 0,
            permit,
            content: BatchContent::Open(Batch::default()),
            snapshots: Vec::new(),
            events: Vec::new(),
            first_unsettled: 0,
            settled_count: 0,
            attempt_count: 0,
            is_in_flight: false,
        }
    }

    /// `None` once the batch is sealed.
    pub fn open_records(&mut self) -> Option<&mut Batch> {
        match &mut self.content {
            BatchContent::Open(records) => Some(records),
            BatchContent::Sealed(_) => None,
        }
    }

    /// Adds the event of the record that was just appended, which has `record_bytes`.
    pub fn push_event(&mut self, entry: Entry, time: i64, record_kind: RecordKind, record_bytes: usize) {
        let start = self.snapshots.len();
        self.snapshots.extend_from_slice(entry.event);
        self.events.push(EventMetadata {
            position: entry.position,
            in_doubt: entry.in_doubt,
            time,
            record_kind,
            snapshot: start..self.snapshots.len(),
            state: EventState::Unsettled,
        });
        self.permit.grow(MemorySize { events: 1, bytes: entry.event.len() + record_bytes });
    }

    pub fn seal(&mut self) -> Arc<Batch> {
        let records = match &mut self.content {
            BatchContent::Sealed(records) => return records.clone(),
            BatchContent::Open(records) => Arc::new(std::mem::take(records)),
        };
        self.content = BatchContent::Sealed(records.clone());
        records
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.content, BatchContent::Sealed(_))
    }

    pub fn size(&self) -> MemorySize {
        self.permit.size()
    }

    pub fn is_settled(&self) -> bool {
        self.settled_count == self.events.len()
    }

    pub fn is_sendable(&self) -> bool {
        !self.is_in_flight && !self.is_settled()
    }

    pub fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    pub fn was_sent(&self) -> bool {
        self.attempt_count > 0
    }

    pub fn entry(&self, index: usize) -> Entry<'_> {
        let event = &self.events[index];
        Entry {
            position: event.position,
            in_doubt: event.in_doubt,
            event: &self.snapshots[event.snapshot.clone()],
        }
    }

    pub fn event_time(&self, index: usize) -> i64 {
        self.events[index].time
    }

    pub fn record_kind(&self, index: usize) -> RecordKind {
        self.events[index].record_kind
    }

    pub fn unsettled_indexes(&self) -> impl Iterator<Item = usize> {
        (self.first_unsettled..self.events.len())
            .filter(|&index| self.events[index].state != EventState::Settled)
    }

    pub fn lowest_unsettled_position(&self) -> Option<u64> {
        self.unsettled_indexes().map(|index| self.events[index].position).min()
    }

    pub fn settle_all(&mut self) {
        for index in self.first_unsettled..self.events.len() {
            self.settle(index);
        }
    }

    /// Selects the oldest unsettled records: an isolated one alone, or all up to the next isolated one.
    pub fn start_attempt(&mut self) -> (AttemptId, Records) {
        self.attempt_count = self.attempt_count.wrapping_add(1);
        self.is_in_flight = true;
        let id =
            AttemptId { batch_id: self.id, number: self.attempt_count, is_retry: self.failure_count > 0 };
        let batch = self.seal();
        let is_isolated = |index: usize| self.events[index].state == EventState::Isolated;
        if is_isolated(self.first_unsettled) {
            return (id, Records::isolated(batch, self.first_unsettled as u32));
        }
        let selected = || self.unsettled_indexes().take_while(|&index| !is_isolated(index));
        if selected().count() == self.events.len() {
            return (id, Records::all(batch));
        }
        (id, Records::subset(batch, selected().map(|index| index as u32).collect()))
    }

    /// Returns false for an attempt that was abandoned.
    pub fn finish_attempt(&mut self, attempt: AttemptId) -> bool {
        let is_current = self.is_in_flight && attempt.number == self.attempt_count;
        if is_current {
            self.is_in_flight = false;
        }
        is_current
    }

    pub fn abandon_attempt(&mut self) {
        self.is_in_flight = false;
    }

    /// An abandoned attempt's result also counts, and an event that is settled already is not settled again.
    pub fn apply_result(&mut self, records: &Records, result: SendResult) -> AttemptOutcome {
        let statuses = match result {
            SendResult::Failed(error) => {
                return AttemptOutcome { failure: Some(error), ..Default::default() };
            }
            SendResult::Acknowledged => vec![RecordStatus::Acknowledged; records.len()],
            SendResult::BatchRejected(error) => vec![RecordStatus::BatchRejected(error); records.len()],
            SendResult::PerRecord(statuses) => statuses,
        };
        let mut outcome = AttemptOutcome::default();
        for (attempt_index, status) in statuses.into_iter().enumerate() {
            let index = records.batch_index(attempt_index);
            if self.events[index].state == EventState::Settled {
                continue;
            }
            match status {
                RecordStatus::NotSent => continue,
                RecordStatus::Failed(error) => {
                    outcome.failure.get_or_insert(error);
                    continue;
                }
                RecordStatus::BatchRejected(_) if records.len() > 1 => {
                    self.events[index].state = EventState::Isolated;
                    continue;
                }
                RecordStatus::Acknowledged => outcome.acknowledged.push(index),
                RecordStatus::Unroutable => outcome.unroutable.push(index),
                RecordStatus::Rejected(error) | RecordStatus::BatchRejected(error) => {
                    outcome.rejected.push((index, error));
                }
            }
            self.settle(index);
        }
        outcome
    }

    fn settle(&mut self, index: usize) {
        if self.events[index].state != EventState::Settled {
            self.events[index].state = EventState::Settled;
            self.settled_count += 1;
        }
        while self.events.get(self.first_unsettled).is_some_and(|event| event.state == EventState::Settled) {
            self.first_unsettled += 1;
        }
    }
}
