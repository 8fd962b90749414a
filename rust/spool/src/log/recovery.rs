//! Opens an existing log: verifies its segments against the manifest, and cuts off torn writes.
//!
//! Only the newest segment and those with bytes beyond the manifest are read, so the time does not grow with
//! the backlog. The other segments are verified by size here, and by checksum when they are read.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::log::corruption::{get_quarantine_path, report_corrupt_segment, report_missing_segment};
use crate::log::fsync::PendingFsync;
use crate::log::manifest::{LogManifest, Manifest};
use crate::log::scanner::Scanner;
use crate::log::segment::{Segment, list_segments};
use crate::log::segment_log::{RecoveredSegments, SegmentLog, get_log_key};
use crate::volume::Volume;

/// Without a manifest, this many of the newest segments are assumed to have bytes that are not durable.
const UNSYNCED_SEGMENTS_WITHOUT_MANIFEST: usize = 4;

/// `manifest` is `None` if the state is lost, or was saved by a version that had no manifest.
pub(crate) fn open_log(
    volume: &Arc<Volume>,
    directory: PathBuf,
    manifest: Option<&Manifest>,
) -> io::Result<SegmentLog> {
    let segments = list_segments(&*volume.disk, &directory)?;
    let recovered = match manifest {
        Some(manifest) => {
            let log_manifest = manifest.get(&get_log_key(volume, &directory));
            recover_with_manifest(volume, &segments, log_manifest.unwrap_or(&LogManifest::default()))?
        }
        None => recover_without_manifest(volume, &directory, &segments)?,
    };
    Ok(SegmentLog::new(volume.clone(), directory, recovered))
}

fn recover_with_manifest(
    volume: &Arc<Volume>,
    segments: &[Arc<Segment>],
    manifest: &LogManifest,
) -> io::Result<RecoveredSegments> {
    let mut recovered = RecoveredSegments::default();
    for (index, segment) in segments.iter().enumerate() {
        let successor = segments.get(index + 1).map(Arc::as_ref);
        let entry = manifest.find(segment.number, segment.salt);
        let expected_length = entry.map_or(0, |entry| entry.length);
        let file_size = segment.length();
        segment.is_corrupt.store(entry.is_some_and(|entry| entry.is_corrupt), Relaxed);
        segment.set_torn_from(expected_length);
        if file_size < expected_length {
            report_corrupt_segment(volume, segment);
        }
        if successor.is_none() || file_size != expected_length {
            let Some(scan) = scan_segment(volume, segment, successor)? else { continue };
            recovered.end = scan.end;
            segment.set_length(scan.valid_length);
            segment.set_torn_from(scan.contiguous_length.max(expected_length));
            if scan.has_unreadable_pages {
                // The pages may become readable again, so their bytes and their positions stay reserved.
                segment.set_length(scan.valid_length.max(expected_length.min(file_size)));
                recovered.end = scan.end.max(manifest.end);
            }
        }
        segment.set_durable_length(expected_length.min(segment.length()));
        if file_size > segment.durable_length() {
            recovered.pending_fsyncs.push(PendingFsync::for_recovered_segment(segment.clone()));
        }
        recovered.segments.push(segment.clone());
    }
    recovered.durable_end = manifest.end.min(recovered.end);
    Ok(recovered)
}

/// Any discontinuity counts as corruption here, except at the very end of the log.
fn recover_without_manifest(
    volume: &Arc<Volume>,
    directory: &Path,
    segments: &[Arc<Segment>],
) -> io::Result<RecoveredSegments> {
    let mut recovered = RecoveredSegments::default();
    for (index, segment) in segments.iter().enumerate() {
        let successor = segments.get(index + 1).map(Arc::as_ref);
        let was_quarantined = volume.disk.read_metadata(&get_quarantine_path(volume, segment)).is_ok();
        segment.is_corrupt.store(was_quarantined, Relaxed);
        let is_successor_missing = successor.is_some_and(|successor| successor.number - segment.number > 1);
        if is_successor_missing {
            report_missing_segment(volume, directory, segment.number + 1);
        }
        if index + UNSYNCED_SEGMENTS_WITHOUT_MANIFEST < segments.len() {
            segment.set_durable_length(segment.length());
        } else {
            segment.set_torn_from(0);
            let Some(scan) = scan_segment(volume, segment, successor)? else { continue };
            let ends_early = successor.is_some_and(|successor| scan.end < successor.first_position);
            let has_gap = scan.contiguous_length < scan.valid_length;
            let has_no_valid_record = scan.valid_length == 0 && segment.length() > 0;
            if has_gap || has_no_valid_record || (ends_early && !is_successor_missing) {
                report_corrupt_segment(volume, segment);
            }
            recovered.end = scan.end;
            segment.set_length(scan.valid_length);
            segment.set_torn_from(scan.valid_length);
            recovered.pending_fsyncs.push(PendingFsync::for_new_segment(segment.clone()));
        }
        recovered.segments.push(segment.clone());
    }
    Ok(recovered)
}

struct SegmentScan {
    /// The position after the last valid record.
    end: u64,
    /// The offset after the last valid record.
    valid_length: u64,
    /// The length of the prefix that has no gap.
    contiguous_length: u64,
    has_unreadable_pages: bool,
}

/// Returns `None` if another process has deleted the file since it was listed.
fn scan_segment(
    volume: &Arc<Volume>,
    segment: &Arc<Segment>,
    successor: Option<&Segment>,
) -> io::Result<Option<SegmentScan>> {
    let Some(mut scanner) = Scanner::open(volume, segment, successor)? else { return Ok(None) };
    let mut end = segment.first_position;
    let mut valid_length = 0;
    while let Some(record) = scanner.next_record()? {
        end = end.max(record.end);
        valid_length = scanner.offset();
    }
    let has_unreadable_pages = scanner.has_unreadable_pages();
    if has_unreadable_pages {
        report_corrupt_segment(volume, segment);
    }
    if valid_length < segment.length() {
        tracing::debug!(path = %segment.path.display(), valid_length, "Ignoring the bytes after the last record");
    }
    let contiguous_length = scanner.first_gap().unwrap_or(valid_length);
    Ok(Some(SegmentScan { end, valid_length, contiguous_length, has_unreadable_pages }))
}
