//! The state machine that delivers one route. It awaits nothing: [`DeliveryWorker::step`] returns the network
//! operations to run, and [`DeliveryWorker::handle_completion`] takes their results.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::{DestinationError, ErrorScope};
use rustc_hash::FxHashMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::batch_builder::BatchBuilder;
use super::circuit_breaker::CircuitBreaker;
use super::context::{WorkerContext, WorkerRole};
use super::health::Component;
use super::partition::{
    Completion, Operation, OperationResult, Partition, PartitionKey, Readiness, min_position,
};
use super::scheduler::Scheduler;
use super::source::{EventSource, RecoveredQueue};
use super::spill::{SpillQueue, Storage};
use super::spill_label::SpillLabels;
use super::spill_policy::select_partitions_to_spill;
use crate::route::{ResolveBuffers, RoutedEvent};

/// How often cursors are committed and stalled partitions are spilled.
pub(super) const TICK_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_TICK_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds a step, so that results are handled and batches are sent while a backlog is read.
const MAX_EVENTS_PER_STEP: usize = 8192;
const MAX_UNWRITTEN_SPILL_BYTES: usize = 2 << 20;
/// Each spill queue is a directory. Past this number, a stalled partition keeps its events in memory.
const MAX_SPILL_QUEUES: usize = 4096;
/// Bounds the delay that a server can request.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A worker that was restarted after a panic counts as recovered when it is idle, or has run this long.
const PANIC_RECOVERY_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReadState {
    /// The spool may have events that were not read yet.
    HasEvents,
    /// The last read reached the end of the queue or failed. A notification or a tick ends this state.
    Exhausted,
}

pub(super) struct DeliveryWorker {
    context: Arc<WorkerContext>,
    source: EventSource,
    read_state: ReadState,
    /// Once cancelled, the worker only finishes the events that it has.
    stop_reading: CancellationToken,
    partitions: FxHashMap<PartitionKey, Partition>,
    builder: BatchBuilder,
    scheduler: Scheduler,
    backoff: Backoff,
    spill_labels: SpillLabels,
    started_at: Instant,
    last_tick_at: Instant,
    last_success_at: Instant,
}

impl DeliveryWorker {
    /// Reads the disk.
    pub fn new(context: Arc<WorkerContext>, stop_reading: CancellationToken) -> Self {
        let target = &context.target;
        let builder = BatchBuilder::new(&context);
        let circuit_breaker =
            CircuitBreaker::new(builder.limits.outage_threshold, Backoff::new(!context.random_seed));
        let scheduler = Scheduler::new(target.clone(), circuit_breaker, builder.limits.max_active_partitions);
        let spill_labels = SpillLabels::new(&context.route, target);
        let (source, recovered_queues) = EventSource::open(&context, &spill_labels);
        let now = Instant::now();
        let mut worker = Self {
            backoff: Backoff::new(context.random_seed),
            context,
            source,
            read_state: ReadState::HasEvents,
            stop_reading,
            partitions: FxHashMap::default(),
            builder,
            scheduler,
            spill_labels,
            started_at: now,
            last_tick_at: now,
            last_success_at: now,
        };
        for RecoveredQueue { partition: name, queue } in recovered_queues {
            let mut partition = Partition::new(name.as_bytes().into(), &worker.context);
            let permit = worker.builder.memory.budgets.unwritten.create_permit();
            partition.storage = Storage::Spilled(SpillQueue::new(queue, permit));
            worker.scheduler.schedule(&mut partition);
            worker.partitions.insert(partition.key.clone(), partition);
        }
        worker
    }

    /// When the next [`step`](Self::step) is due, unless a completion or a new event comes first.
    pub fn next_step_at(&self) -> Instant {
        if self.read_state == ReadState::HasEvents && self.builder.memory.can_read_main_queue() {
            return Instant::now();
        }
        let next_tick = self.next_tick_at();
        self.scheduler.next_deadline().map_or(next_tick, |deadline| deadline.min(next_tick))
    }

    pub fn notify_new_events(&mut self) {
        self.read_state = ReadState::HasEvents;
    }

    /// Whether the worker has stopped reading, and has nothing left that it is likely to deliver soon.
    pub fn has_finished(&self) -> bool {
        let is_waiting = self.scheduler.has_active_partitions()
            || (self.builder.memory.budgets.main.used().events > 0 && !self.context.health.is_failing());
        !is_waiting && self.stop_reading.is_cancelled()
    }

    /// Reads and writes the spool, encodes and compresses, so it blocks.
    pub fn step(&mut self) -> Vec<Operation> {
        if self.next_tick_at() <= Instant::now() {
            self.on_tick();
        }
        let read_result = self.read_events();
        self.report_spool_result(read_result);
        self.start_operations()
    }

    fn next_tick_at(&self) -> Instant {
        self.last_tick_at + if self.is_idle() { IDLE_TICK_INTERVAL } else { TICK_INTERVAL }
    }

    /// Whether no cursor has further to move.
    fn is_idle(&self) -> bool {
        self.context.budgets.total_bytes() == 0
            && self.source.is_committed()
            && self.partitions.values().all(|partition| matches!(partition.storage, Storage::Memory))
    }

    fn read_events(&mut self) -> io::Result<()> {
        let context = self.context.clone();
        let mut buffers = ResolveBuffers::default();
        for _ in 0..MAX_EVENTS_PER_STEP {
            if self.read_state != ReadState::HasEvents || !self.builder.memory.can_read_main_queue() {
                break;
            }
            self.read_state = ReadState::Exhausted;
            // The check follows the read, so that no event from after a reload gets the old configuration.
            if !self.source.fill()? || self.stop_reading.is_cancelled() {
                break;
            }
            self.read_state = ReadState::HasEvents;
            self.route_next_event(&context, &mut buffers);
            self.source.advance();
        }
        let memory = &self.builder.memory;
        if memory.budgets.unwritten.used().bytes >= MAX_UNWRITTEN_SPILL_BYTES.min(memory.capacity.bytes / 2) {
            self.flush_spill_queues(|_| true)?;
            self.builder.dead_letters.flush(&context)?;
        }
        Ok(())
    }

    fn route_next_event(&mut self, context: &WorkerContext, buffers: &mut ResolveBuffers) {
        let entry = self.source.peek().expect("the source has been filled");
        if context.replay_job().is_some_and(|job| !(job.filter)(entry)) {
            return;
        }
        let event = match RoutedEvent::resolve(&context.route.config, &context.target, entry.event, buffers) {
            Ok(event) => event,
            Err(error) => return self.builder.dead_letters.push(entry, &error.into()),
        };
        let partition = match self.partitions.get_mut(event.partition) {
            Some(partition) => partition,
            None => {
                let key = PartitionKey::from(event.partition);
                self.partitions.entry(key.clone()).or_insert(Partition::new(key, context))
            }
        };
        partition.append(entry, &event, context.record_kind(), &mut self.builder);
        self.scheduler.schedule(partition);
    }

    fn start_operations(&mut self) -> Vec<Operation> {
        while let Some(key) = self.scheduler.pop_expired_timer() {
            if let Some(partition) = self.partitions.get_mut(&key) {
                self.scheduler.schedule(partition);
            }
        }
        let can_batches_grow = !self.stop_reading.is_cancelled() && !self.builder.memory.is_main_full();
        if !can_batches_grow && !self.scheduler.has_active_partitions() {
            for partition in self.partitions.values_mut().filter(|partition| partition.failure_count() == 0) {
                partition.end_linger();
                self.scheduler.schedule(partition);
            }
        }
        let mut operations = Vec::new();
        while let Some(key) = self.scheduler.pop_partition() {
            let result = self.start_partition_operations(&key, &mut operations);
            self.report_spool_result(result);
        }
        operations
    }

    fn start_partition_operations(
        &mut self,
        key: &PartitionKey,
        operations: &mut Vec<Operation>,
    ) -> io::Result<()> {
        let Some(partition) = self.partitions.get_mut(key) else { return Ok(()) };
        partition.is_scheduled = false;
        partition.install_prepared_encoder(&mut self.builder);
        loop {
            match partition.check_readiness(&self.builder.limits, &self.builder.memory) {
                Readiness::Ready => {}
                Readiness::Waiting => return Ok(()),
                Readiness::WaitingUntil(time) => {
                    self.scheduler.schedule_at(partition, time);
                    return Ok(());
                }
            }
            if !self.scheduler.try_admit(partition) {
                return Ok(());
            }
            if !partition.has_sendable_batch() {
                if self.stop_reading.is_cancelled() {
                    return Ok(());
                }
                partition.load_spilled_events(&mut self.builder)?;
                continue;
            }
            self.scheduler.record_operation(partition);
            if let Some(operation) =
                partition.start_operation(&self.context, || self.scheduler.acquire_active_permit())
            {
                operations.push(operation);
            }
        }
    }

    /// Does no I/O.
    pub fn handle_completion(&mut self, Completion { partition: key, result }: Completion) {
        let Some(partition) = self.partitions.get_mut(&key) else { return };
        let error = match result {
            OperationResult::Connect(connect) => {
                let result = partition.finish_connect(connect);
                if result.is_ok() {
                    self.scheduler.circuit_breaker.record_connection();
                }
                result.err()
            }
            OperationResult::Send { attempt, records, result } => {
                let result =
                    partition.finish_send(attempt, &records, result, &self.context, &mut self.builder);
                if let Some(Ok(())) = result {
                    self.scheduler.circuit_breaker.record_success();
                    self.last_success_at = Instant::now();
                }
                result.and_then(Result::err)
            }
        };
        if let Some(error) = error {
            self.handle_failure(&key, error);
        }
        let partition = self.partitions.get_mut(&key).expect("it was found above");
        match partition.check_readiness(&self.builder.limits, &self.builder.memory) {
            Readiness::Ready => self.scheduler.schedule(partition),
            Readiness::WaitingUntil(time) => self.scheduler.schedule_at(partition, time),
            Readiness::Waiting => {}
        }
    }

    fn handle_failure(&mut self, key: &PartitionKey, error: DestinationError) {
        let context = &self.context;
        let partition = self.partitions.get_mut(key).expect("the caller has found it");
        self.scheduler.circuit_breaker.record_failure(error.scope, partition.failure_count() == 0);
        let retry_after = error.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        let delay = self.backoff.compute_delay(partition.failure_count().saturating_add(1)).max(retry_after);
        partition.start_backoff(delay);
        let max_attempts = match context.role {
            WorkerRole::DeadLetterTopic => None,
            WorkerRole::Live | WorkerRole::Replay(_) => context.route.config.max_attempts,
        };
        partition.count_batch_failures(&error, max_attempts, &mut self.builder);
        partition.evict_batches(&self.builder.memory);

        let cause = if error.scope == ErrorScope::Destination {
            context.target.rate_limiter.pause(retry_after);
            error.message
        } else {
            let description = context.target.destination.describe_partition(&String::from_utf8_lossy(key));
            format!("{}: {error}", description.as_deref().unwrap_or("the endpoint, for some events"))
        };
        tracing::debug!(route = %context.route_name(), kind = ?error.kind, ?delay, error = %cause, "Attempt failed");
        context.health.report_destination_error(error.kind, cause);
    }

    fn on_tick(&mut self) {
        self.last_tick_at = Instant::now();
        self.builder.memory.capacity.bytes = self.context.shared.memory_bytes_per_route();
        self.notify_new_events();
        let dropped_before = self.source.skip_dropped();
        for partition in self.partitions.values_mut() {
            partition.discard_dropped(dropped_before, &mut self.builder);
        }
        let spill_result = self.spill_stalled_partitions();
        self.report_spool_result(spill_result);
        self.commit_cursors(SpillQueue::is_flush_due);

        let idle_timeout = self.builder.limits.idle_timeout;
        self.partitions.retain(|_, partition| !partition.is_expired(idle_timeout));
        // No completion wakes a spilled partition that has waited for memory, or whose load has failed.
        for partition in self.partitions.values_mut() {
            if matches!(partition.storage, Storage::Spilled(_)) {
                self.scheduler.schedule(partition);
            }
        }
        self.update_health();
    }

    fn spill_stalled_partitions(&mut self) -> io::Result<()> {
        let context = &self.context;
        let has_one_partition =
            context.target.config.address.is_constant() && !self.builder.limits.has_keyed_partitions;
        if !context.is_live() || has_one_partition {
            return Ok(());
        }
        let memory = &self.builder.memory;
        let circuit_breaker = &self.scheduler.circuit_breaker;
        let keys = select_partitions_to_spill(
            self.partitions.values(),
            memory,
            circuit_breaker,
            self.last_success_at,
        );
        let available_queues = MAX_SPILL_QUEUES.saturating_sub(context.store.spill_queues().len());
        for key in keys.iter().take(available_queues) {
            let partition = self.partitions.get_mut(key).expect("it was just selected");
            tracing::debug!(route = %context.route_name(), events = partition.main_memory().events, "Spilling a partition");
            partition.spill(memory, || {
                let queue = context.store.create_spill_queue(self.spill_labels.format_label(key))?;
                Ok(SpillQueue::new(queue, memory.budgets.unwritten.create_permit()))
            })?;
        }
        Ok(())
    }

    fn flush_spill_queues(&mut self, should_flush: fn(&SpillQueue) -> bool) -> io::Result<()> {
        for spill_queue in
            self.partitions.values_mut().filter_map(|partition| partition.storage.spill_queue())
        {
            if should_flush(spill_queue) {
                spill_queue.flush()?;
            }
        }
        Ok(())
    }

    /// A cursor passes an event only when that is acknowledged, a stored dead letter, or in a spill queue.
    fn commit_cursors(&mut self, should_flush: fn(&SpillQueue) -> bool) {
        let dead_letter_result = self.builder.dead_letters.flush(&self.context);
        self.report_spool_result(dead_letter_result);
        let spill_result = self.flush_spill_queues(should_flush);
        self.report_spool_result(spill_result);
        let unwritten_dead_letter = self.builder.dead_letters.lowest_position();
        let mut lowest_unsettled = unwritten_dead_letter;
        for partition in self.partitions.values_mut() {
            lowest_unsettled = min_position(lowest_unsettled, partition.commit_cursor(unwritten_dead_letter));
        }
        self.source.commit_cursors(lowest_unsettled);
    }

    /// Writes everything that is buffered, and commits the cursors one last time.
    pub fn shut_down(mut self) {
        self.commit_cursors(|_| true);
        self.save_last_error();
    }

    fn update_health(&self) {
        let health = &self.context.health;
        health.end_tick();
        if self.partitions.values().all(|partition| partition.failure_count() == 0) {
            health.report_recovery(Component::Destination);
        }
        if self.is_idle() || self.started_at.elapsed() >= PANIC_RECOVERY_TIME {
            health.report_recovery(Component::Task);
        }
        self.save_last_error();
        if self.context.is_live() {
            self.context.store.set_failing(self.scheduler.circuit_breaker.is_open());
        }
    }

    fn save_last_error(&self) {
        if self.context.is_live()
            && let Some(error) = self.context.health.take_unsaved_error()
        {
            error.save(&self.context.store);
        }
    }

    fn report_spool_result(&self, result: io::Result<()>) {
        if let Err(error) = result {
            self.context.health.report_spool_error(&error);
        }
    }
}
