//! Whether a worker is failing and why. It logs changes at a limited rate.
//!
//! Each component has its own failure, so that a working destination cannot hide a failing disk or a panic.

use std::io;
use std::time::Duration;

use keypulse_destination::ErrorKind;
use keypulse_spool::RouteStore;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

const LOG_INTERVAL: Duration = Duration::from_secs(60);
const MAX_LINES_PER_INTERVAL: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FailureKind {
    Destination(ErrorKind),
    Engine(EngineFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EngineFault {
    Spool,
    Panic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastError {
    /// Milliseconds since the epoch.
    pub time: i64,
    pub cause: String,
    /// The spool does not store it, so it is `None` for a stopped node.
    pub kind: Option<FailureKind>,
}

impl LastError {
    pub(super) fn save(&self, store: &RouteStore) {
        store.save_last_error(&format!("{} {}", self.time, self.cause));
    }

    pub(crate) fn load(store: &RouteStore) -> Option<Self> {
        let text = store.load_last_error()?;
        let (time, cause) = text.split_once(' ')?;
        Some(Self { time: time.parse().ok()?, cause: cause.into(), kind: None })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Component {
    Destination,
    Spool,
    Task,
}

pub(crate) struct Health {
    route: String,
    /// `None` for the route's live worker.
    worker: Option<&'static str>,
    state: Mutex<HealthState>,
}

#[derive(Default)]
struct HealthState {
    failing_components: Vec<Component>,
    failing_since: Option<Instant>,
    last_error: Option<LastError>,
    /// The cause that the log shows for the current failure.
    logged_cause: Option<String>,
    unsaved_error: Option<LastError>,
    has_new_spool_error: bool,
    failure_log: LogRateLimiter,
    dead_letter_log: LogRateLimiter,
}

impl Health {
    pub(super) fn new(route: &str, worker: Option<&'static str>) -> Self {
        Self { route: route.into(), worker, state: Mutex::default() }
    }

    pub fn is_failing(&self) -> bool {
        self.state.lock().failing_since.is_some()
    }

    pub fn last_error(&self) -> Option<LastError> {
        self.state.lock().last_error.clone()
    }

    pub(super) fn report_destination_error(&self, kind: ErrorKind, cause: String) {
        self.report_failure(Component::Destination, FailureKind::Destination(kind), cause);
    }

    pub(super) fn report_spool_error(&self, error: &io::Error) {
        self.state.lock().has_new_spool_error = true;
        let cause = format!("the spool's disk fails: {error}");
        self.report_failure(Component::Spool, FailureKind::Engine(EngineFault::Spool), cause);
    }

    pub(super) fn report_panic(&self) {
        let cause = "the delivery task has panicked, and restarts from its cursor".into();
        self.report_failure(Component::Task, FailureKind::Engine(EngineFault::Panic), cause);
    }

    fn report_failure(&self, component: Component, kind: FailureKind, cause: String) {
        let mut state = self.state.lock();
        if !state.failing_components.contains(&component) {
            state.failing_components.push(component);
        }
        state.failing_since.get_or_insert_with(Instant::now);
        let error = LastError { time: keypulse_event::current_time_millis(), cause, kind: Some(kind) };
        let is_new_cause = state.logged_cause.as_ref() != Some(&error.cause);
        if (is_new_cause || state.failure_log.has_interval_elapsed()) && state.failure_log.try_acquire() {
            tracing::warn!(
                route = %self.route,
                worker = self.worker,
                error = %error.cause,
                "Route is failing, and its events wait in the spool"
            );
            state.logged_cause = Some(error.cause.clone());
            state.unsaved_error = Some(error.clone());
        }
        state.last_error = Some(error);
    }

    /// The worker repeats failed disk operations at each tick, so a whole tick without an error is a recovery.
    pub(super) fn end_tick(&self) {
        let has_new_spool_error = std::mem::take(&mut self.state.lock().has_new_spool_error);
        if !has_new_spool_error {
            self.report_recovery(Component::Spool);
        }
    }

    pub(super) fn report_recovery(&self, component: Component) {
        let mut state = self.state.lock();
        state.failing_components.retain(|&failing| failing != component);
        if state.failing_components.is_empty()
            && let Some(since) = state.failing_since.take()
            && state.logged_cause.take().is_some()
        {
            let outage = humantime::format_duration(Duration::from_secs(since.elapsed().as_secs()));
            tracing::info!(route = %self.route, worker = self.worker, %outage, "Route has recovered");
        }
    }

    /// The last logged error, if it is not in the spool yet.
    pub(super) fn take_unsaved_error(&self) -> Option<LastError> {
        self.state.lock().unsaved_error.take()
    }

    pub(super) fn may_log_dead_letters(&self) -> bool {
        self.state.lock().dead_letter_log.try_acquire()
    }
}

#[derive(Default)]
struct LogRateLimiter {
    interval_start: Option<Instant>,
    line_count: u32,
}

impl LogRateLimiter {
    fn has_interval_elapsed(&self) -> bool {
        self.interval_start.is_none_or(|start| start.elapsed() >= LOG_INTERVAL)
    }

    fn try_acquire(&mut self) -> bool {
        if self.has_interval_elapsed() {
            *self = Self { interval_start: Some(Instant::now()), line_count: 0 };
        }
        self.line_count = self.line_count.saturating_add(1);
        self.line_count <= MAX_LINES_PER_INTERVAL
    }
}
