//! Counts and logs corrupt and missing segments, each once.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::layout::QUARANTINE_DIRECTORY;
use crate::log::segment::Segment;
use crate::volume::Volume;

/// Reports invalid or truncated content, and copies the file to the quarantine directory.
pub(crate) fn report_corrupt_segment(volume: &Volume, segment: &Segment) {
    if !count_once(volume, segment) {
        return;
    }
    let path = segment.path.display();
    tracing::error!(%path, "Spool segment is corrupt; its unreadable events are lost and the rest are delivered");
    if volume.disk.is_read_only() {
        return;
    }
    match quarantine_segment(volume, segment) {
        Ok(copy) => {
            tracing::info!(%path, copy = %copy.display(), "Quarantined a copy of the corrupt segment")
        }
        Err(error) => tracing::warn!(%path, %error, "Cannot quarantine a copy of the corrupt segment"),
    }
}

/// Reports a file that has disappeared while the spool is open.
pub(crate) fn report_deleted_segment(volume: &Volume, segment: &Segment) {
    if !volume.ignores_missing_segments.load(Relaxed) && count_once(volume, segment) {
        log_missing_segment(segment.path.parent().unwrap_or(&volume.root), segment.number);
    }
}

/// Reports a file that was already absent when the spool was opened.
pub(crate) fn report_missing_segment(volume: &Volume, directory: &Path, number: u32) {
    *volume.corrupt_segments.lock() += 1;
    log_missing_segment(directory, number);
}

pub(crate) fn get_quarantine_path(volume: &Volume, segment: &Segment) -> PathBuf {
    volume.root.join(QUARANTINE_DIRECTORY).join(segment.path.file_name().unwrap_or_default())
}

fn log_missing_segment(directory: &Path, number: u32) {
    let directory = directory.display();
    tracing::error!(%directory, number, "Spool segment is missing; its undelivered events are lost");
}

/// Returns false if the segment has been counted before, or was deleted by normal clean-up.
fn count_once(volume: &Volume, segment: &Segment) -> bool {
    if segment.is_deleted.load(Acquire) {
        return false;
    }
    let mut corrupt_segments = volume.corrupt_segments.lock();
    let is_first_report = !segment.is_corrupt.swap(true, Relaxed);
    if is_first_report {
        *corrupt_segments += 1;
    }
    is_first_report
}

fn quarantine_segment(volume: &Volume, segment: &Segment) -> io::Result<PathBuf> {
    let bytes = volume.disk.read_file(&segment.path)?;
    let copy = get_quarantine_path(volume, segment);
    volume.disk.create_directory(&volume.root.join(QUARANTINE_DIRECTORY))?;
    volume.disk.open_or_create(&copy)?.write_at(&bytes, 0)?;
    Ok(copy)
}
