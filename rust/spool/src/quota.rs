//! The size limit of a spool, and its watermarks.
//!
//! ```text
//! up to 90% of the limit   every route is admitted
//! 5% more                  routes that are not over their quota, so that they keep delivering
//! a separate 5%            the reserve, for batches that bypass the quota: logouts, lockouts, errors
//! ```

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytesize::ByteSize;

use crate::disk::traits::VolumeSpace;

/// A route that holds this much is over its quota: in a full spool it is rejected, or its events are dropped.
pub(crate) const ROUTE_QUOTA_PERCENT: u64 = 1;
/// From here on, a route that lags at all is copied to its compressed backlog.
pub(crate) const COMPACTION_PERCENT: u64 = 25;
/// Retained events are evicted when the spool, including them, is this full.
pub(crate) const EVICTION_PERCENT: u64 = 75;
/// `drop-oldest` starts before the spool is full, so that new events always fit.
pub(crate) const DROP_OLDEST_PERCENT: u64 = 85;
pub(crate) const FULL_PERCENT: u64 = 90;
const HARD_LIMIT_PERCENT: u64 = 95;
const RESERVE_PERCENT: u64 = 5;
const VOLUME_MARGIN_PERCENT: u64 = 5;
const MAX_VOLUME_MARGIN_BYTES: u64 = 64 << 20;

/// Why events cannot be stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OverflowCause {
    #[error("the spool is full (spool-max-size is {})", ByteSize(*max_size))]
    QuotaExceeded { max_size: u64 },
    #[error("the spool's volume is full")]
    VolumeFull,
    #[error("fsync of the spool's journal fails")]
    FsyncFailed,
    #[error("the spool cannot be written: {0}")]
    WriteFailed(Arc<io::Error>),
    /// The caller found an event past one of its size limits, which `limit` describes.
    #[error("{limit}")]
    EventTooLarge { limit: &'static str },
}

pub(crate) struct Quota {
    max_size: u64,
    /// `max_size`, or less if the volume cannot hold that.
    limit: AtomicU64,
    reserve_used: AtomicU64,
    /// While the journal's fsync fails, the spool behaves as if it were full.
    pub is_fsync_failing: AtomicBool,
}

impl Quota {
    pub fn new(max_size: u64) -> Self {
        Self {
            max_size,
            limit: AtomicU64::new(max_size),
            reserve_used: AtomicU64::new(0),
            is_fsync_failing: AtomicBool::new(false),
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// `percent` of the limit, in bytes.
    pub fn watermark(&self, percent: u64) -> u64 {
        self.limit() / 100 * percent
    }

    /// Lowers the limit so that the spool is full before its volume is.
    pub fn update_limit(&self, used_bytes: u64, space: VolumeSpace) {
        let margin = (space.total_bytes / 100 * VOLUME_MARGIN_PERCENT).min(MAX_VOLUME_MARGIN_BYTES);
        let volume_limit = match space.total_bytes {
            // The file system does not report its size.
            0 => u64::MAX,
            _ => used_bytes.saturating_add(space.free_bytes).saturating_sub(margin),
        };
        self.limit.store(self.max_size.min(volume_limit), Relaxed);
        if used_bytes < self.watermark(FULL_PERCENT) {
            self.reserve_used.store(0, Relaxed);
        } else {
            // Bytes above the hard limit came from the reserve, in this process or an earlier one.
            let excess_bytes = used_bytes.saturating_sub(self.max_size / 100 * HARD_LIMIT_PERCENT);
            self.reserve_used.fetch_max(excess_bytes.min(self.reserve_size()), Relaxed);
        }
    }

    pub fn admits_all_routes(&self, used_bytes: u64) -> bool {
        used_bytes <= self.watermark(FULL_PERCENT) && !self.is_fsync_failing.load(Relaxed)
    }

    pub fn admits_routes_within_quota(&self, used_bytes: u64) -> bool {
        let reserve_used = self.reserve_used.load(Relaxed).min(self.watermark(RESERVE_PERCENT));
        used_bytes <= self.watermark(HARD_LIMIT_PERCENT) + reserve_used
            && !self.is_fsync_failing.load(Relaxed)
    }

    pub fn try_use_reserve(&self, bytes: u64) -> bool {
        let add_bytes = |used: u64| Some(used + bytes).filter(|&total| total <= self.reserve_size());
        self.reserve_used.try_update(Relaxed, Relaxed, add_bytes).is_ok()
    }

    pub fn overflow_cause(&self) -> OverflowCause {
        if self.is_fsync_failing.load(Relaxed) {
            OverflowCause::FsyncFailed
        } else if self.limit() < self.max_size {
            OverflowCause::VolumeFull
        } else {
            OverflowCause::QuotaExceeded { max_size: self.max_size }
        }
    }

    fn reserve_size(&self) -> u64 {
        self.max_size / 100 * RESERVE_PERCENT
    }
}
