//! The first record of each journal segment. With it, recovery need not read older segments.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::journal::transaction::TransactionId;
use crate::log::scanner::Scanner;
use crate::log::segment::Segment;
use crate::volume::Volume;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JournalIdentity {
    /// Random. It ties a saved state to this journal.
    pub id: u64,
    /// The routes' names, indexed by id. The list only grows.
    pub routes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub identity: JournalIdentity,
    /// The transactions that had no marker when the segment was created, oldest first.
    #[serde(rename = "open")]
    pub open_transactions: Vec<TransactionId>,
}

impl Checkpoint {
    /// Returns `None` if the record is invalid or the file is absent.
    pub fn read(volume: &Arc<Volume>, segment: &Arc<Segment>) -> io::Result<Option<Self>> {
        let Some(mut scanner) = Scanner::open(volume, segment, None)? else { return Ok(None) };
        let Some(record) = scanner.read_record_at(0)? else { return Ok(None) };
        Ok(serde_json::from_slice(scanner.payload(&record)).ok())
    }
}
