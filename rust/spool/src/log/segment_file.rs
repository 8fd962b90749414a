//! Reads a segment's bytes. Bytes that are permanently unavailable read as zeros, which the scanner skips.
//!
//! A read error may be transient, so it is returned and the caller retries. Only when the errors have lasted
//! for the volume's `read_failure_timeout` are the failing pages skipped.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::disk::traits::{File, none_if_absent};
use crate::log::corruption::report_deleted_segment;
use crate::log::segment::Segment;
use crate::volume::Volume;

const PAGE_BYTES: u64 = 4096;
const ATTEMPTS_PER_PAGE: usize = 3;

pub(crate) struct SegmentFile {
    pub volume: Arc<Volume>,
    pub segment: Arc<Segment>,
    file: Box<dyn File>,
    /// Whether zeros have been substituted for a page that failed to read.
    pub has_unreadable_pages: bool,
}

impl SegmentFile {
    /// Returns `None` if the file is absent, and reports that unless the spool deleted it.
    pub fn open(volume: &Arc<Volume>, segment: &Arc<Segment>) -> io::Result<Option<Self>> {
        let Some(file) = none_if_absent(volume.disk.open(&segment.path))? else {
            report_deleted_segment(volume, segment);
            return Ok(None);
        };
        Ok(Some(Self { volume: volume.clone(), segment: segment.clone(), file, has_unreadable_pages: false }))
    }

    pub fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let Err(error) = self.read_zero_padded(buffer, offset) else { return Ok(()) };
        let timeout = *self.volume.read_failure_timeout.lock();
        if self.segment.record_read_failure(timeout) < timeout {
            return Err(error);
        }
        // If the file cannot even be opened, the whole volume is unavailable and no page is at fault.
        self.file = self.volume.disk.open(&self.segment.path)?;
        self.read_each_page(buffer, offset);
        Ok(())
    }

    fn read_zero_padded(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.file.read_at(buffer, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                let available = self.file.size()?.saturating_sub(offset).min(buffer.len() as u64);
                let (present, absent) = buffer.split_at_mut(available as usize);
                absent.fill(0);
                if present.is_empty() { Ok(()) } else { self.file.read_at(present, offset) }
            }
            result => result,
        }
    }

    fn read_each_page(&mut self, mut buffer: &mut [u8], mut offset: u64) {
        while !buffer.is_empty() {
            let length = (PAGE_BYTES - offset % PAGE_BYTES).min(buffer.len() as u64);
            let (page, rest) = buffer.split_at_mut(length as usize);
            if !(0..ATTEMPTS_PER_PAGE).any(|_| self.read_zero_padded(page, offset).is_ok()) {
                tracing::debug!(path = %self.segment.path.display(), offset, "Skipping an unreadable page");
                page.fill(0);
                self.has_unreadable_pages = true;
            }
            buffer = rest;
            offset += length;
        }
    }
}
