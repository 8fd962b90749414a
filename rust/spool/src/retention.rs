//! Delivered events that are retained for replay: the backlog of an internal route that receives every event
//! and delivers none.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, UNIX_EPOCH};

use crate::journal::batch::RouteId;
use crate::layout::RETENTION_ROUTE;
use crate::route::store::RouteStore;

const EXPIRY_INTERVAL_MILLIS: i64 = 1000;
/// Bounds one call, so that a shortened retention does not delay other maintenance.
const MAX_EXPIRED_EVENTS_PER_CALL: usize = 200_000;

pub(crate) struct Retention {
    /// `None` if the slot has never retained events.
    pub store: Option<Arc<RouteStore>>,
    period: Option<Duration>,
    byte_count: AtomicU64,
    /// No event expires before events of this time do.
    next_expiry_time: AtomicI64,
}

impl Retention {
    pub fn new(routes: &[Arc<RouteStore>], period: Option<Duration>) -> Self {
        let store = routes.iter().find(|route| route.name == RETENTION_ROUTE).cloned();
        Self { store, period, byte_count: AtomicU64::new(0), next_expiry_time: AtomicI64::new(i64::MIN) }
    }

    /// The route that new events are added to, if retention is on.
    pub fn route_id(&self) -> Option<RouteId> {
        self.period.and(self.store.as_ref()).map(|store| store.id)
    }

    /// As of the last [`update_byte_count`](Self::update_byte_count).
    pub fn byte_count(&self) -> u64 {
        self.byte_count.load(Relaxed)
    }

    pub fn update_byte_count(&self) {
        self.byte_count.store(self.store.as_ref().map_or(0, |store| store.bytes()), Relaxed);
    }

    pub fn discard_all(&self) {
        if let Some(store) = &self.store {
            store.queue.advance(store.queue.journal_end());
        }
    }

    /// Advances the cursor past the events that are older than the retention period.
    pub fn discard_expired(&self, event_time: fn(&[u8]) -> i64) -> io::Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let Some(period) = self.period else {
            self.discard_all();
            return Ok(());
        };
        let cutoff_time = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(period).as_millis() as i64;
        if cutoff_time < self.next_expiry_time.load(Relaxed) {
            return Ok(());
        }
        let mut reader = store.queue.reader();
        for _ in 0..MAX_EXPIRED_EVENTS_PER_CALL {
            reader.fill()?;
            let time = reader.peek().map_or(cutoff_time, |entry| event_time(entry.event));
            if time >= cutoff_time {
                self.next_expiry_time.store(time.saturating_add(EXPIRY_INTERVAL_MILLIS), Relaxed);
                break;
            }
            reader.advance();
        }
        store.queue.advance(reader.position());
        Ok(())
    }
}
