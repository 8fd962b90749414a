//! One locked slot of the spool, with its background threads and its delivery workers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use keypulse_event::Event;
use keypulse_route::SpoolConfig;
use keypulse_spool::{Maintenance, RouteState, Slot, Spool, SpoolOptions, format_timestamp};

use crate::commit_notifier::CommitNotifier;
use crate::route::Route;
use crate::topology::{Topology, list_overflow_policies};

/// The fields are dropped in this order, so the threads end before the slot is unlocked.
pub(crate) struct SlotRuntime {
    maintenance: Maintenance,
    pub commit_notifier: CommitNotifier,
    pub topology: Arc<Topology>,
    pub spool: Arc<Spool>,
    pub slot: Slot,
}

pub(crate) fn create_spool_options(config: &SpoolConfig, routes: &[Arc<Route>]) -> SpoolOptions {
    SpoolOptions {
        max_size: config.max_size,
        routes: list_overflow_policies(routes.iter()),
        retention: config.retention,
        event_time: |snapshot| Event::parse(snapshot).map_or(0, |event| event.time),
    }
}

impl SlotRuntime {
    /// Delivery begins with `Topology::start`.
    pub fn open(
        slot: Slot,
        options: &SpoolOptions,
        sync_interval: Duration,
        routes: &[Arc<Route>],
    ) -> io::Result<Self> {
        let spool = Arc::new(Spool::open(&slot, options)?);
        let topology = Arc::new(Topology::new(spool.clone(), routes));
        let commit_notifier = CommitNotifier::start(spool.clone(), topology.clone())?;
        // A sync may write commit markers that an earlier write failed to.
        let maintenance = Maintenance::start(&spool, sync_interval, commit_notifier.create_callback())?;
        Ok(Self { maintenance, commit_notifier, topology, spool, slot })
    }

    /// Ends the threads, and clears the slot if nothing is left in it. Returns whether it did.
    pub fn close(self) -> io::Result<bool> {
        drop(self.maintenance);
        drop(self.commit_notifier);
        self.spool.sync()?;
        let is_empty = self.spool.is_empty();
        if is_empty {
            self.slot.clear()?;
        }
        Ok(is_empty)
    }
}

/// Logs what the routes that are no longer configured have left in the spool. It reads the disk.
pub(crate) fn report_removed_routes(spool: &Spool) {
    for store in spool.routes().into_iter().filter(|store| store.state() == RouteState::Removed) {
        let route = &store.name;
        match spool.count_backlog(std::slice::from_ref(&store), None).map(|backlogs| backlogs[0]) {
            Ok(backlog) => {
                if let Some(since) = backlog.since {
                    tracing::warn!(
                        %route,
                        events = backlog.events,
                        since = %format_timestamp(since),
                        "A route that is no longer configured has events in the spool. A route of that name \
                         delivers them, and \"keypulse skip\" discards them"
                    );
                }
            }
            Err(error) => tracing::error!(%route, %error, "Cannot count the events of a removed route"),
        }
        let dead_letters = store.dead_letters.count();
        if dead_letters > 0 {
            tracing::warn!(
                %route,
                dead_letters,
                "A route that is no longer configured has dead letters. See \"keypulse dead-letters list\""
            );
        }
    }
}
