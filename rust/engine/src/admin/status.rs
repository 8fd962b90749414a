//! A slot and its routes at one moment, for `keypulse status` and for the metrics.
//!
//! The JSON keys are the output of `keypulse status --json`, so they must not change.

use std::io;
use std::path::PathBuf;

use keypulse_spool::{BacklogStats, RouteStore};
use serde::{Deserialize, Serialize};

use super::slot_view::SlotView;
use crate::delivery::{LastError, WorkerContext};
use crate::metrics::{Bucket, EventCount, RouteMetrics};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LockState {
    /// The process that holds the lock has answered.
    Running,
    #[serde(rename = "nobody")]
    Unlocked,
    /// A process on another host, or a command, holds the lock.
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RouteState {
    Ok,
    Failing,
    /// It is no longer configured, and has events or dead letters left.
    Removed,
    Stopped,
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub slot: PathBuf,
    pub owner: Option<String>,
    #[serde(rename = "holder")]
    pub lock_state: LockState,
    /// Why the last reload has failed.
    pub config_error: Option<String>,
    /// The keys of changed options that only a restart applies.
    pub restart_required: Vec<String>,
    /// The position after the last event.
    pub end: u64,
    pub used_bytes: u64,
    pub capacity_bytes: u64,
    #[serde(rename = "kept")]
    pub retained: BacklogStats,
    #[serde(rename = "damagedSegments")]
    pub corrupt_segments: u64,
    /// In microseconds.
    pub fsync_durations: Vec<Bucket>,
    pub routes: Vec<RouteStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventCount>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteStatus {
    pub name: String,
    pub state: RouteState,
    pub last_error: Option<LastError>,
    pub backlog: BacklogStats,
    pub dead_letters: u64,
    pub dead_letters_end: u64,
    pub dropped: u64,
    #[serde(rename = "unwritten")]
    pub write_failed: u64,
    pub skipped: u64,
    // The rest counts from the start of the server.
    pub events_per_second: f64,
    pub delivered: u64,
    pub retried: u64,
    pub dead_lettered: u64,
    #[serde(rename = "unwanted")]
    pub unroutable: u64,
    #[serde(rename = "refused")]
    pub rejected: u64,
    pub panics: u64,
    pub delays: Vec<DelayBucket>,
    pub batch_sizes: Vec<Bucket>,
}

/// A [`Bucket`] of the times from event to acknowledgement.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DelayBucket {
    pub bound_millis: Option<u64>,
    pub events: u64,
    pub total_millis: u64,
}

/// The status of each route, and the backlog of retained events. Counting backlogs reads the disk.
pub(super) fn collect_route_statuses(
    view: &SlotView,
    lock_state: LockState,
    end: u64,
    with_backlogs: bool,
) -> io::Result<(Vec<RouteStatus>, BacklogStats)> {
    let stores = view.spool.routes();
    let mut counted_stores = Vec::new();
    if with_backlogs {
        counted_stores.extend(stores.iter().chain(view.spool.retained()).cloned());
    }
    // Without a server, the count includes transactions that the next start will publish as in doubt.
    let before = (lock_state == LockState::Running).then_some(end);
    let mut backlogs = view.spool.count_backlog(&counted_stores, before)?.into_iter();
    let has_configuration = !view.topology.contexts().is_empty();
    let mut statuses = Vec::new();
    for store in &stores {
        let backlog = backlogs.next().unwrap_or_default();
        let context = view.topology.find_context(&store.name);
        let has_backlog = if with_backlogs { backlog.events > 0 } else { !store.is_drained() };
        let is_relevant = context.is_some() || has_backlog || store.dead_letters.count() > 0;
        // The command may have failed to load the configuration, and then cannot tell which routes are removed.
        if is_relevant || (!has_configuration && lock_state != LockState::Running) {
            statuses.push(create_route_status(store, context.as_deref(), lock_state, backlog));
        }
    }
    Ok((statuses, backlogs.next().unwrap_or_default()))
}

fn create_route_status(
    store: &RouteStore,
    context: Option<&WorkerContext>,
    lock_state: LockState,
    backlog: BacklogStats,
) -> RouteStatus {
    let state = match (lock_state, context) {
        (LockState::Unlocked, _) => RouteState::Stopped,
        (LockState::Unreachable, _) => RouteState::Unknown,
        (LockState::Running, None) => RouteState::Removed,
        (LockState::Running, Some(context)) if context.health.is_failing() => RouteState::Failing,
        (LockState::Running, Some(_)) => RouteState::Ok,
    };
    let last_error = match lock_state {
        LockState::Running => context.and_then(|context| context.health.last_error()),
        LockState::Unlocked | LockState::Unreachable => LastError::load(store),
    };
    let empty_metrics = RouteMetrics::default();
    let metrics = context.map_or(&empty_metrics, |context| &context.metrics);
    let drop_stats = store.drop_stats();
    let to_delay_bucket = |bucket: Bucket| DelayBucket {
        bound_millis: bucket.upper_bound,
        events: bucket.count,
        total_millis: bucket.sum,
    };
    RouteStatus {
        name: store.name.clone(),
        state,
        last_error,
        backlog,
        dead_letters: store.dead_letters.count(),
        dead_letters_end: store.dead_letters.queue.end(),
        dropped: drop_stats.dropped.events,
        write_failed: drop_stats.write_failed.events,
        skipped: drop_stats.skipped,
        events_per_second: metrics.compute_events_per_second(),
        delivered: metrics.delivered.get(),
        retried: metrics.retried.get(),
        dead_lettered: metrics.dead_lettered.get(),
        unroutable: metrics.unroutable.get(),
        rejected: store.rejected_events(),
        panics: metrics.panics.get(),
        delays: metrics.delays_millis.buckets().into_iter().map(to_delay_bucket).collect(),
        batch_sizes: metrics.batch_sizes.buckets(),
    }
}
