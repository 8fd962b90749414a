//! What all logs of one slot share: the disk, the size limit of a segment, and counters.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::disk::traits::{Disk, File};
use crate::histogram::FsyncHistogram;

pub(crate) struct Volume {
    pub disk: Arc<dyn Disk>,
    /// The slot's directory.
    pub root: PathBuf,
    /// A segment is sealed at this size.
    pub segment_bytes: u64,
    /// The total length of all segments.
    pub used_bytes: AtomicU64,
    /// Its lock also guards each segment's `is_corrupt` flag, so that a saved state has both or neither.
    pub corrupt_segments: Mutex<u64>,
    /// How long reads of a segment must keep failing before its unreadable pages count as corrupt.
    /// It is zero during recovery, which cannot wait.
    pub read_failure_timeout: Mutex<Duration>,
    /// Set while a read-only view does work that another process's clean-up cannot invalidate.
    pub ignores_missing_segments: AtomicBool,
    pub fsync_durations: FsyncHistogram,
}

impl Volume {
    pub fn new(disk: Arc<dyn Disk>, root: PathBuf, segment_bytes: u64) -> Self {
        Self {
            disk,
            root,
            segment_bytes,
            used_bytes: AtomicU64::new(0),
            corrupt_segments: Mutex::new(0),
            read_failure_timeout: Mutex::new(Duration::ZERO),
            ignores_missing_segments: AtomicBool::new(false),
            fsync_durations: FsyncHistogram::new(),
        }
    }

    pub fn fsync_file(&self, file: &dyn File) -> io::Result<()> {
        self.time_fsync(|| file.fsync())
    }

    pub fn fsync_directory(&self, directory: &Path) -> io::Result<()> {
        self.time_fsync(|| self.disk.fsync_directory(directory))
    }

    fn time_fsync(&self, fsync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let started = Instant::now();
        let result = fsync();
        self.fsync_durations.record(started.elapsed());
        result
    }
}
