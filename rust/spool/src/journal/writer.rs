//! Appends batches and markers to the journal, and assigns positions. It runs under the journal's lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::journal::active_segment::ActiveSegment;
use crate::journal::batch::{WriteBatch, iterate_routes};
use crate::journal::checkpoint::{Checkpoint, JournalIdentity};
use crate::journal::route_index::{IndexEntry, RouteIndex};
use crate::journal::transaction::{
    MARKER_BYTES, PreparedBatch, TransactionId, TransactionOutcome, TransactionTable,
};
use crate::log::record::{RecordEncoder, RecordKind};
use crate::log::segment_log::SegmentLog;

const MAX_IDLE_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteMode {
    /// The events get their positions from a later marker.
    Prepare,
    /// The events get their positions at once.
    Publish,
}

pub(crate) struct JournalWriter {
    pub transactions: TransactionTable,
    identity: JournalIdentity,
    /// Indexed by route id.
    route_indexes: Vec<Arc<RouteIndex>>,
    active: Option<ActiveSegment>,
    /// Whether `identity` has a route that the active segment's checkpoint lacks.
    is_checkpoint_stale: bool,
    buffer: Vec<u8>,
}

impl JournalWriter {
    pub fn new(identity: JournalIdentity, transactions: TransactionTable, journal_end: u64) -> Self {
        let route_count = identity.routes.len();
        let route_indexes =
            (0..route_count).map(|_| Arc::new(RouteIndex::new(journal_end, route_count))).collect();
        Self {
            transactions,
            identity,
            route_indexes,
            active: None,
            is_checkpoint_stale: false,
            buffer: Vec::new(),
        }
    }

    pub fn identity(&self) -> &JournalIdentity {
        &self.identity
    }

    pub fn route_indexes(&self) -> &[Arc<RouteIndex>] {
        &self.route_indexes
    }

    /// Assigns ids to the new ones among `names`, and writes a checkpoint that lists them. After an error
    /// the ids stay assigned, and the next call writes the checkpoint.
    pub fn register_routes(&mut self, log: &SegmentLog, names: &[&str]) -> io::Result<()> {
        for &name in names {
            if !self.identity.routes.iter().any(|known| known == name) {
                self.identity.routes.push(name.into());
                self.route_indexes.push(Arc::new(RouteIndex::new(log.end(), self.identity.routes.len())));
                self.is_checkpoint_stale = true;
            }
        }
        if self.is_checkpoint_stale {
            for index in &self.route_indexes {
                index.reset(log.end(), self.route_indexes.len());
            }
            self.rotate_segment(log)?;
        }
        Ok(())
    }

    /// Starts a new segment if the active one is corrupt, or has records and is full or `max_age` old.
    pub fn rotate_if_due(&mut self, log: &SegmentLog, max_age: Duration) -> io::Result<()> {
        let is_due = self.active.as_ref().is_none_or(|active| {
            let segment = active.segment();
            let is_expired = segment.created.elapsed() >= max_age;
            segment.is_corrupt.load(Relaxed) || (active.has_records() && (is_expired || self.is_full(log)))
        });
        if is_due { self.rotate_segment(log) } else { Ok(()) }
    }

    /// Writes the pending markers and `batch` with one system call.
    pub fn write_batch(
        &mut self,
        log: &SegmentLog,
        mode: WriteMode,
        batch: &WriteBatch,
    ) -> io::Result<TransactionId> {
        if self.active.is_none() {
            self.rotate_segment(log)?;
        } else if self.is_full(log)
            && let Err(error) = self.rotate_segment(log)
        {
            tracing::debug!(%error, "Cannot rotate the journal; appending to the full segment");
        }
        let start = log.end();
        let active = self.active.as_mut().expect("a segment has been created");
        let mut encoder =
            RecordEncoder::new(&mut self.buffer, active.segment().salt, active.segment().length());
        let mut end = encode_markers(&mut encoder, &self.transactions, &self.route_indexes, start);
        if encoder.offset() > u64::from(u32::MAX) {
            let path = active.segment().path.display();
            return Err(io::Error::other(format!(
                "cannot append to {path}: it exceeds 4 GiB and rotation fails"
            )));
        }
        let id = TransactionId::new(active.segment().number, encoder.offset());
        match mode {
            WriteMode::Prepare => encoder.push(RecordKind::Prepare, end, batch.payload()),
            WriteMode::Publish => {
                end += u64::from(batch.event_count());
                set_route_ends(&self.route_indexes, batch.route_set(), end);
                encoder.push(RecordKind::Events, end, batch.payload());
            }
        }
        let future_marker_bytes = (self.transactions.open.len() as u64 + 1) * MARKER_BYTES;
        active.reserve(encoder.offset() + future_marker_bytes, batch.bypasses_quota)?;
        active.append(log, &self.buffer, end)?;
        self.complete_markers(start);
        self.complete_batch(id, mode, batch, end);
        Ok(id)
    }

    pub fn write_markers(&mut self, log: &SegmentLog) -> io::Result<()> {
        if self.transactions.decided.is_empty() {
            return Ok(());
        }
        if self.active.is_none() {
            self.rotate_segment(log)?;
        }
        let start = log.end();
        let active = self.active.as_mut().expect("a segment has been created");
        let mut encoder =
            RecordEncoder::new(&mut self.buffer, active.segment().salt, active.segment().length());
        let end = encode_markers(&mut encoder, &self.transactions, &self.route_indexes, start);
        active.append(log, &self.buffer, end)?;
        self.complete_markers(start);
        Ok(())
    }

    fn is_full(&self, log: &SegmentLog) -> bool {
        self.active.as_ref().is_some_and(|active| active.segment().length() >= log.volume.segment_bytes)
    }

    fn rotate_segment(&mut self, log: &SegmentLog) -> io::Result<()> {
        let checkpoint =
            Checkpoint { identity: self.identity.clone(), open_transactions: self.transactions.list_ids() };
        self.active = Some(ActiveSegment::create(log, &checkpoint, self.active.is_some())?);
        self.is_checkpoint_stale = false;
        Ok(())
    }

    /// Indexes the transactions whose markers have just been written, from the position `start` on.
    fn complete_markers(&mut self, start: u64) {
        let mut end = start;
        for transaction in self.transactions.decided.drain(..) {
            if transaction.outcome.is_delivered() {
                end += u64::from(transaction.batch.event_count);
                let in_doubt = transaction.outcome == TransactionOutcome::InDoubt;
                let entry = IndexEntry { end, transaction: transaction.id, in_doubt };
                add_index_entry(&self.route_indexes, &transaction.batch.route_set, entry);
            }
        }
        self.buffer.clear();
        self.buffer.shrink_to(MAX_IDLE_BUFFER_BYTES);
    }

    fn complete_batch(&mut self, id: TransactionId, mode: WriteMode, batch: &WriteBatch, end: u64) {
        match mode {
            WriteMode::Prepare => {
                let prepared =
                    PreparedBatch { event_count: batch.event_count(), route_set: batch.route_set().into() };
                self.transactions.open.insert(id, prepared);
            }
            WriteMode::Publish => {
                let entry = IndexEntry { end, transaction: id, in_doubt: false };
                add_index_entry(&self.route_indexes, batch.route_set(), entry);
            }
        }
    }
}

/// Assigns positions from `start` on to the decided transactions, and returns the position after them.
fn encode_markers(
    encoder: &mut RecordEncoder,
    transactions: &TransactionTable,
    route_indexes: &[Arc<RouteIndex>],
    start: u64,
) -> u64 {
    let mut end = start;
    for transaction in &transactions.decided {
        if transaction.outcome.is_delivered() {
            end += u64::from(transaction.batch.event_count);
            set_route_ends(route_indexes, &transaction.batch.route_set, end);
        }
        encoder.push(transaction.outcome.marker_kind(), end, &transaction.id.to_marker_payload());
    }
    end
}

fn set_route_ends(route_indexes: &[Arc<RouteIndex>], route_set: &[u8], end: u64) {
    for index in select_indexes(route_indexes, route_set) {
        index.set_end(end);
    }
}

fn add_index_entry(route_indexes: &[Arc<RouteIndex>], route_set: &[u8], entry: IndexEntry) {
    // A single route has no other route's events to skip.
    if route_indexes.len() > 1 {
        for index in select_indexes(route_indexes, route_set) {
            index.push(entry);
        }
    }
}

fn select_indexes<'a>(
    route_indexes: &'a [Arc<RouteIndex>],
    route_set: &[u8],
) -> impl Iterator<Item = &'a Arc<RouteIndex>> {
    iterate_routes(route_set).filter_map(|route| route_indexes.get(route.index()))
}
