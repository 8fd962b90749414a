//! Waits for a delivery that an operator has requested, and reports its progress.

use std::io;
use std::time::{Duration, Instant};

use super::error::AdminError;
use super::protocol::{Outcome, Reply, ReplyHandler};
use crate::delivery::WorkerContext;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitResult {
    Complete,
    TimedOut,
}

/// Polls `get_progress` until that returns `None`, or has returned the same count for `idle_timeout`.
pub(super) fn wait_for_completion(
    mut get_progress: impl FnMut() -> Option<u64>,
    total: u64,
    idle_timeout: Duration,
    reply: ReplyHandler,
) -> io::Result<WaitResult> {
    let mut previous_count = 0;
    let mut last_progress_at = Instant::now();
    while let Some(done) = get_progress() {
        if done != previous_count {
            previous_count = done;
            last_progress_at = Instant::now();
        } else if last_progress_at.elapsed() >= idle_timeout {
            return Ok(WaitResult::TimedOut);
        }
        reply(Reply::Progress { done, total })?;
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(WaitResult::Complete)
}

pub(super) fn summarize_workers<'a>(
    contexts: impl IntoIterator<Item = &'a WorkerContext>,
    result: WaitResult,
) -> Outcome {
    let mut outcome = Outcome::default();
    for context in contexts {
        outcome.events += context.metrics.delivered.get() + context.metrics.unroutable.get();
        outcome.dead_lettered += context.metrics.dead_lettered.get();
        if result == WaitResult::TimedOut
            && context.health.is_failing()
            && let Some(error) = context.health.last_error()
        {
            outcome.add_error(&AdminError::RouteFailing {
                name: context.route_name().into(),
                cause: error.cause,
            });
        }
    }
    if result == WaitResult::TimedOut {
        outcome.add_error(&AdminError::NoProgress);
    }
    outcome
}
