//! The spill queues of one route: one directory each, for partitions that stall while the others proceed.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::layout::{PARTITION_ID_FILE, format_spill_queue_name, is_spill_queue_name};
use crate::log::manifest::Manifest;
use crate::log::recovery::open_log;
use crate::log::segment_log::{RecoveredSegments, SegmentLog};
use crate::queue::block_log::BlockLog;
use crate::queue::cursor_queue::{Queue, QueueKind};
use crate::volume::Volume;

pub(crate) struct SpillQueues {
    volume: Arc<Volume>,
    directory: PathBuf,
    members: Mutex<Members>,
}

struct Members {
    /// Includes the retired queues that are not deleted yet.
    queues: Vec<Arc<Queue>>,
    /// A new queue starts here, since its consumer may spill events that it read before they were skipped.
    skipped_before: u64,
}

/// A queue, and its cursor just before events were discarded from it.
pub(crate) struct SkippedQueue {
    pub queue: Arc<Queue>,
    pub previous_cursor: u64,
}

impl SpillQueues {
    pub fn open(volume: &Arc<Volume>, directory: PathBuf, manifest: Option<&Manifest>) -> io::Result<Self> {
        let mut queues = Vec::new();
        for queue_directory in volume.disk.list_directories(&directory, is_spill_queue_name)? {
            let log = open_log(volume, queue_directory, manifest)?;
            if log.oldest().is_none() {
                remove_queue_directory(volume, &log.directory);
                continue;
            }
            // Without its id the queue matches no partition, and the engine routes its events again.
            let partition_id =
                volume.disk.read_file(&log.directory.join(PARTITION_ID_FILE)).unwrap_or_else(|error| {
                    tracing::debug!(%error, "Cannot read the partition id of a spill queue");
                    Vec::new()
                });
            queues.push(new_spill_queue(log, String::from_utf8_lossy(&partition_id).into_owned()));
        }
        let members = Mutex::new(Members { queues, skipped_before: 0 });
        Ok(Self { volume: volume.clone(), directory, members })
    }

    pub fn list_all(&self) -> Vec<Arc<Queue>> {
        self.members.lock().queues.clone()
    }

    pub fn create(&self, partition_id: String) -> io::Result<Arc<Queue>> {
        let disk = &self.volume.disk;
        let directory = self.directory.join(format_spill_queue_name(fastrand::u64(..)));
        disk.create_directory(&directory)?;
        let file = disk.open_or_create(&directory.join(PARTITION_ID_FILE));
        if let Err(error) = file.and_then(|file| file.write_at(partition_id.as_bytes(), 0)) {
            remove_queue_directory(&self.volume, &directory);
            return Err(error);
        }
        let log = SegmentLog::new(self.volume.clone(), directory, RecoveredSegments::default());
        let queue = new_spill_queue(log, partition_id);
        let mut members = self.members.lock();
        queue.drop_before(members.skipped_before);
        members.queues.push(queue.clone());
        Ok(queue)
    }

    /// Forgets a retired queue whose segments have been deleted.
    pub fn remove(&self, queue: &Arc<Queue>) {
        remove_queue_directory(&self.volume, &queue.log().directory);
        self.members.lock().queues.retain(|member| !Arc::ptr_eq(member, queue));
    }

    /// Discards the events before `position` from all present and future queues.
    pub fn skip_before(&self, position: u64) -> Vec<SkippedQueue> {
        let mut members = self.members.lock();
        members.skipped_before = members.skipped_before.max(position);
        let mut skipped = Vec::new();
        for queue in members.queues.iter().filter(|queue| !queue.is_retired()) {
            skipped.push(SkippedQueue { queue: queue.clone(), previous_cursor: queue.drop_before(position) });
        }
        skipped
    }
}

fn new_spill_queue(log: SegmentLog, partition_id: String) -> Arc<Queue> {
    Arc::new(Queue::new(QueueKind::Spill, BlockLog::new(log, Duration::MAX), partition_id))
}

/// A directory that stays behind has no segments, so the next start-up tries again.
fn remove_queue_directory(volume: &Volume, directory: &Path) {
    let removed = volume.disk.remove_file_if_present(&directory.join(PARTITION_ID_FILE));
    if let Err(error) = removed.and_then(|()| volume.disk.remove_directory_if_empty(directory)) {
        tracing::debug!(%error, "Cannot delete the directory of a spill queue");
    }
}
