//! Reads what an earlier process left in the journal.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::journal::batch::BatchHeader;
use crate::journal::checkpoint::{Checkpoint, JournalIdentity};
use crate::journal::prepare_reader::PrepareReader;
use crate::journal::transaction::{
    DecidedTransaction, PreparedBatch, TransactionId, TransactionOutcome, TransactionTable,
};
use crate::log::record::RecordKind;
use crate::log::segment::list_segments;
use crate::log::segment_log::SegmentLog;
use crate::volume::Volume;

/// The identity in the newest valid checkpoint. This precedes opening the log, because the identity decides
/// whether the saved manifest applies.
pub(crate) fn read_identity(volume: &Arc<Volume>, directory: &Path) -> io::Result<Option<JournalIdentity>> {
    for segment in list_segments(&*volume.disk, directory)?.iter().rev() {
        // Whether an invalid checkpoint is corrupt or only torn is decided when the log is opened.
        segment.set_torn_from(0);
        if let Some(checkpoint) = Checkpoint::read(volume, segment)? {
            return Ok(Some(checkpoint.identity));
        }
    }
    Ok(None)
}

/// Decides each transaction without a marker as in doubt, so that it precedes any new event.
pub(crate) fn recover_transactions(log: &SegmentLog) -> io::Result<TransactionTable> {
    let mut transactions = TransactionTable::default();
    let mut prepare_reader = PrepareReader::new(log);
    for id in find_open_transactions(log)? {
        if let Some(header) = BatchHeader::decode(prepare_reader.read_batch(id)?) {
            let batch = PreparedBatch { event_count: header.event_count, route_set: header.route_set.into() };
            transactions.decided.push(DecidedTransaction { id, outcome: TransactionOutcome::InDoubt, batch });
        }
    }
    if !transactions.is_empty() {
        tracing::warn!(
            transactions = transactions.decided.len(),
            "Transactions were interrupted during commit; their events are delivered with indoubt=true"
        );
    }
    Ok(transactions)
}

/// Replays the journal from its newest valid checkpoint.
fn find_open_transactions(log: &SegmentLog) -> io::Result<BTreeSet<TransactionId>> {
    let segments = log.segments();
    let mut open = BTreeSet::new();
    let mut first_index = 0;
    for (index, segment) in segments.iter().enumerate().rev() {
        if let Some(checkpoint) = Checkpoint::read(&log.volume, segment)? {
            open.extend(checkpoint.open_transactions);
            first_index = index;
            break;
        }
    }
    for segment in &segments[first_index..] {
        let Some(mut scanner) = log.open_scanner(segment)? else { continue };
        while let Some(record) = scanner.next_record()? {
            match record.kind {
                RecordKind::Prepare => {
                    open.insert(TransactionId::new(segment.number, record.offset));
                }
                RecordKind::Commit | RecordKind::InDoubt | RecordKind::Rollback => {
                    if let Some(id) = TransactionId::from_marker_payload(scanner.payload(&record)) {
                        open.remove(&id);
                    }
                }
                RecordKind::Checkpoint | RecordKind::Events | RecordKind::Block => {}
            }
        }
    }
    Ok(open)
}

/// The position from which the journal has every event. Older markers may have lost their prepare records.
pub(crate) fn find_complete_from(log: &SegmentLog) -> io::Result<Option<u64>> {
    let segments = log.segments();
    for segment in &segments {
        if let Some(checkpoint) = Checkpoint::read(&log.volume, segment)?
            && checkpoint.open_transactions.iter().all(|id| id.segment_number() >= segments[0].number)
        {
            return Ok(Some(segment.first_position));
        }
    }
    Ok(None)
}
