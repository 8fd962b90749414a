//! Reads a log's records in order, across segments.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use crate::log::scanner::{Record, Scanner};
use crate::log::segment::Segment;
use crate::log::segment_log::SegmentLog;

#[derive(Default)]
pub(crate) struct LogIterator {
    scanner: Option<Scanner>,
}

impl LogIterator {
    /// The scanner that holds the payload of the record that was returned last.
    pub fn scanner(&self) -> &Scanner {
        self.scanner.as_ref().expect("a record has been read")
    }

    pub fn close_deleted_segment(&mut self) {
        self.scanner.take_if(|scanner| scanner.segment().is_deleted.load(Acquire));
    }

    /// The next record that ends after `position`, or `None` at the end of the log.
    pub fn next_record(&mut self, log: &SegmentLog, position: u64) -> io::Result<Option<Record>> {
        if self.scanner.is_none() {
            self.scanner = open_first_present(log, log.find_by_position(position))?;
        }
        while let Some(scanner) = &mut self.scanner {
            while let Some(record) = scanner.next_record()? {
                if record.end > position {
                    return Ok(Some(record));
                }
            }
            let Some(successor) = log.find_successor(scanner.segment().number) else {
                self.close_deleted_segment();
                break;
            };
            // The segment is sealed now, but it may have grown just before.
            if scanner.is_at_end() {
                let later = log.find_by_position(position).filter(|later| later.number > successor.number);
                self.scanner = open_first_present(log, later.or(Some(successor)))?;
            }
        }
        Ok(None)
    }
}

/// Opens `candidate`, or the first later segment whose file exists.
fn open_first_present(log: &SegmentLog, mut candidate: Option<Arc<Segment>>) -> io::Result<Option<Scanner>> {
    while let Some(segment) = candidate {
        if let Some(scanner) = log.open_scanner(&segment)? {
            return Ok(Some(scanner));
        }
        candidate = log.find_successor(segment.number);
    }
    Ok(None)
}
