//! Makes one segment durable.
//!
//! After a failed fsync, Linux marks the unwritten pages clean, and the next fsync succeeds without writing
//! them. So the bytes that a failed fsync covered are written again before the retry.

use std::io;
use std::sync::Arc;

use crate::disk::traits::{File, is_absent};
use crate::log::corruption::{report_corrupt_segment, report_deleted_segment};
use crate::log::segment::Segment;
use crate::volume::Volume;

/// Bytes that cannot be read for the rewrite are then given up, so that a bad sector does not fail every fsync.
const MAX_READ_ATTEMPTS: u32 = 20;

/// A segment that has, or may still get, bytes that are not durable.
pub(crate) struct PendingFsync {
    pub segment: Arc<Segment>,
    /// Whether the bytes after the durable length may be missing from the kernel's dirty pages.
    needs_rewrite: bool,
    /// A copy of those bytes, taken before the kernel can evict them.
    rewrite_buffer: Vec<u8>,
    read_failure_count: u32,
    is_directory_durable: bool,
}

impl PendingFsync {
    pub fn for_new_segment(segment: Arc<Segment>) -> Self {
        Self {
            segment,
            needs_rewrite: false,
            rewrite_buffer: Vec::new(),
            read_failure_count: 0,
            is_directory_durable: false,
        }
    }

    /// For a segment of an earlier process, whose last fsync may have failed.
    pub fn for_recovered_segment(segment: Arc<Segment>) -> Self {
        Self { needs_rewrite: true, ..Self::for_new_segment(segment) }
    }

    /// Returns true if the segment needs no further fsync. `fsync_directory` persists its directory entry.
    pub fn fsync(
        &mut self,
        volume: &Volume,
        fsync_directory: impl Fn() -> io::Result<()>,
    ) -> io::Result<bool> {
        // In this order, since a segment grows only until it is sealed.
        let is_sealed = self.segment.is_sealed();
        let length = self.segment.length();
        if !is_sealed && length == self.segment.durable_length() {
            return Ok(false);
        }
        let file = match volume.disk.open(&self.segment.path) {
            Ok(file) => file,
            Err(error) if is_absent(&error) => {
                report_deleted_segment(volume, &self.segment);
                // The error makes the writer rotate to a new segment.
                return if is_sealed { Ok(true) } else { Err(error) };
            }
            Err(error) => return Err(error),
        };
        if is_sealed && file.size()? > length {
            file.truncate(length)?;
        }
        self.fsync_content(volume, &*file)?;
        if !self.is_directory_durable {
            fsync_directory()?;
            self.is_directory_durable = true;
        }
        self.segment.set_durable_length(length);
        self.needs_rewrite = false;
        self.read_failure_count = 0;
        self.rewrite_buffer = Vec::new();
        Ok(is_sealed)
    }

    fn fsync_content(&mut self, volume: &Volume, file: &dyn File) -> io::Result<()> {
        if self.needs_rewrite {
            if let Err(error) = self.extend_rewrite_buffer(file) {
                self.read_failure_count += 1;
                if self.read_failure_count < MAX_READ_ATTEMPTS {
                    return Err(error);
                }
                report_corrupt_segment(volume, &self.segment);
            }
            if !self.rewrite_buffer.is_empty() {
                file.write_at(&self.rewrite_buffer, self.segment.durable_length())?;
            }
        }
        let result = volume.fsync_file(file);
        if result.is_err() {
            self.needs_rewrite = true;
            if let Err(error) = self.extend_rewrite_buffer(file) {
                tracing::debug!(%error, "Cannot copy the bytes of a failed fsync; the next attempt reads them");
            }
        }
        result
    }

    fn extend_rewrite_buffer(&mut self, file: &dyn File) -> io::Result<()> {
        let offset = self.segment.durable_length() + self.rewrite_buffer.len() as u64;
        let available = self.segment.length().min(file.size()?);
        if offset < available {
            let mut bytes = vec![0; (available - offset) as usize];
            file.read_at(&mut bytes, offset)?;
            self.rewrite_buffer.append(&mut bytes);
        }
        Ok(())
    }
}
