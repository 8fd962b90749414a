//! The transactions that have a prepare record and no marker on disk.

use std::collections::BTreeMap;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::log::record::{HEADER_BYTES, RecordKind};

pub(crate) const MARKER_BYTES: u64 = (HEADER_BYTES + size_of::<u64>()) as u64;

/// The address of a prepare record: its segment's number and its offset. Never zero, and positive as `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransactionId(pub u64);

impl TransactionId {
    pub(crate) fn new(segment_number: u32, offset: u64) -> Self {
        Self(u64::from(segment_number) << 32 | offset)
    }

    pub(crate) fn segment_number(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn offset(self) -> u64 {
        self.0 & u64::from(u32::MAX)
    }

    pub(crate) fn to_marker_payload(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    pub(crate) fn from_marker_payload(mut payload: &[u8]) -> Option<Self> {
        payload.try_get_u64_le().ok().map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionOutcome {
    Committed,
    InDoubt,
    RolledBack,
}

impl TransactionOutcome {
    pub fn marker_kind(self) -> RecordKind {
        match self {
            Self::Committed => RecordKind::Commit,
            Self::InDoubt => RecordKind::InDoubt,
            Self::RolledBack => RecordKind::Rollback,
        }
    }

    pub fn is_delivered(self) -> bool {
        self != Self::RolledBack
    }
}

/// What writing a marker needs to know about its prepare record.
pub(crate) struct PreparedBatch {
    pub event_count: u32,
    pub route_set: Box<[u8]>,
}

pub(crate) struct DecidedTransaction {
    pub id: TransactionId,
    pub outcome: TransactionOutcome,
    pub batch: PreparedBatch,
}

#[derive(Default)]
pub(crate) struct TransactionTable {
    /// Those whose outcome is not known yet.
    pub open: BTreeMap<TransactionId, PreparedBatch>,
    /// Those whose markers are not written yet, in the order of their decisions.
    pub decided: Vec<DecidedTransaction>,
}

impl TransactionTable {
    /// Only a transaction's first outcome counts.
    pub fn decide(&mut self, id: TransactionId, outcome: TransactionOutcome) {
        if let Some(batch) = self.open.remove(&id) {
            self.decided.push(DecidedTransaction { id, outcome, batch });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.decided.is_empty()
    }

    /// Oldest first.
    pub fn list_ids(&self) -> Vec<TransactionId> {
        let decided = self.decided.iter().map(|transaction| transaction.id);
        let mut ids: Vec<_> = decided.chain(self.open.keys().copied()).collect();
        ids.sort();
        ids
    }
}
