//! The inputs of one delivery worker, and the state that it shares with the rest of the engine.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use keypulse_spool::RouteStore;
use tokio::sync::{Notify, Semaphore};

use super::health::Health;
use super::memory::Budgets;
use super::replay_job::ReplayJob;
use crate::metrics::RouteMetrics;
use crate::route::{ActiveTarget, RecordKind, Route};

/// Divided among the routes of a slot.
const TOTAL_MEMORY_BYTES: usize = 16 << 20;
const MIN_ROUTE_MEMORY_BYTES: usize = 512 << 10;
/// Bounds the blocking threads that the workers of a slot use at once.
const MAX_CONCURRENT_STEPS: usize = 8;

/// Shared by all workers of a slot.
pub(crate) struct SharedResources {
    route_count: AtomicUsize,
    pub(super) step_permits: Semaphore,
}

impl SharedResources {
    pub fn new(route_count: usize) -> Self {
        Self { route_count: route_count.into(), step_permits: Semaphore::new(MAX_CONCURRENT_STEPS) }
    }

    pub fn set_route_count(&self, route_count: usize) {
        self.route_count.store(route_count, Relaxed);
    }

    pub(super) fn memory_bytes_per_route(&self) -> usize {
        (TOTAL_MEMORY_BYTES / self.route_count.load(Relaxed).max(1)).max(MIN_ROUTE_MEMORY_BYTES)
    }
}

#[derive(Clone)]
pub(crate) enum WorkerRole {
    /// Delivers the route's own queue.
    Live,
    /// Publishes a record for each dead letter to `dead-letter-topic`.
    DeadLetterTopic,
    /// Sends stored events again, for `keypulse replay` and `keypulse dead-letters retry`.
    Replay(Arc<ReplayJob>),
}

pub(crate) struct WorkerContext {
    pub route: Arc<Route>,
    pub target: Arc<ActiveTarget>,
    pub role: WorkerRole,
    pub store: Arc<RouteStore>,
    pub metrics: Arc<RouteMetrics>,
    pub health: Health,
    /// Notified when the worker's queue has grown.
    pub new_events: Arc<Notify>,
    /// Notified when the worker has written dead letters.
    pub(super) new_dead_letters: Arc<Notify>,
    pub(super) shared: Arc<SharedResources>,
    pub(super) budgets: Budgets,
    /// For the jitter of the backoff.
    pub(super) random_seed: u64,
}

impl WorkerContext {
    pub fn for_live_delivery(
        route: Arc<Route>,
        store: Arc<RouteStore>,
        shared: Arc<SharedResources>,
    ) -> Self {
        Self {
            target: route.target.clone(),
            role: WorkerRole::Live,
            metrics: route.metrics.clone(),
            health: Health::new(&route.config.name, None),
            new_events: Arc::default(),
            new_dead_letters: Arc::default(),
            budgets: Budgets::default(),
            random_seed: fastrand::u64(..),
            route,
            store,
            shared,
        }
    }

    /// `None` if the route has no `dead-letter-topic`.
    pub fn for_dead_letter_topic(&self) -> Option<Self> {
        let target = self.route.dead_letter_target.clone()?;
        let context = self.derive(WorkerRole::DeadLetterTopic, "dead-letter-topic");
        Some(Self { target, new_events: self.new_dead_letters.clone(), ..context })
    }

    pub fn for_replay(&self, job: Arc<ReplayJob>) -> Self {
        self.derive(WorkerRole::Replay(job), "replay")
    }

    /// A further worker of the same route. It shares the rate limiter, and has its own metrics and health.
    fn derive(&self, role: WorkerRole, role_name: &'static str) -> Self {
        Self {
            role,
            metrics: Arc::default(),
            health: Health::new(self.route_name(), Some(role_name)),
            new_dead_letters: self.new_dead_letters.clone(),
            ..Self::for_live_delivery(self.route.clone(), self.store.clone(), self.shared.clone())
        }
    }

    pub fn route_name(&self) -> &str {
        &self.route.config.name
    }

    /// Whether the route has delivered all its events, and published all its dead letters if it does that.
    pub fn is_drained(&self) -> bool {
        let has_unpublished_dead_letters =
            self.route.dead_letter_target.is_some() && !self.store.dead_letters.queue.is_drained();
        self.store.is_drained() && !has_unpublished_dead_letters
    }

    pub(super) fn record_kind(&self) -> RecordKind {
        match &self.role {
            WorkerRole::Live => RecordKind::Event,
            WorkerRole::DeadLetterTopic => RecordKind::DeadLetter,
            WorkerRole::Replay(job) => job.record_kind,
        }
    }

    pub(super) fn replay_job(&self) -> Option<&Arc<ReplayJob>> {
        match &self.role {
            WorkerRole::Replay(job) => Some(job),
            WorkerRole::Live | WorkerRole::DeadLetterTopic => None,
        }
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.role, WorkerRole::Live)
    }
}
