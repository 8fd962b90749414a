//! The delivery workers of one slot. [`Topology::apply`] starts, restarts and stops only those that differ.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::{join, join_all};
use keypulse_spool::{Spool, WhenFull};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::delivery::{SharedResources, WorkerContext, WorkerHandle};
use crate::route::Route;

/// How long a changed or removed route may go on delivering with its old configuration.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The names of the routes that a reload has affected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteChanges {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

/// The workers of one route.
struct RouteWorkers {
    context: Arc<WorkerContext>,
    handles: Vec<WorkerHandle>,
}

pub(crate) struct Topology {
    spool: Arc<Spool>,
    shared: Arc<SharedResources>,
    /// One for each route, in the order of the configuration.
    contexts: ArcSwap<Vec<Arc<WorkerContext>>>,
    /// By route. `None` unless the topology is started.
    workers: Mutex<Option<HashMap<String, RouteWorkers>>>,
    shutdown: CancellationToken,
}

impl Topology {
    /// The spool must have been opened with these routes. No worker runs until [`start`](Self::start).
    pub fn new(spool: Arc<Spool>, routes: &[Arc<Route>]) -> Self {
        let shared = Arc::new(SharedResources::new(routes.len()));
        let topology = Self {
            spool,
            shared,
            contexts: ArcSwap::default(),
            workers: Mutex::new(None),
            shutdown: CancellationToken::new(),
        };
        topology
            .contexts
            .store(Arc::new(routes.iter().map(|route| topology.create_context(route)).collect()));
        topology
    }

    pub fn contexts(&self) -> Guard<Arc<Vec<Arc<WorkerContext>>>> {
        self.contexts.load()
    }

    pub fn find_context(&self, route_name: &str) -> Option<Arc<WorkerContext>> {
        self.contexts().iter().find(|context| context.route_name() == route_name).cloned()
    }

    pub fn is_drained(&self) -> bool {
        self.contexts().iter().all(|context| context.is_drained())
    }

    pub async fn start(&self) {
        let contexts = self.contexts.load_full();
        let workers = contexts
            .iter()
            .map(|context| (context.route_name().into(), RouteWorkers::spawn(context, &self.shutdown)));
        *self.workers.lock().await = Some(workers.collect());
    }

    /// Each worker commits its cursors one last time.
    pub async fn stop(&self) {
        // This comes before the lock, which a reload may hold for its whole grace period.
        self.shutdown.cancel();
        let workers = self.workers.lock().await.take().unwrap_or_default();
        join_all(workers.into_values().map(|route_workers| route_workers.stop(Duration::ZERO))).await;
    }

    /// Changes the running routes. A route is unchanged if it is the same `Arc`, as `Route::build_all` returns it.
    /// `switch_ingest` must make request threads use the new routes. After an error, the old routes still run.
    ///
    /// A route never has two workers at once, and a new worker starts at the old one's cursor, so no event is lost
    /// or reordered. The workers of the other routes are not touched.
    pub async fn apply(
        &self,
        routes: &[Arc<Route>],
        switch_ingest: impl FnOnce(),
    ) -> io::Result<RouteChanges> {
        let mut workers_guard = self.workers.lock().await;
        let Some(workers) = workers_guard.as_mut() else {
            return Err(io::Error::other("delivery has stopped"));
        };
        let changes = compare_routes(&self.contexts(), routes);
        let removed: Vec<_> = changes.removed.iter().map(|name| workers[name].context.clone()).collect();

        // Until ingest has switched, the spool must accept events for the old routes and the new ones.
        let removed_routes = removed.iter().map(|context| &context.route);
        self.set_spool_routes(routes.iter().chain(removed_routes)).await?;
        self.shared.set_route_count(routes.len());
        let mut contexts = Vec::new();
        let mut replacements = Vec::new();
        for route in routes {
            let name = &route.config.name;
            if let Some(current) =
                workers.get(name).filter(|current| Arc::ptr_eq(&current.context.route, route))
            {
                contexts.push(current.context.clone());
                continue;
            }
            let context = self.create_context(route);
            let predecessor = workers.remove(name);
            if let Some(predecessor) = &predecessor {
                // Events from after the switch must not be sent with the old configuration.
                predecessor.stop_reading();
            }
            contexts.push(context.clone());
            replacements.push(replace_workers(predecessor, context, &self.shutdown));
        }
        // Removed routes still need notifications while they drain.
        self.contexts.store(Arc::new([&contexts[..], &removed].concat()));
        switch_ingest();

        let removals = changes
            .removed
            .iter()
            .filter_map(|name| workers.remove(name))
            .map(|route_workers| route_workers.drain_and_stop(&self.shutdown));
        let (new_workers, _) = join(join_all(replacements), join_all(removals)).await;
        for route_workers in new_workers {
            workers.insert(route_workers.context.route_name().into(), route_workers);
        }
        self.contexts.store(Arc::new(contexts));
        if !removed.is_empty()
            && let Err(error) = self.set_spool_routes(routes.iter()).await
        {
            tracing::warn!(%error, "Cannot mark routes as removed in the spool");
        }
        Ok(changes)
    }

    fn create_context(&self, route: &Arc<Route>) -> Arc<WorkerContext> {
        let store = self.spool.route(&route.config.name).expect("the spool has every configured route");
        Arc::new(WorkerContext::for_live_delivery(route.clone(), store, self.shared.clone()))
    }

    async fn set_spool_routes(&self, routes: impl Iterator<Item = &Arc<Route>>) -> io::Result<()> {
        let policies = list_overflow_policies(routes);
        let spool = self.spool.clone();
        spawn_blocking(move || spool.set_routes(&policies)).await?
    }
}

pub(crate) fn list_overflow_policies<'a>(
    routes: impl Iterator<Item = &'a Arc<Route>>,
) -> Vec<(String, WhenFull)> {
    routes.map(|route| (route.config.name.clone(), route.config.when_full)).collect()
}

fn compare_routes(current: &[Arc<WorkerContext>], routes: &[Arc<Route>]) -> RouteChanges {
    let mut remaining: HashMap<_, _> =
        current.iter().map(|context| (context.route_name(), &context.route)).collect();
    let mut changes = RouteChanges::default();
    for route in routes {
        let name = &route.config.name;
        match remaining.remove(name.as_str()) {
            Some(current_route) if Arc::ptr_eq(current_route, route) => {}
            Some(_) => changes.changed.push(name.clone()),
            None => changes.added.push(name.clone()),
        }
    }
    changes.removed = remaining.into_keys().map(String::from).collect();
    changes.removed.sort();
    changes
}

async fn replace_workers(
    predecessor: Option<RouteWorkers>,
    context: Arc<WorkerContext>,
    shutdown: &CancellationToken,
) -> RouteWorkers {
    if let Some(predecessor) = predecessor {
        predecessor.stop(GRACE_PERIOD).await;
    }
    RouteWorkers::spawn(&context, shutdown)
}

impl RouteWorkers {
    fn spawn(context: &Arc<WorkerContext>, shutdown: &CancellationToken) -> Self {
        let mut handles = vec![WorkerHandle::spawn(context.clone(), shutdown)];
        if let Some(dead_letter_context) = context.for_dead_letter_topic() {
            handles.push(WorkerHandle::spawn(Arc::new(dead_letter_context), shutdown));
        }
        Self { context: context.clone(), handles }
    }

    fn stop_reading(&self) {
        for handle in &self.handles {
            handle.stop_reading();
        }
    }

    async fn stop(self, grace_period: Duration) {
        join_all(self.handles.into_iter().map(|handle| handle.stop(grace_period))).await;
    }

    /// What a removed route does not deliver in time stays in the spool.
    async fn drain_and_stop(self, shutdown: &CancellationToken) {
        let deadline = Instant::now() + GRACE_PERIOD;
        while !shutdown.is_cancelled() {
            // The first wait lets transactions commit that were prepared before the switch.
            sleep(DRAIN_POLL_INTERVAL).await;
            if self.context.is_drained() || self.context.health.is_failing() || Instant::now() >= deadline {
                break;
            }
        }
        self.stop(Duration::ZERO).await;
    }
}
