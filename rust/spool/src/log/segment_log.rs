//! The ordered list of a log's segments, and the operations that change it.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use parking_lot::{Mutex, RwLock};

use crate::disk::traits::File;
use crate::layout::SegmentName;
use crate::log::fsync::PendingFsync;
use crate::log::manifest::{LogManifest, ManifestEntry};
use crate::log::scanner::Scanner;
use crate::log::segment::Segment;
use crate::volume::Volume;

/// The open file of the active segment. Its owner is the log's only writer.
pub(crate) struct SegmentWriter {
    pub segment: Arc<Segment>,
    pub file: Box<dyn File>,
}

/// What recovery has found in a log's directory.
#[derive(Default)]
pub(crate) struct RecoveredSegments {
    pub segments: Vec<Arc<Segment>>,
    pub pending_fsyncs: Vec<PendingFsync>,
    pub end: u64,
    pub durable_end: u64,
}

pub(crate) struct SegmentLog {
    pub volume: Arc<Volume>,
    pub directory: PathBuf,
    /// The directory relative to the slot. It names the log in the state file.
    pub key: String,
    segments: RwLock<VecDeque<Arc<Segment>>>,
    /// It never decreases, so a planned deletion cannot include a segment that is created later.
    next_number: AtomicU32,
    end: AtomicU64,
    durable_end: AtomicU64,
    /// Separate from `pending_fsyncs`, so that a writer never waits for an fsync.
    new_segments: Mutex<Vec<PendingFsync>>,
    pending_fsyncs: Mutex<Vec<PendingFsync>>,
    are_parents_durable: AtomicBool,
}

impl SegmentLog {
    pub fn new(volume: Arc<Volume>, directory: PathBuf, recovered: RecoveredSegments) -> Self {
        let segments = recovered.segments;
        volume.used_bytes.fetch_add(segments.iter().map(|segment| segment.length()).sum(), Relaxed);
        Self {
            key: get_log_key(&volume, &directory),
            volume,
            directory,
            next_number: AtomicU32::new(segments.last().map_or(1, |newest| newest.number.saturating_add(1))),
            end: AtomicU64::new(recovered.end),
            durable_end: AtomicU64::new(recovered.durable_end),
            new_segments: Mutex::default(),
            pending_fsyncs: Mutex::new(recovered.pending_fsyncs),
            are_parents_durable: AtomicBool::new(false),
            segments: RwLock::new(segments.into()),
        }
    }

    /// The position after the last event.
    pub fn end(&self) -> u64 {
        self.end.load(Acquire)
    }

    /// Makes the next event's position at least `position`.
    pub fn advance_end(&self, position: u64) {
        self.end.fetch_max(position, Release);
    }

    pub fn next_number(&self) -> u32 {
        self.next_number.load(Acquire)
    }

    pub fn byte_count(&self) -> u64 {
        self.segments.read().iter().map(|segment| segment.length()).sum()
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<Arc<Segment>> {
        self.segments.read().iter().cloned().collect()
    }

    pub fn oldest(&self) -> Option<Arc<Segment>> {
        self.segments.read().front().cloned()
    }

    pub fn newest(&self) -> Option<Arc<Segment>> {
        self.segments.read().back().cloned()
    }

    /// The segment that holds `position`, or the oldest if that one has been deleted.
    pub fn find_by_position(&self, position: u64) -> Option<Arc<Segment>> {
        let segments = self.segments.read();
        let index = segments.partition_point(|segment| segment.first_position <= position);
        segments.get(index.saturating_sub(1)).cloned()
    }

    pub fn find_by_number(&self, number: u32) -> Option<Arc<Segment>> {
        let segments = self.segments.read();
        let index = segments.binary_search_by_key(&number, |segment| segment.number).ok()?;
        Some(segments[index].clone())
    }

    /// The first segment whose number is greater than `number`.
    pub fn find_successor(&self, number: u32) -> Option<Arc<Segment>> {
        let segments = self.segments.read();
        segments.get(segments.partition_point(|segment| segment.number <= number)).cloned()
    }

    /// Returns `None` if the segment's file is absent.
    pub fn open_scanner(&self, segment: &Arc<Segment>) -> io::Result<Option<Scanner>> {
        Scanner::open(&self.volume, segment, self.find_successor(segment.number).as_deref())
    }

    /// Seals the active segment and starts the next. `initialize` writes its first bytes and returns their
    /// length. After an error the previous segment is still active.
    pub fn create_segment(
        &self,
        initialize: impl FnOnce(&SegmentWriter) -> io::Result<u64>,
    ) -> io::Result<SegmentWriter> {
        let disk = &self.volume.disk;
        disk.create_directory(&self.directory)?;
        let name =
            SegmentName { number: self.next_number(), first_position: self.end(), salt: fastrand::u32(..) };
        let segment = Arc::new(Segment::new(&self.directory, name));
        let writer = SegmentWriter { file: disk.open_or_create(&segment.path)?, segment: segment.clone() };
        let length = match initialize(&writer) {
            Ok(length) => length,
            Err(error) => {
                if let Err(error) = disk.remove_file(&segment.path) {
                    tracing::debug!(%error, "Cannot delete a segment that failed to initialize");
                }
                return Err(error);
            }
        };
        segment.set_length(length);
        self.volume.used_bytes.fetch_add(length, Relaxed);
        if let Some(previous) = self.newest() {
            previous.seal();
        }
        self.segments.write().push_back(segment.clone());
        self.next_number.store(name.number.saturating_add(1), Release);
        self.new_segments.lock().push(PendingFsync::for_new_segment(segment));
        Ok(writer)
    }

    /// Appends whole records. After a failure, the next append overwrites what this one left.
    pub fn append(&self, writer: &SegmentWriter, records: &[u8], end: u64) -> io::Result<()> {
        let offset = writer.segment.length();
        writer.file.write_at(records, offset)?;
        writer.segment.set_length(offset + records.len() as u64);
        self.end.store(end, Release);
        self.volume.used_bytes.fetch_add(records.len() as u64, Relaxed);
        Ok(())
    }

    /// Makes everything that has been appended durable.
    pub fn fsync(&self) -> io::Result<()> {
        let mut pending_fsyncs = self.pending_fsyncs.lock();
        let end = self.end();
        pending_fsyncs.append(&mut self.new_segments.lock());
        let mut result = Ok(());
        for mut pending in std::mem::take(&mut *pending_fsyncs) {
            if pending.segment.is_deleted.load(Acquire) {
                continue;
            }
            match pending.fsync(&self.volume, || self.fsync_directories()) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => result = Err(error),
            }
            pending_fsyncs.push(pending);
        }
        if result.is_ok() {
            self.durable_end.store(end, Release);
        }
        result
    }

    fn fsync_directories(&self) -> io::Result<()> {
        self.volume.fsync_directory(&self.directory)?;
        if !self.are_parents_durable.load(Relaxed) {
            let parents = self.directory.ancestors().skip(1);
            for parent in parents.take_while(|parent| parent.starts_with(&self.volume.root)) {
                self.volume.fsync_directory(parent)?;
            }
            self.are_parents_durable.store(true, Relaxed);
        }
        Ok(())
    }

    /// Lists the durable prefix of the log, from the segment `first_number` on.
    pub fn build_manifest(&self, first_number: u32) -> LogManifest {
        let mut manifest = LogManifest { end: self.durable_end.load(Acquire), segments: Vec::new() };
        for segment in self.segments.read().iter().filter(|segment| segment.number >= first_number) {
            if let Some(entry) = ManifestEntry::from_segment(segment) {
                manifest.segments.push(entry);
            }
            // Recovery keeps what is listed, so nothing may be listed after bytes that a crash can lose.
            if segment.durable_length() < segment.length() && !segment.is_corrupt.load(Relaxed) {
                break;
            }
        }
        manifest
    }

    /// Deletes the segments numbered below `number`, oldest first.
    pub fn delete_before(&self, number: u32) -> io::Result<()> {
        loop {
            let Some(oldest) = self.segments.write().pop_front_if(|oldest| oldest.number < number) else {
                return Ok(());
            };
            oldest.is_deleted.store(true, Release);
            if let Err(error) = self.volume.disk.remove_file_if_present(&oldest.path) {
                self.segments.write().push_front(oldest);
                return Err(error);
            }
            self.volume.used_bytes.fetch_sub(oldest.length(), Relaxed);
        }
    }

    /// Shortens the newest segment to `length` bytes, whose events end at `end`, or deletes it if `length`
    /// is zero. Only for a log that is not in use yet.
    pub fn truncate_newest(&self, length: u64, end: u64) -> io::Result<()> {
        let Some(newest) = self.newest() else { return Ok(()) };
        if length == 0 {
            self.volume.disk.remove_file_if_present(&newest.path)?;
            newest.is_deleted.store(true, Release);
            self.segments.write().pop_back();
        } else if length < newest.length() {
            self.volume.disk.open(&newest.path)?.truncate(length)?;
        }
        self.volume.used_bytes.fetch_sub(newest.length() - length, Relaxed);
        newest.set_length(length);
        newest.set_durable_length(newest.durable_length().min(length));
        let end = if self.newest().is_some() { end } else { 0 };
        self.end.store(end, Release);
        self.durable_end.fetch_min(end, Release);
        Ok(())
    }
}

pub(crate) fn get_log_key(volume: &Volume, directory: &Path) -> String {
    directory.strip_prefix(&volume.root).unwrap_or(directory).to_string_lossy().into_owned()
}
