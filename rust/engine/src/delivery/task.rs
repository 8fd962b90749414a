//! Runs a worker: its steps on blocking threads, and its network operations on Tokio.
//!
//! So no disk I/O, template or compression occupies a Tokio worker, where it would delay the other routes and
//! the keep-alives of their connections.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::backoff::MAX_DELAY;
use super::context::WorkerContext;
use super::worker::DeliveryWorker;

/// Dropping it aborts the worker without committing its cursors.
pub(crate) struct WorkerHandle {
    signals: StopSignals,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct StopSignals {
    /// A child of `stop_sending`.
    stop_reading: CancellationToken,
    stop_sending: CancellationToken,
}

impl WorkerHandle {
    /// Must be called inside the runtime. `shutdown` stops the worker without a grace period.
    pub fn spawn(context: Arc<WorkerContext>, shutdown: &CancellationToken) -> Self {
        let stop_sending = shutdown.child_token();
        let signals = StopSignals { stop_reading: stop_sending.child_token(), stop_sending };
        let task = AbortOnDropHandle::new(tokio::spawn(supervise_worker(context, signals.clone())));
        Self { signals, task }
    }

    pub fn stop_reading(&self) {
        self.signals.stop_reading.cancel();
    }

    /// Lets the worker deliver what it has read for up to `grace_period`, so that its successor repeats nothing,
    /// and waits until it has committed its cursors.
    pub async fn stop(mut self, grace_period: Duration) {
        self.stop_reading();
        if grace_period.is_zero() || timeout(grace_period, &mut self.task).await.is_err() {
            self.signals.stop_sending.cancel();
            if let Err(error) = self.task.await {
                tracing::debug!(%error, "Delivery task did not stop cleanly");
            }
        }
    }
}

/// After a panic the worker restarts from its cursors, which costs only duplicates.
async fn supervise_worker(context: Arc<WorkerContext>, signals: StopSignals) {
    while AssertUnwindSafe(run_worker(&context, &signals)).catch_unwind().await.is_err() {
        context.metrics.panics.add(1);
        context.health.report_panic();
        if signals.stop_reading.run_until_cancelled(sleep(MAX_DELAY)).await.is_none() {
            return;
        }
    }
}

async fn run_worker(context: &Arc<WorkerContext>, signals: &StopSignals) {
    let worker_context = context.clone();
    let stop_reading = signals.stop_reading.clone();
    let mut worker =
        run_blocking(context, || Box::new(DeliveryWorker::new(worker_context, stop_reading))).await;
    let mut operations = FuturesUnordered::new();
    while !signals.stop_sending.is_cancelled() {
        let is_reading = !signals.stop_reading.is_cancelled();

        if worker.has_finished() {
            break;
        }
        let next_step_at = worker.next_step_at();
        if next_step_at > Instant::now() {
            tokio::select! {
                biased;
                Some(completion) = operations.next() => worker.handle_completion(completion),
                () = context.new_events.notified() => worker.notify_new_events(),
                () = sleep_until(next_step_at) => {}
                () = signals.stop_reading.cancelled(), if is_reading => {}
                () = signals.stop_sending.cancelled() => {}
            }
            // Results that are ready share the next step.
            while let Some(Some(completion)) = operations.next().now_or_never() {
                worker.handle_completion(completion);
            }
            continue;
        }

        if context.new_events.notified().now_or_never().is_some() {
            worker.notify_new_events();
        }
        let mut step = std::pin::pin!(run_blocking(context, move || {
            let new_operations = worker.step();
            (worker, new_operations)
        }));
        // Operations make progress only while they are polled.
        let mut completions = Vec::new();
        let new_operations;
        (worker, new_operations) = loop {
            tokio::select! {
                biased;
                Some(completion) = operations.next() => completions.push(completion),
                output = &mut step => break output,
            }
        };
        operations.extend(new_operations);
        for completion in completions {
            worker.handle_completion(completion);
        }
    }
    run_blocking(context, || worker.shut_down()).await;
}

async fn run_blocking<T: Send + 'static>(
    context: &WorkerContext,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let _permit = context.shared.step_permits.acquire().await;
    match spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
