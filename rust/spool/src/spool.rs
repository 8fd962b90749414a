//! The public interface of an open slot.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::admission::{self, SpoolFullError};
use crate::backlog_stats::{self, BacklogStats};
use crate::context::SpoolContext;
use crate::disk::read_only::ReadOnlyDisk;
use crate::disk::real::RealDisk;
use crate::disk::traits::Disk;
use crate::histogram::FsyncDurations;
use crate::journal::batch::WriteBatch;
use crate::journal::transaction::{TransactionId, TransactionOutcome};
use crate::journal::writer::WriteMode;
use crate::layout::RETENTION_ROUTE;
use crate::options::{SpoolOptions, WhenFull};
use crate::quota::{FULL_PERCENT, OverflowCause};
use crate::route::store::RouteStore;
use crate::slot::Slot;
use crate::{compaction, discard, recovery, route_table, sync};

pub struct Spool {
    pub(crate) context: SpoolContext,
}

impl Spool {
    pub fn open(slot: &Slot, options: &SpoolOptions) -> io::Result<Self> {
        Self::open_on_disk(Arc::new(RealDisk), slot.path.clone(), options)
    }

    /// A view of the slot as it is now, without its lock. Nothing is written.
    pub fn open_read_only(slot: &Path, options: &SpoolOptions) -> io::Result<Self> {
        Self::open_on_disk(Arc::new(ReadOnlyDisk), slot.into(), options)
    }

    pub(crate) fn open_on_disk(
        disk: Arc<dyn Disk>,
        root: PathBuf,
        options: &SpoolOptions,
    ) -> io::Result<Self> {
        Ok(Self { context: recovery::open_spool(disk, root, options)? })
    }

    /// The active and the removed routes, in order of id.
    pub fn routes(&self) -> Vec<Arc<RouteStore>> {
        self.context.routes.load().iter().filter(|route| route.name != RETENTION_ROUTE).cloned().collect()
    }

    pub fn route(&self, name: &str) -> Option<Arc<RouteStore>> {
        let routes = self.context.routes.load();
        routes.iter().find(|route| route.name == name && name != RETENTION_ROUTE).cloned()
    }

    /// Makes `routes` the active ones, while other threads write. A new name starts from the current end, a
    /// known name resumes with its backlog, and a missing name becomes removed and keeps its events. A
    /// [`WriteBatch`] that began earlier stays valid.
    ///
    /// Adding a name waits for an fsync. After an error, no route has changed.
    pub fn set_routes(&self, routes: &[(String, WhenFull)]) -> io::Result<()> {
        route_table::set_routes(&self.context, routes)
    }

    /// The internal route whose undelivered events are the retained ones.
    pub fn retained(&self) -> Option<&Arc<RouteStore>> {
        self.context.retention.store.as_ref()
    }

    /// For a slot that no process will maintain, where retained events would never expire.
    pub fn discard_retained(&self) {
        self.context.retention.discard_all();
    }

    /// The position after the last event that can be read.
    pub fn end(&self) -> u64 {
        self.context.journal.log.end()
    }

    /// Excludes the retained events, which are evicted when space is needed.
    pub fn used_bytes(&self) -> u64 {
        self.context.used_bytes()
    }

    /// The spool is full when it uses this many bytes.
    pub fn capacity(&self) -> u64 {
        self.context.quota.watermark(FULL_PERCENT)
    }

    /// How many segments have been found corrupt or missing in the slot's lifetime.
    pub fn corrupt_segments(&self) -> u64 {
        *self.context.volume.corrupt_segments.lock()
    }

    /// The part of [`corrupt_segments`](Self::corrupt_segments) that this instance has found, while opening or
    /// since.
    pub fn new_corrupt_segments(&self) -> u64 {
        self.corrupt_segments() - self.context.previous_corrupt_segments
    }

    pub fn fsync_durations(&self) -> FsyncDurations {
        self.context.volume.fsync_durations.snapshot()
    }

    /// Whether deleting the slot would lose nothing but delivered events.
    pub fn is_empty(&self) -> bool {
        let is_route_empty = |route: &Arc<RouteStore>| {
            let drop_stats = route.drop_stats();
            let has_lost_events = drop_stats.dropped.events + drop_stats.write_failed.events > 0;
            route.is_drained() && route.dead_letters.count() == 0 && !has_lost_events
        };
        !self.context.journal.has_unfinished_transactions()
            && self.corrupt_segments() == 0
            && self.routes().iter().all(is_route_empty)
    }

    /// Empties `batch` for a new transaction.
    pub fn begin_batch(&self, batch: &mut WriteBatch) {
        batch.reset(self.context.routes.load().len(), self.context.retention.route_id());
    }

    /// Stores a transaction's events before it commits. A returned id must be passed to exactly one of
    /// [`commit`](Self::commit), [`mark_in_doubt`](Self::mark_in_doubt) and [`rollback`](Self::rollback).
    pub fn prepare(&self, batch: &mut WriteBatch) -> Result<Option<TransactionId>, SpoolFullError> {
        admission::write_batch(&self.context, WriteMode::Prepare, batch)
    }

    /// Readers see the events after the next write or [`flush`](Self::flush).
    pub fn commit(&self, id: TransactionId) {
        self.context.journal.queue_outcome(id, TransactionOutcome::Committed);
    }

    /// Like [`commit`](Self::commit), for a transaction whose outcome is unknown.
    pub fn mark_in_doubt(&self, id: TransactionId) {
        self.context.journal.queue_outcome(id, TransactionOutcome::InDoubt);
    }

    pub fn rollback(&self, id: TransactionId) {
        self.context.journal.queue_outcome(id, TransactionOutcome::RolledBack);
        self.flush();
    }

    /// Stores events that belong to no open transaction, and that therefore cannot be rejected.
    pub fn publish(&self, batch: &mut WriteBatch) {
        batch.bypasses_quota = true;
        let result = admission::write_batch(&self.context, WriteMode::Publish, batch);
        debug_assert!(result.is_ok(), "a batch that bypasses the quota is never rejected");
    }

    /// Writes the queued markers. If that fails they stay queued, and [`sync`](Self::sync) reports the error.
    pub fn flush(&self) {
        if let Err(error) = self.context.journal.flush() {
            tracing::debug!(%error, "Cannot write the queued commit markers");
        }
    }

    /// Applies each route's `when-full` to events that cannot be stored: rejects the batch, or counts them.
    pub fn handle_overflow(
        &self,
        batch: &mut WriteBatch,
        cause: OverflowCause,
    ) -> Result<(), SpoolFullError> {
        admission::handle_overflow(&self.context, batch, cause)
    }

    /// Makes events durable, then saves the cursors, then deletes the segments that they have passed. One
    /// queue's failure does not stop the steps for other routes. The first error is returned.
    pub fn sync(&self) -> io::Result<()> {
        sync::sync(&self.context)
    }

    /// Seals the journal's segment at `max_segment_age`, copies lagging routes to their backlogs, expires
    /// retained events, and applies `drop-oldest`.
    pub fn compact(&self, max_segment_age: Duration) -> io::Result<()> {
        compaction::compact(&self.context, max_segment_age)
    }

    /// For each of `routes`, its undelivered events before the position `before`, or all of them.
    pub fn count_backlog(
        &self,
        routes: &[Arc<RouteStore>],
        before: Option<u64>,
    ) -> io::Result<Vec<BacklogStats>> {
        let volume = &self.context.volume;
        // The process that holds a view's slot deletes only delivered events, which are not to be counted.
        volume.ignores_missing_segments.store(volume.disk.is_read_only(), Relaxed);
        let result = backlog_stats::count_backlog(&self.context, routes, before);
        volume.ignores_missing_segments.store(false, Relaxed);
        result
    }

    /// Discards the route's undelivered events before the position `before`, and returns exactly their number.
    /// An error means that nothing was discarded.
    pub fn skip(&self, route: &Arc<RouteStore>, before: u64) -> io::Result<u64> {
        discard::skip_events(&self.context, route, before)
    }
}
