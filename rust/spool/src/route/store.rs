//! The queues, state and counters of one route.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use crate::journal::batch::RouteId;
use crate::journal::reader::JournalSource;
use crate::journal::write_ahead_log::Journal;
use crate::layout::{
    BACKLOG_DIRECTORY, DEAD_LETTER_DIRECTORY, LAST_ERROR_FILE, RETENTION_ROUTE, ROUTES_DIRECTORY,
    SPILL_DIRECTORY,
};
use crate::log::manifest::Manifest;
use crate::log::recovery::open_log;
use crate::options::WhenFull;
use crate::queue::block_log::BlockLog;
use crate::queue::cursor_queue::{Queue, QueueKind};
use crate::queue::dead_letters::DeadLetterQueue;
use crate::route::drop_stats::DropStats;
use crate::route::spill_queues::SpillQueues;
use crate::volume::Volume;

/// An expired event is deleted with its segment, so at most this much later.
const RETENTION_SEGMENT_AGE: Duration = Duration::from_secs(3600);

/// Whether a route is in the current configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteState {
    Active(WhenFull),
    /// The route keeps its events until it is configured again or they are skipped.
    Removed,
}

/// The part of a route's progress, beyond its queues' cursors, that depends only on fsynced copies.
#[derive(Default)]
pub(crate) struct StableRouteProgress {
    /// The journal's events before this position are not needed, or are durable in the backlog.
    pub copied_before: u64,
    pub tombstones: BTreeSet<u64>,
}

pub struct RouteStore {
    pub id: RouteId,
    pub name: String,
    pub queue: Arc<Queue>,
    pub dead_letters: DeadLetterQueue,
    pub(crate) spill: SpillQueues,
    pub(crate) stable_progress: Mutex<StableRouteProgress>,
    /// Held while events are discarded and counted. Meanwhile the stable progress does not move, so their
    /// segments stay on disk, and no saved state has the new cursors without the count.
    pub(crate) discard_lock: Mutex<()>,
    /// Whether a failed fsync keeps the stable progress from moving.
    pub(crate) is_fsync_failing: AtomicBool,
    /// Compaction has scanned the journal up to this position.
    pub(crate) compacted_before: AtomicU64,
    /// Whether the route holds enough bytes to be held responsible for a full spool.
    pub(crate) is_over_quota: AtomicBool,
    pub(crate) drop_stats: Mutex<DropStats>,
    /// The latest since the spool was opened.
    pub(crate) write_failure_cause: Mutex<Option<String>>,
    pub(crate) rejected_events: AtomicU64,
    state: Mutex<RouteState>,
    is_failing: AtomicBool,
    volume: Arc<Volume>,
    directory: PathBuf,
}

impl RouteStore {
    /// The route starts as [`RouteState::Removed`].
    pub(crate) fn open(
        journal: &Arc<Journal>,
        id: RouteId,
        name: &str,
        manifest: Option<&Manifest>,
    ) -> io::Result<Self> {
        let volume = &journal.log.volume;
        let directory = volume.root.join(ROUTES_DIRECTORY).join(id.index().to_string());
        let backlog = open_log(volume, directory.join(BACKLOG_DIRECTORY), manifest)?;
        let dead_letter_log = open_log(volume, directory.join(DEAD_LETTER_DIRECTORY), manifest)?;
        let max_segment_age = if name == RETENTION_ROUTE { RETENTION_SEGMENT_AGE } else { Duration::MAX };
        let kind = QueueKind::Main(JournalSource::new(journal, id));
        Ok(Self {
            id,
            name: name.into(),
            queue: Arc::new(Queue::new(kind, BlockLog::new(backlog, max_segment_age), String::new())),
            dead_letters: DeadLetterQueue::new(BlockLog::new(dead_letter_log, Duration::MAX)),
            spill: SpillQueues::open(volume, directory.join(SPILL_DIRECTORY), manifest)?,
            stable_progress: Mutex::default(),
            discard_lock: Mutex::default(),
            is_fsync_failing: AtomicBool::new(false),
            compacted_before: AtomicU64::new(0),
            is_over_quota: AtomicBool::new(false),
            drop_stats: Mutex::default(),
            write_failure_cause: Mutex::default(),
            rejected_events: AtomicU64::new(0),
            state: Mutex::new(RouteState::Removed),
            is_failing: AtomicBool::new(false),
            volume: volume.clone(),
            directory,
        })
    }

    pub fn state(&self) -> RouteState {
        *self.state.lock()
    }

    /// Those that are not retired.
    pub fn spill_queues(&self) -> Vec<Arc<Queue>> {
        let mut queues = self.spill.list_all();
        queues.retain(|queue| !queue.is_retired());
        queues
    }

    /// Creates a queue for a partition that stalls while the rest of the route proceeds.
    pub fn create_spill_queue(&self, partition_id: String) -> io::Result<Arc<Queue>> {
        self.spill.create(partition_id)
    }

    /// Stores `text` for a command that inspects the slot after the process has ended. Best effort.
    pub fn save_last_error(&self, text: &str) {
        if let Err(error) = self.write_last_error(text) {
            tracing::debug!(route = %self.name, %error, "Cannot save the route's last error");
        }
    }

    pub fn load_last_error(&self) -> Option<String> {
        String::from_utf8(self.volume.disk.read_file(&self.directory.join(LAST_ERROR_FILE)).ok()?).ok()
    }

    /// The events of transactions that were rejected for this route since the spool was opened.
    pub fn rejected_events(&self) -> u64 {
        self.rejected_events.load(Relaxed)
    }

    /// A failing route's events are copied from the journal to its backlog without delay.
    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Relaxed);
    }

    pub fn drop_stats(&self) -> DropStats {
        self.drop_stats.lock().clone()
    }

    pub fn is_drained(&self) -> bool {
        self.queue.is_drained() && self.spill_queues().iter().all(|queue| queue.is_drained())
    }

    /// Ranges that cover each undelivered event before `before` once, in order within its partition: the spill
    /// queues up to the main cursor, and then the main queue, which still has their later events too.
    pub fn pending_ranges(&self, before: u64) -> Vec<(Arc<Queue>, Range<u64>)> {
        let main_cursor = self.queue.cursor();
        let mut ranges = Vec::new();
        for queue in self.spill_queues() {
            let range = queue.cursor()..main_cursor.min(before);
            ranges.push((queue, range));
        }
        ranges.push((self.queue.clone(), main_cursor..before));
        ranges
    }

    /// The bytes that the route holds outside the journal.
    pub fn bytes(&self) -> u64 {
        self.list_queues().iter().map(|queue| queue.log().byte_count()).sum()
    }

    pub(crate) fn set_state(&self, state: RouteState) {
        *self.state.lock() = state;
    }

    /// Whether nothing is expected to consume the route's events soon.
    pub(crate) fn is_stalled(&self) -> bool {
        self.is_failing.load(Relaxed) || self.state() == RouteState::Removed
    }

    /// The main queue, the dead letters and every spill queue, retired ones included.
    pub(crate) fn list_queues(&self) -> Vec<Arc<Queue>> {
        let mut queues = vec![self.queue.clone(), self.dead_letters.queue.clone()];
        queues.append(&mut self.spill.list_all());
        queues
    }

    /// Compaction has copied what the route needs from the journal before this position.
    pub(crate) fn copied_before(&self) -> u64 {
        self.queue.log().end().max(self.compacted_before.load(Acquire))
    }

    fn write_last_error(&self, text: &str) -> io::Result<()> {
        self.volume.disk.create_directory(&self.directory)?;
        let file = self.volume.disk.open_or_create(&self.directory.join(LAST_ERROR_FILE))?;
        file.write_at(text.as_bytes(), 0)?;
        file.truncate(text.len() as u64)
    }
}
