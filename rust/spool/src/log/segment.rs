//! The metadata of one segment file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::disk::traits::{Disk, none_if_absent};
use crate::layout::SegmentName;

pub(crate) struct Segment {
    pub number: u32,
    pub first_position: u64,
    pub salt: u32,
    pub path: PathBuf,
    /// When this process created or opened the segment.
    pub created: Instant,
    /// The number of events in a queue's segment, once it is sealed and counted.
    pub event_count: OnceLock<u64>,
    /// Whether the segment has been counted as corrupt, by this process or an earlier one.
    pub is_corrupt: AtomicBool,
    /// Whether the spool itself has deleted the file.
    pub is_deleted: AtomicBool,
    length: AtomicU64,
    durable_length: AtomicU64,
    torn_from: AtomicU64,
    is_sealed: AtomicBool,
    read_failures: Mutex<Option<FailureStreak>>,
}

struct FailureStreak {
    first: Instant,
    latest: Instant,
}

impl Segment {
    pub fn new(directory: &Path, name: SegmentName) -> Self {
        Self {
            number: name.number,
            first_position: name.first_position,
            salt: name.salt,
            path: directory.join(name.to_string()),
            created: Instant::now(),
            event_count: OnceLock::new(),
            is_corrupt: AtomicBool::new(false),
            is_deleted: AtomicBool::new(false),
            length: AtomicU64::new(0),
            durable_length: AtomicU64::new(0),
            torn_from: AtomicU64::new(u64::MAX),
            is_sealed: AtomicBool::new(false),
            read_failures: Mutex::default(),
        }
    }

    /// Readers stop at this offset, so they never see a write in progress.
    pub fn length(&self) -> u64 {
        self.length.load(Acquire)
    }

    pub fn set_length(&self, length: u64) {
        self.length.store(length, Release);
    }

    /// The length of the prefix that has been fsynced. It is zero until the directory has been fsynced too.
    pub fn durable_length(&self) -> u64 {
        self.durable_length.load(Acquire)
    }

    pub fn set_durable_length(&self, length: u64) {
        self.durable_length.store(length, Release);
    }

    /// An invalid record before this offset is corruption. From it on, it is a write that a crash tore.
    pub fn torn_from(&self) -> u64 {
        self.torn_from.load(Acquire)
    }

    pub fn set_torn_from(&self, offset: u64) {
        self.torn_from.store(offset, Release);
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed.load(Acquire)
    }

    /// Declares that nothing more will be appended.
    pub fn seal(&self) {
        self.is_sealed.store(true, Release);
    }

    /// Returns how long reads have been failing. A pause of more than `max_pause` starts a new streak.
    pub fn record_read_failure(&self, max_pause: Duration) -> Duration {
        let now = Instant::now();
        let mut failures = self.read_failures.lock();
        failures.take_if(|streak| now.duration_since(streak.latest) > max_pause);
        let streak = failures.get_or_insert(FailureStreak { first: now, latest: now });
        streak.latest = now;
        now.duration_since(streak.first)
    }
}

/// The segment files in `directory`, oldest first and sealed, each with its file size as its length.
pub(crate) fn list_segments(disk: &dyn Disk, directory: &Path) -> io::Result<Vec<Arc<Segment>>> {
    let mut names: Vec<_> =
        disk.list(directory)?.iter().filter_map(|name| SegmentName::parse(name)).collect();
    names.sort();
    let mut segments = Vec::new();
    for name in names {
        let segment = Segment::new(directory, name);
        if let Some(metadata) = none_if_absent(disk.read_metadata(&segment.path))?
            && !metadata.is_directory
        {
            segment.set_length(metadata.length);
            segment.seal();
            segments.push(Arc::new(segment));
        }
    }
    Ok(segments)
}
