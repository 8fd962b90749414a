//! Executes requests on an open slot.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keypulse_spool::{Slot, Spool};
use tokio::runtime::Handle;

use super::backlog::{export_backlog, skip_backlog};
use super::dead_letters::{drop_dead_letters, list_dead_letters, retry_dead_letters};
use super::error::AdminError;
use super::protocol::{Reply, ReplyHandler, Request};
use super::replay::replay_retained_events;
use super::slot_view::SlotView;
use super::status::{LockState, Status, collect_route_statuses};
use crate::metrics::Bucket;
use crate::reload::{ReloadError, Reloader};
use crate::topology::Topology;

pub(crate) struct AdminService {
    pub(super) slot_path: PathBuf,
    owner: Option<String>,
    lock_state: LockState,
    view: SlotView,
    /// Only a server's own slot has one.
    reloader: Option<Arc<Reloader>>,
}

impl AdminService {
    pub fn new(slot_path: &Path, spool: Arc<Spool>, topology: Arc<Topology>, lock_state: LockState) -> Self {
        let owner = Slot::read_owner(slot_path);
        Self {
            slot_path: slot_path.into(),
            owner,
            lock_state,
            view: SlotView { spool, topology },
            reloader: None,
        }
    }

    pub fn with_reloader(self, reloader: Arc<Reloader>) -> Self {
        Self { reloader: Some(reloader), ..self }
    }

    /// Blocks, so it must not be called on a Tokio worker. `known_corrupt_segments` is the value of
    /// `Spool::new_corrupt_segments` up to which corruption does not concern this request.
    pub(super) fn execute(
        &self,
        request: &Request,
        known_corrupt_segments: u64,
        runtime: &Handle,
        reply: ReplyHandler,
    ) -> Result<(), AdminError> {
        let view = &self.view;
        view.spool.flush();
        let mut outcome = match request {
            Request::Status => return Ok(reply(Reply::Status(Box::new(self.collect_status(true)?)))?),
            Request::Reload => {
                let reloader = self.reloader.as_ref().ok_or(AdminError::NoServer)?;
                return Ok(reply(Reply::Reloaded(runtime.block_on(reloader.reload())?))?);
            }
            Request::OptionDigests => return Ok(reply(Reply::OptionDigests(self.digest_options()?))?),
            Request::ListDeadLetters(filter) => list_dead_letters(view, filter, reply)?,
            Request::DropDeadLetters { filter, before } => drop_dead_letters(view, filter, before)?,
            Request::RetryDeadLetters { filter, idle_timeout } => {
                retry_dead_letters(view, filter, *idle_timeout, runtime, reply)?
            }
            Request::Export { route, before } => export_backlog(view, route, *before, reply)?,
            Request::Skip { route, before } => skip_backlog(view, route, *before)?,
            Request::Replay { route, times, idle_timeout } => {
                replay_retained_events(view, route, times.clone(), *idle_timeout, runtime, reply)?
            }
        };
        if self.count_new_corrupt_segments() > known_corrupt_segments {
            outcome.add_error(&AdminError::CorruptSegments);
        }
        Ok(reply(Reply::Done(outcome))?)
    }

    pub(super) fn count_new_corrupt_segments(&self) -> u64 {
        self.view.spool.new_corrupt_segments()
    }

    fn digest_options(&self) -> Result<BTreeMap<String, String>, ReloadError> {
        match &self.reloader {
            Some(reloader) => Ok(reloader.source.digest_options()?),
            None => Ok(BTreeMap::new()),
        }
    }

    pub fn collect_status(&self, with_backlogs: bool) -> io::Result<Status> {
        let spool = &self.view.spool;
        let end = spool.end();
        let (routes, retained) = collect_route_statuses(&self.view, self.lock_state, end, with_backlogs)?;
        let reload_state = self.reloader.as_ref().map(|reloader| reloader.state()).unwrap_or_default();
        Ok(Status {
            slot: self.slot_path.clone(),
            owner: self.owner.clone(),
            lock_state: self.lock_state,
            config_error: reload_state.error,
            restart_required: reload_state.restart_required,
            end,
            used_bytes: spool.used_bytes(),
            capacity_bytes: spool.capacity(),
            retained,
            corrupt_segments: spool.corrupt_segments(),
            fsync_durations: list_fsync_buckets(spool),
            routes,
            events: Vec::new(),
        })
    }
}

fn list_fsync_buckets(spool: &Spool) -> Vec<Bucket> {
    let durations = spool.fsync_durations();
    let bounded =
        durations.buckets.iter().map(|bucket| (Some(bucket.upper_bound), bucket.count, bucket.total));
    let mut buckets = Vec::new();
    let mut previous = Bucket { upper_bound: None, count: 0, sum: 0 };
    // The spool's buckets are cumulative.
    for (upper_bound, count, total) in bounded.chain([(None, durations.count, durations.total)]) {
        let upper_bound = upper_bound.map(|bound| bound.as_micros() as u64);
        let sum = total.as_micros() as u64;
        buckets.push(Bucket { upper_bound, count: count - previous.count, sum: sum - previous.sum });
        previous = Bucket { upper_bound, count, sum };
    }
    buckets
}
