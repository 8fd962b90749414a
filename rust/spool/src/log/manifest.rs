//! The saved list of segments that must exist, against which recovery detects missing and truncated files.
//!
//! A manifest lists only bytes that have been fsynced, and omits segments that are about to be deleted.
//! A crash or normal clean-up therefore never contradicts it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::log::segment::Segment;

/// By the log's directory, relative to the slot. A log without durable segments is omitted.
pub(crate) type Manifest = BTreeMap<String, LogManifest>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogManifest {
    /// The position after the last durable event.
    pub end: u64,
    /// In ascending order of number.
    pub segments: Vec<ManifestEntry>,
}

impl LogManifest {
    pub fn find(&self, number: u32, salt: u32) -> Option<&ManifestEntry> {
        let index = self.segments.partition_point(|entry| entry.number < number);
        self.segments.get(index).filter(|entry| entry.number == number && entry.salt == salt)
    }
}

/// Stored as an array, since the state file is rewritten at every sync.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u32, u32, u64, bool)", into = "(u32, u32, u64, bool)")]
pub(crate) struct ManifestEntry {
    pub number: u32,
    pub salt: u32,
    /// The length of a durable prefix that consists of valid records only.
    pub length: u64,
    /// Whether the segment has already been counted as corrupt.
    pub is_corrupt: bool,
}

impl ManifestEntry {
    /// Returns `None` if no byte of `segment` is durable yet.
    pub fn from_segment(segment: &Segment) -> Option<Self> {
        let length = segment.durable_length().min(segment.torn_from());
        let is_corrupt = segment.is_corrupt.load(Relaxed);
        (length > 0).then_some(Self { number: segment.number, salt: segment.salt, length, is_corrupt })
    }
}

impl From<(u32, u32, u64, bool)> for ManifestEntry {
    fn from((number, salt, length, is_corrupt): (u32, u32, u64, bool)) -> Self {
        Self { number, salt, length, is_corrupt }
    }
}

impl From<ManifestEntry> for (u32, u32, u64, bool) {
    fn from(entry: ManifestEntry) -> Self {
        (entry.number, entry.salt, entry.length, entry.is_corrupt)
    }
}
