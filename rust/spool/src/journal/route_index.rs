//! The addresses of a route's latest transactions in the journal. With them, a route that matches few events
//! need not read all the others, so a hundred routes do not cost a hundred scans.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::journal::transaction::TransactionId;

/// Divided among all routes. Only those that lag use their share.
const MAX_TOTAL_ENTRIES: usize = 1 << 18;
/// Reading one transaction by its address costs about as much as scanning this many events.
const MIN_AVERAGE_DISTANCE: u64 = 5;

#[derive(Clone, Copy)]
pub(crate) struct IndexEntry {
    /// The position after the transaction's events.
    pub end: u64,
    pub transaction: TransactionId,
    pub in_doubt: bool,
}

pub(crate) struct RouteIndex {
    end: AtomicU64,
    recent: Mutex<RecentEntries>,
}

struct RecentEntries {
    /// Every transaction of the route that ends after this position is listed, up to the last entry.
    complete_from: u64,
    entries: VecDeque<IndexEntry>,
    capacity: usize,
}

impl RecentEntries {
    fn new(complete_from: u64, route_count: usize) -> Self {
        let capacity = (MAX_TOTAL_ENTRIES / route_count).next_power_of_two();
        Self { complete_from, entries: VecDeque::new(), capacity }
    }

    fn remove_oldest(&mut self) {
        if let Some(oldest) = self.entries.pop_front() {
            self.complete_from = oldest.end;
        }
    }
}

impl RouteIndex {
    pub fn new(journal_end: u64, route_count: usize) -> Self {
        Self {
            end: AtomicU64::new(journal_end),
            recent: Mutex::new(RecentEntries::new(journal_end, route_count)),
        }
    }

    /// The journal has no event for the route from this position on.
    pub fn end(&self) -> u64 {
        self.end.load(Acquire)
    }

    /// Must precede the journal's own end moving, so that whoever sees that end also sees this one.
    pub fn set_end(&self, end: u64) {
        self.end.store(end, Release);
    }

    /// Empties the index, and gives it the capacity for a journal of `route_count` routes.
    pub fn reset(&self, journal_end: u64, route_count: usize) {
        *self.recent.lock() = RecentEntries::new(journal_end, route_count);
    }

    pub fn push(&self, entry: IndexEntry) {
        let mut recent = self.recent.lock();
        if recent.entries.len() == recent.capacity {
            recent.remove_oldest();
        }
        recent.entries.push_back(entry);
    }

    pub fn remove_before(&self, position: u64) {
        let mut recent = self.recent.lock();
        let removed_count = recent.entries.partition_point(|entry| entry.end <= position);
        if removed_count > 0 {
            recent.complete_from = recent.entries[removed_count - 1].end;
            recent.entries.drain(..removed_count);
        }
        let remaining_count = recent.entries.len();
        recent.entries.shrink_to(4 * remaining_count);
    }

    /// Up to `max_count` entries that end after `position`, or none if a scan is necessary or faster.
    pub fn find_after(&self, position: u64, max_count: usize) -> Vec<IndexEntry> {
        let recent = self.recent.lock();
        let Some(newest) = recent.entries.back() else { return Vec::new() };
        let is_sparse =
            newest.end - recent.complete_from >= MIN_AVERAGE_DISTANCE * recent.entries.len() as u64;
        if position < recent.complete_from || !is_sparse {
            return Vec::new();
        }
        let first_index = recent.entries.partition_point(|entry| entry.end <= position);
        recent.entries.range(first_index..).take(max_count).copied().collect()
    }
}
