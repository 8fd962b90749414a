//! The journal as its threads share it.
//!
//! A commit costs no system call of its own: its marker is queued, and is written with the next batch or
//! flush. If the process dies first, recovery delivers the transaction as in doubt.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::journal::batch::{RouteId, WriteBatch};
use crate::journal::checkpoint::{Checkpoint, JournalIdentity};
use crate::journal::route_index::RouteIndex;
use crate::journal::transaction::{TransactionId, TransactionOutcome, TransactionTable};
use crate::journal::writer::{JournalWriter, WriteMode};
use crate::log::segment_log::SegmentLog;

pub(crate) struct Journal {
    pub log: SegmentLog,
    writer: Mutex<JournalWriter>,
    /// Separate from `writer`, so that a commit never waits for another thread's write.
    queued_outcomes: Mutex<Vec<(TransactionId, TransactionOutcome)>>,
}

impl Journal {
    pub fn new(log: SegmentLog, identity: JournalIdentity, transactions: TransactionTable) -> Self {
        let writer = JournalWriter::new(identity, transactions, log.end());
        Self { log, writer: Mutex::new(writer), queued_outcomes: Mutex::default() }
    }

    pub fn identity(&self) -> JournalIdentity {
        self.writer.lock().identity().clone()
    }

    pub fn route_index(&self, route: RouteId) -> Arc<RouteIndex> {
        self.writer.lock().route_indexes()[route.index()].clone()
    }

    /// Gives each of `names` an id, and makes that durable. No event may refer to a new id before this
    /// succeeds, since after a power cut the id could be assigned to another name.
    pub fn register_routes(&self, names: &[&str]) -> io::Result<()> {
        self.writer.lock().register_routes(&self.log, names)?;
        self.log.fsync()
    }

    /// Writes `batch` after the marker of every outcome that has been queued so far.
    pub fn write_batch(&self, mode: WriteMode, batch: &WriteBatch) -> io::Result<TransactionId> {
        self.lock_writer().write_batch(&self.log, mode, batch)
    }

    pub fn queue_outcome(&self, id: TransactionId, outcome: TransactionOutcome) {
        self.queued_outcomes.lock().push((id, outcome));
    }

    /// Writes the queued markers. After an error they stay queued.
    pub fn flush(&self) -> io::Result<()> {
        self.lock_writer().write_markers(&self.log)
    }

    /// Seals the active segment if it has records and is full or `max_age` old, so that it can be deleted.
    pub fn rotate_if_due(&self, max_age: Duration) -> io::Result<()> {
        self.writer.lock().rotate_if_due(&self.log, max_age)
    }

    /// Marks the oldest open transaction as in doubt once its segment has been sealed for `timeout`, since
    /// it keeps that segment and all later ones from being deleted.
    pub fn expire_open_transactions(&self, timeout: Duration) {
        let mut writer = self.lock_writer();
        let Some(&oldest) = writer.transactions.open.keys().next() else { return };
        let successor = self.log.find_successor(oldest.segment_number());
        if successor.is_some_and(|successor| successor.created.elapsed() >= timeout) {
            tracing::warn!(
                ?timeout,
                "Transaction has no outcome; its events are delivered with indoubt=true"
            );
            writer.transactions.decide(oldest, TransactionOutcome::InDoubt);
        }
    }

    /// The transactions that will be delivered, and have no positions because their markers are not written.
    pub fn list_unpositioned_transactions(&self) -> Vec<TransactionId> {
        let writer = self.writer.lock();
        let delivered = writer.transactions.decided.iter().filter(|decided| decided.outcome.is_delivered());
        delivered.map(|decided| decided.id).collect()
    }

    pub fn has_unfinished_transactions(&self) -> bool {
        !self.writer.lock().transactions.is_empty()
    }

    /// The number of the oldest segment that the events from `position` on need.
    pub fn find_first_needed_segment(&self, position: u64) -> io::Result<u32> {
        let Some(segment) = self.log.find_by_position(position) else { return Ok(0) };
        if self.log.oldest().is_none_or(|oldest| oldest.number == segment.number) {
            return Ok(0);
        }
        // Without the checkpoint, any older segment may hold a prepare record that is still needed.
        let Some(checkpoint) = Checkpoint::read(&self.log.volume, &segment)? else { return Ok(0) };
        Ok(checkpoint.open_transactions.first().map_or(segment.number, |oldest| oldest.segment_number()))
    }

    /// Locks the writer, and hands it the queued outcomes.
    fn lock_writer(&self) -> MutexGuard<'_, JournalWriter> {
        let mut writer = self.writer.lock();
        for (id, outcome) in self.queued_outcomes.lock().drain(..) {
            writer.transactions.decide(id, outcome);
        }
        writer
    }
}
