//! Reads prepare records by transaction id.

use std::io;

use crate::journal::transaction::TransactionId;
use crate::log::scanner::Scanner;
use crate::log::segment_log::SegmentLog;

/// Keeps a segment's file open between reads.
pub(crate) struct PrepareReader<'a> {
    log: &'a SegmentLog,
    scanner: Option<Scanner>,
}

impl<'a> PrepareReader<'a> {
    pub fn new(log: &'a SegmentLog) -> Self {
        Self { log, scanner: None }
    }

    /// The encoded batch, which is empty if the record is corrupt or deleted.
    pub fn read_batch(&mut self, id: TransactionId) -> io::Result<&[u8]> {
        let Some(segment) = self.log.find_by_number(id.segment_number()) else { return Ok(&[]) };
        if self.scanner.as_ref().is_none_or(|scanner| scanner.segment().number != segment.number) {
            self.scanner = self.log.open_scanner(&segment)?;
        }
        let Some(scanner) = &mut self.scanner else { return Ok(&[]) };
        let Some(record) = scanner.read_record_at(id.offset())? else { return Ok(&[]) };
        Ok(scanner.payload(&record))
    }
}
