//! Reads committed events from the journal, in the order of their markers.

use std::io;
use std::sync::Arc;

use crate::journal::batch::{BatchHeader, RouteId, iterate_events, iterate_routes};
use crate::journal::prepare_reader::PrepareReader;
use crate::journal::route_index::{IndexEntry, RouteIndex};
use crate::journal::transaction::TransactionId;
use crate::journal::write_ahead_log::Journal;
use crate::log::iterator::LogIterator;
use crate::log::page::{Entry, Page};
use crate::log::record::RecordKind;
use crate::log::segment_log::SegmentLog;

const PAGE_BYTES: usize = 64 << 10;
/// These bound the work of one call when few events are the route's.
const MAX_RECORDS_PER_PAGE: usize = 1024;
const MAX_INDEX_ENTRIES_PER_PAGE: usize = 64;

/// One route's events in the journal.
pub(crate) struct JournalSource {
    pub journal: Arc<Journal>,
    pub index: Arc<RouteIndex>,
    route: RouteId,
}

impl JournalSource {
    pub fn new(journal: &Arc<Journal>, route: RouteId) -> Self {
        Self { journal: journal.clone(), index: journal.route_index(route), route }
    }

    /// Fills `page` with events from `position` on, and returns the position reached.
    pub fn read_page(&self, iterator: &mut LogIterator, position: u64, page: &mut Page) -> io::Result<u64> {
        let journal_end = self.journal.log.end();
        if position >= self.index.end() {
            return Ok(position.max(journal_end));
        }
        let index_entries = self.index.find_after(position, MAX_INDEX_ENTRIES_PER_PAGE);
        if !index_entries.is_empty() {
            return self.read_indexed(&index_entries, position, page);
        }
        let mut position = position;
        for _ in 0..MAX_RECORDS_PER_PAGE {
            let copy = |batch: CommittedBatch| self.copy_events(&batch, position, page);
            match visit_next_batch(&self.journal.log, iterator, position, copy)? {
                Some(end) => position = end,
                None => return Ok(position.max(journal_end)),
            }
            if page.bytes.len() >= PAGE_BYTES {
                break;
            }
        }
        Ok(position)
    }

    fn read_indexed(&self, entries: &[IndexEntry], mut position: u64, page: &mut Page) -> io::Result<u64> {
        let mut prepare_reader = PrepareReader::new(&self.journal.log);
        for entry in entries {
            let payload = prepare_reader.read_batch(entry.transaction)?;
            self.copy_events(
                &CommittedBatch { payload, end: entry.end, in_doubt: entry.in_doubt },
                position,
                page,
            );
            position = entry.end;
            if page.bytes.len() >= PAGE_BYTES {
                break;
            }
        }
        Ok(position)
    }

    fn copy_events(&self, batch: &CommittedBatch, first_position: u64, page: &mut Page) {
        for entry in batch.entries(self.route) {
            if entry.position >= first_position {
                page.push(entry);
            }
        }
    }
}

/// One transaction's events, with their positions.
pub(crate) struct CommittedBatch<'a> {
    payload: &'a [u8],
    end: u64,
    in_doubt: bool,
}

impl<'a> CommittedBatch<'a> {
    pub fn routes(&self) -> impl Iterator<Item = RouteId> {
        iterate_routes(BatchHeader::decode(self.payload).unwrap_or_default().route_set)
    }

    pub fn entries(&self, route: RouteId) -> impl Iterator<Item = Entry<'a>> {
        let &Self { payload, end, in_doubt } = self;
        iterate_events(payload, route).filter_map(move |event| {
            let position = end.checked_sub(event.distance_from_end)?;
            Some(Entry { position, in_doubt, event: &payload[event.bytes] })
        })
    }
}

/// Visits the next transaction that ends after `position`, and returns its end.
pub(crate) fn visit_next_batch(
    log: &SegmentLog,
    iterator: &mut LogIterator,
    position: u64,
    visit: impl FnOnce(CommittedBatch),
) -> io::Result<Option<u64>> {
    let Some(record) = iterator.next_record(log, position)? else { return Ok(None) };
    let scanner = iterator.scanner();
    let mut prepare_reader = PrepareReader::new(log);
    let payload = match record.kind {
        RecordKind::Events => scanner.payload(&record),
        RecordKind::Commit | RecordKind::InDoubt
            if let Some(id) = TransactionId::from_marker_payload(scanner.payload(&record)) =>
        {
            if id.segment_number() == scanner.segment().number
                && let Some(payload) = scanner.get_buffered_payload(id.offset())
            {
                payload
            } else {
                prepare_reader.read_batch(id)?
            }
        }
        _ => &[],
    };
    visit(CommittedBatch { payload, end: record.end, in_doubt: record.kind == RecordKind::InDoubt });
    Ok(Some(record.end))
}
