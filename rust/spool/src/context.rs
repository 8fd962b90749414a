//! The data of an open spool, on which the operations work.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::journal::write_ahead_log::Journal;
use crate::quota::{Quota, ROUTE_QUOTA_PERCENT};
use crate::retention::Retention;
use crate::route::store::RouteStore;
use crate::state::StateFiles;
use crate::volume::Volume;

pub(crate) struct SpoolContext {
    pub volume: Arc<Volume>,
    pub journal: Arc<Journal>,
    /// Every route that the slot has ever had, indexed by id. The list only grows.
    pub routes: ArcSwap<Vec<Arc<RouteStore>>>,
    pub retention: Retention,
    pub quota: Quota,
    /// Its lock serializes syncs and changes of the route list.
    pub state_files: Mutex<StateFiles>,
    /// Serializes compactions, each of which appends to the backlogs.
    pub compaction_lock: Mutex<()>,
    pub event_time: fn(&[u8]) -> i64,
    /// The count in the state that was loaded.
    pub previous_corrupt_segments: u64,
}

impl SpoolContext {
    /// Includes the removed routes and the retention route.
    pub fn all_routes(&self) -> Arc<Vec<Arc<RouteStore>>> {
        self.routes.load_full()
    }

    /// Excludes the retained events, which are evicted when space is needed.
    pub fn used_bytes(&self) -> u64 {
        self.volume.used_bytes.load(Relaxed).saturating_sub(self.retention.byte_count())
    }

    /// Updates the quota from the volume's free space and each route's size.
    pub fn update_usage(&self) {
        self.retention.update_byte_count();
        match self.volume.disk.measure_space(&self.volume.root) {
            Ok(mut space) => {
                space.free_bytes = space.free_bytes.saturating_add(self.retention.byte_count());
                self.quota.update_limit(self.used_bytes(), space);
            }
            Err(error) => tracing::debug!(%error, "Cannot measure free space; keeping the previous limit"),
        }
        for route in self.all_routes().iter() {
            route.is_over_quota.store(route.bytes() > self.quota.watermark(ROUTE_QUOTA_PERCENT), Relaxed);
        }
    }
}
