//! One partition: its state, its batches and its producer. The module documentation has the diagram.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use keypulse_destination::{
    DestinationError, ErrorKind, Limits, Producer, RecordStatus, Records, SendResult,
};
use keypulse_formats::{Encoder, PrepareFuture};
use keypulse_spool::Entry;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::batch::{AttemptId, AttemptOutcome, Origin, PendingBatch};
use super::batch_builder::{BatchBuilder, BatchItem, BatchQueue};
use super::context::WorkerContext;
use super::dead_letter_buffer::DeadLetterCause;
use super::memory::{MemorySize, WorkerMemory};
use super::spill::{LoadResult, PROBE_SIZE, SpillQueue, Storage};
use crate::route::{RecordKind, RoutedEvent};

/// A batch that is not full follows the partition's previous batch by at least this time. So an event after an
/// idle period is sent at once, and batches grow with the load.
pub(super) const MIN_FLUSH_INTERVAL: Duration = Duration::from_millis(5);

pub(super) type PartitionKey = Arc<[u8]>;

/// A network operation, which the task awaits on the worker's behalf.
pub(super) type Operation = BoxFuture<'static, Completion>;

pub(super) struct Completion {
    pub partition: PartitionKey,
    pub result: OperationResult,
}

pub(super) enum OperationResult {
    Connect(ConnectResult),
    Send { attempt: AttemptId, records: Records, result: SendResult },
}

pub(super) struct ConnectResult {
    producer: Box<dyn Producer>,
    /// The prepared encoder, if the format needs one.
    result: Result<Option<Arc<dyn Encoder>>, DestinationError>,
}

pub(super) enum PartitionState {
    Idle,
    /// The operation owns the producer meanwhile.
    Connecting,
    Sending {
        in_flight: usize,
        /// Counts towards `Limits::max_active_partitions`.
        _permit: OwnedSemaphorePermit,
    },
    Backoff {
        until: Instant,
    },
}

/// The result of the partition's last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastAttempt {
    None,
    Succeeded,
    Failed { consecutive_failures: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Ready,
    /// It waits for the end of its backoff or its linger time.
    WaitingUntil(Instant),
    /// It waits for an event, a result or memory.
    Waiting,
}

pub(super) struct Partition {
    pub key: PartitionKey,
    pub last_attempt: LastAttempt,
    /// Since when it has been trying without success.
    pub stalled_since: Option<Instant>,
    pub storage: Storage,
    /// Whether it is in one of the scheduler's queues.
    pub is_scheduled: bool,
    /// The time of its timer in the scheduler.
    pub wakeup_at: Option<Instant>,
    state: PartitionState,
    producer: Option<Box<dyn Producer>>,
    queue: BatchQueue,
    /// The format's preparation, if it was created and not started yet.
    preparation: Option<PrepareFuture>,
    /// Its result, until the next step installs it.
    prepared_encoder: Option<Arc<dyn Encoder>>,
    last_send_at: Option<Instant>,
    last_used_at: Instant,
}

impl Partition {
    pub fn new(key: PartitionKey, context: &WorkerContext) -> Self {
        let name = String::from_utf8_lossy(&key);
        let producer = context.target.destination.clone().create_producer(&name);
        let encoder = &context.route.config.encoder;
        // A dead-letter record is JSON in every format, so its topic needs no schema.
        let preparation =
            if context.record_kind() == RecordKind::DeadLetter { None } else { encoder.prepare(&name) };
        Self {
            key,
            last_attempt: LastAttempt::None,
            stalled_since: None,
            storage: Storage::Memory,
            is_scheduled: false,
            wakeup_at: None,
            state: PartitionState::Idle,
            producer: Some(producer),
            queue: BatchQueue {
                batches: VecDeque::new(),
                encoder: preparation.is_none().then(|| encoder.clone()),
            },
            preparation,
            prepared_encoder: None,
            last_send_at: None,
            last_used_at: Instant::now(),
        }
    }

    pub fn append(
        &mut self,
        entry: Entry,
        event: &RoutedEvent,
        record_kind: RecordKind,
        builder: &mut BatchBuilder,
    ) {
        match &mut self.storage {
            Storage::Spilled(spill_queue) => spill_queue.push(entry),
            Storage::Memory | Storage::Draining(_) => {
                builder.append(
                    &mut self.queue,
                    BatchItem { entry, origin: Origin::MainQueue, record_kind },
                    event,
                );
            }
        }
    }

    pub fn failure_count(&self) -> u32 {
        match self.last_attempt {
            LastAttempt::Failed { consecutive_failures } => consecutive_failures,
            LastAttempt::None | LastAttempt::Succeeded => 0,
        }
    }

    pub fn in_flight(&self) -> usize {
        match self.state {
            PartitionState::Sending { in_flight, .. } => in_flight,
            _ => 0,
        }
    }

    /// Its share of the main memory budget.
    pub fn main_memory(&self) -> MemorySize {
        let mut size = MemorySize::default();
        for batch in self.queue.batches.iter().filter(|batch| batch.origin == Origin::MainQueue) {
            size += batch.size();
        }
        size
    }

    /// Whether it has nothing to do, and can be removed with its producer.
    pub fn is_expired(&self, idle_timeout: Duration) -> bool {
        let is_idle = match self.state {
            PartitionState::Idle => true,
            PartitionState::Backoff { until } => until <= Instant::now(),
            PartitionState::Connecting | PartitionState::Sending { .. } => false,
        };
        is_idle
            && !self.is_scheduled
            && self.queue.batches.is_empty()
            && matches!(self.storage, Storage::Memory)
            && self.last_used_at.elapsed() >= idle_timeout
    }

    /// Decides whether the partition's next operation is due. This is the only batching rule.
    pub fn check_readiness(&self, limits: &Limits, memory: &WorkerMemory) -> Readiness {
        let now = Instant::now();
        match self.state {
            PartitionState::Connecting => return Readiness::Waiting,
            PartitionState::Backoff { until } if until > now => return Readiness::WaitingUntil(until),
            PartitionState::Sending { in_flight, .. }
                if in_flight >= limits.max_in_flight || !self.is_connected() =>
            {
                return Readiness::Waiting;
            }
            _ => {}
        }
        let Some(batch) = self.queue.batches.iter().find(|batch| batch.is_sendable()) else {
            return if self.spill_load_limit(memory).is_some() {
                Readiness::Ready
            } else {
                Readiness::Waiting
            };
        };
        if batch.is_sealed() || batch.origin == Origin::SpillQueue {
            return Readiness::Ready;
        }
        let earliest_flush = self.last_send_at.map_or(now, |time| time + MIN_FLUSH_INTERVAL);
        let due = earliest_flush.max(batch.created_at + limits.linger);
        if due > now { Readiness::WaitingUntil(due) } else { Readiness::Ready }
    }

    /// Makes the newest batch due at once, for when no batch can grow.
    pub fn end_linger(&mut self) {
        if let Some(batch) = self.queue.batches.back_mut() {
            batch.seal();
        }
    }

    pub fn has_sendable_batch(&self) -> bool {
        self.queue.batches.iter().any(PendingBatch::is_sendable)
    }

    fn is_connected(&self) -> bool {
        self.queue.encoder.is_some() && self.is_producer_ready()
    }

    fn is_producer_ready(&self) -> bool {
        self.producer.as_ref().is_some_and(|producer| producer.is_ready())
    }

    /// Connects or sends. `acquire_permit` is called if the partition becomes active.
    pub fn start_operation(
        &mut self,
        context: &WorkerContext,
        acquire_permit: impl FnOnce() -> OwnedSemaphorePermit,
    ) -> Option<Operation> {
        self.stalled_since.get_or_insert_with(Instant::now);
        let operation = if self.is_connected() {
            self.start_send(context, acquire_permit)
        } else if self.in_flight() == 0 {
            self.start_connect(context)
        } else {
            // The connection has closed just now. Its pending results come first.
            return None;
        };
        let partition = self.key.clone();
        Some(operation.map(|result| Completion { partition, result }).boxed())
    }

    fn start_connect(&mut self, context: &WorkerContext) -> BoxFuture<'static, OperationResult> {
        self.state = PartitionState::Connecting;
        let mut producer = self.producer.take().expect("only a connect operation takes the producer");
        let mut preparation = self.preparation.take();
        if preparation.is_none() && self.queue.encoder.is_none() {
            preparation = context.route.config.encoder.prepare(&String::from_utf8_lossy(&self.key));
        }
        Box::pin(async move {
            let result = prepare_and_connect(preparation, &mut *producer).await;
            OperationResult::Connect(ConnectResult { producer, result })
        })
    }

    fn start_send(
        &mut self,
        context: &WorkerContext,
        acquire_permit: impl FnOnce() -> OwnedSemaphorePermit,
    ) -> BoxFuture<'static, OperationResult> {
        match &mut self.state {
            PartitionState::Sending { in_flight, .. } => *in_flight += 1,
            state => *state = PartitionState::Sending { in_flight: 1, _permit: acquire_permit() },
        }
        self.last_send_at = Some(Instant::now());
        let batch =
            self.queue.batches.iter_mut().find(|batch| batch.is_sendable()).expect("the partition is ready");
        let (attempt, records) = batch.start_attempt();
        context.target.rate_limiter.acquire(records.len());

        let producer = self.producer.as_mut().expect("the partition is connected");
        let result = producer.send(records.clone());
        result.map(move |result| OperationResult::Send { attempt, records, result }).boxed()
    }

    /// Encodes the events that have waited for the encoder's preparation.
    pub fn install_prepared_encoder(&mut self, builder: &mut BatchBuilder) {
        if let Some(encoder) = self.prepared_encoder.take() {
            self.queue.encoder = Some(encoder);
            builder.rebuild(&mut self.queue, |_| true);
        }
    }

    pub fn finish_connect(&mut self, connect: ConnectResult) -> Result<(), DestinationError> {
        self.state = PartitionState::Idle;
        self.producer = Some(connect.producer);
        self.prepared_encoder = connect.result?;
        // Without an error here, a connection that closes at once would be retried without a backoff.
        if !self.is_producer_ready() {
            return Err(DestinationError::for_partition(
                ErrorKind::Disconnected,
                "the server closed the channel at once",
            ));
        }
        Ok(())
    }

    /// Settles the events of one attempt. Returns `None` if the attempt says nothing about the partition's health,
    /// since its batch is gone or its failure has been handled.
    pub fn finish_send(
        &mut self,
        attempt: AttemptId,
        records: &Records,
        result: SendResult,
        context: &WorkerContext,
        builder: &mut BatchBuilder,
    ) -> Option<Result<(), DestinationError>> {
        record_attempt(attempt, records, &result, context);
        let index = self.queue.batches.iter().position(|batch| batch.id == attempt.batch_id)?;
        let batch = &mut self.queue.batches[index];
        let is_current = batch.finish_attempt(attempt);
        let outcome = batch.apply_result(records, result);
        record_outcome(batch, &outcome, context);
        self.reject_events(index, outcome.rejected, builder);
        self.remove_settled_batches();
        if is_current {
            self.decrement_in_flight();
        }
        if let Some(error) = outcome.failure {
            return is_current.then_some(Err(error));
        }
        let now = Instant::now();
        self.last_attempt = LastAttempt::Succeeded;
        self.last_used_at = now;
        self.stalled_since = (self.in_flight() > 0).then_some(now);
        Some(Ok(()))
    }

    fn reject_events(
        &mut self,
        batch_index: usize,
        rejected: Vec<(usize, DestinationError)>,
        builder: &mut BatchBuilder,
    ) {
        for (index, error) in rejected {
            let batch = &self.queue.batches[batch_index];
            // A copy, since a dead-letter record is appended to the same queue again.
            let snapshot = batch.entry(index).event.to_vec();
            let Entry { position, in_doubt, .. } = batch.entry(index);
            let entry = Entry { position, in_doubt, event: &snapshot };
            let item = BatchItem { entry, origin: batch.origin, record_kind: batch.record_kind(index) };
            builder.reject(&mut self.queue, item, &DeadLetterCause::Rejected(error));
        }
    }

    fn decrement_in_flight(&mut self) {
        match &mut self.state {
            PartitionState::Sending { in_flight: 1, .. } => self.state = PartitionState::Idle,
            PartitionState::Sending { in_flight, .. } => *in_flight -= 1,
            _ => {}
        }
    }

    /// An abandoned attempt can settle a batch whose next attempt is in flight. The batch stays until that ends.
    fn remove_settled_batches(&mut self) {
        while self.queue.batches.pop_front_if(|batch| batch.is_settled() && !batch.is_in_flight()).is_some() {
        }
    }

    /// Forgets what is in flight, so that every unsettled event is sent again, oldest first.
    fn abandon_attempts(&mut self) {
        for batch in &mut self.queue.batches {
            batch.abandon_attempt();
        }
        if self.in_flight() > 0 {
            self.state = PartitionState::Idle;
        }
        self.remove_settled_batches();
    }

    pub fn start_backoff(&mut self, delay: Duration) {
        self.abandon_attempts();
        self.state = PartitionState::Backoff { until: Instant::now() + delay };
        self.last_attempt =
            LastAttempt::Failed { consecutive_failures: self.failure_count().saturating_add(1) };
    }

    /// Counts a failure for each batch that was or could have been in flight, and applies `max-attempts`.
    pub fn count_batch_failures(
        &mut self,
        error: &DestinationError,
        max_attempts: Option<u32>,
        builder: &mut BatchBuilder,
    ) {
        let unsettled_batches = self.queue.batches.iter_mut().filter(|batch| !batch.is_settled());
        for batch in unsettled_batches.take(builder.limits.max_in_flight) {
            batch.failure_count = batch.failure_count.saturating_add(1);
            let Some(max_attempts) = max_attempts else { continue };
            // A later event must not inherit this batch's failures.
            batch.seal();
            if batch.failure_count >= max_attempts {
                let cause =
                    DeadLetterCause::MaxAttempts { attempt_count: batch.failure_count, error: error.clone() };
                for index in batch.unsettled_indexes() {
                    builder.dead_letters.push(batch.entry(index), &cause);
                }
                batch.settle_all();
            }
        }
        self.remove_settled_batches();
    }

    /// How much may be loaded from the spill queue now, if anything.
    fn spill_load_limit(&self, memory: &WorkerMemory) -> Option<MemorySize> {
        if !matches!(self.storage, Storage::Spilled(_)) || !memory.can_buffer_writes() {
            return None;
        }
        let may_load_next = self.queue.batches.is_empty() && memory.can_load_spilled();
        if self.last_attempt == LastAttempt::Succeeded {
            (may_load_next || memory.can_prefetch_spilled()).then(|| memory.capacity.divide(3))
        } else {
            may_load_next.then_some(PROBE_SIZE)
        }
    }

    pub fn load_spilled_events(&mut self, builder: &mut BatchBuilder) -> io::Result<()> {
        if let Some(limit) = self.spill_load_limit(&builder.memory)
            && let Storage::Spilled(spill_queue) = &mut self.storage
            && spill_queue.load(limit, &mut self.queue, builder)? == LoadResult::ReachedEnd
        {
            self.storage.start_draining();
        }
        Ok(())
    }

    /// Moves the partition's events to its spill queue. `create_queue` is called if it has none.
    pub fn spill(
        &mut self,
        memory: &WorkerMemory,
        create_queue: impl FnOnce() -> io::Result<SpillQueue>,
    ) -> io::Result<()> {
        if matches!(self.storage, Storage::Memory) {
            self.storage = Storage::Spilled(create_queue()?);
        }
        self.storage.resume_spilling();
        let spill_queue = self.storage.spill_queue().expect("it was just created");
        for batch in self.queue.batches.iter_mut().filter(|batch| batch.origin == Origin::MainQueue) {
            for index in batch.unsettled_indexes() {
                let entry = batch.entry(index);
                spill_queue.push(entry);
                spill_queue.load_position = entry.position + 1;
            }
            batch.origin = Origin::SpillQueue;
            batch.permit.transfer_to(&memory.budgets.spilled);
        }
        let result = spill_queue.flush();
        self.evict_batches(memory);
        result
    }

    /// Frees the batches that a stalled partition can load from its spill queue again.
    pub fn evict_batches(&mut self, memory: &WorkerMemory) {
        if self.queue.batches.iter().any(|batch| batch.origin == Origin::MainQueue) {
            return;
        }
        while let Some(last) = self.queue.batches.back() {
            let is_probe = self.queue.batches.len() == 1 && last.size().events <= PROBE_SIZE.events;
            if (is_probe || last.was_sent() || last.failure_count > 0 && last.is_sealed())
                && memory.can_retain_spilled()
            {
                return;
            }
            let evicted = self.queue.batches.pop_back().expect("the queue is not empty");
            if evicted.is_in_flight() {
                self.abandon_attempts();
            }
            self.storage.resume_spilling();
            if let Some(position) = evicted.lowest_unsettled_position()
                && let Some(spill_queue) = self.storage.spill_queue()
            {
                spill_queue.load_position = position;
            }
        }
    }

    /// Removes the events that `drop-oldest` or an operator has discarded. Those in flight are left to finish.
    pub fn discard_dropped(&mut self, dropped_in_main_queue: u64, builder: &mut BatchBuilder) {
        let dropped_in_spill_queue = self.storage.spill_queue().map_or(0, SpillQueue::skip_dropped);
        let is_dropped = |origin, position| match origin {
            Origin::MainQueue => position < dropped_in_main_queue,
            Origin::SpillQueue => position < dropped_in_spill_queue,
        };
        let has_dropped_events = |batch: &PendingBatch| {
            batch.lowest_unsettled_position().is_some_and(|position| is_dropped(batch.origin, position))
        };
        if self.in_flight() == 0 && self.queue.batches.iter().any(has_dropped_events) {
            builder.rebuild(&mut self.queue, |item| !is_dropped(item.origin, item.entry.position));
        }
    }

    /// Moves the spill queue's cursor, and returns the position that the main queue's cursor must not pass.
    /// No cursor may pass `unwritten_dead_letter` either.
    pub fn commit_cursor(&mut self, unwritten_dead_letter: Option<u64>) -> Option<u64> {
        let find_lowest = |origin| {
            let batches = self.queue.batches.iter().filter(|batch| batch.origin == origin);
            batches.filter_map(PendingBatch::lowest_unsettled_position).min()
        };
        let lowest_in_main_queue = find_lowest(Origin::MainQueue);
        let lowest_in_spill_queue = min_position(find_lowest(Origin::SpillQueue), unwritten_dead_letter);
        let Some(spill_queue) = self.storage.spill_queue() else { return lowest_in_main_queue };
        spill_queue.commit_cursor(lowest_in_spill_queue);
        let first_unwritten = spill_queue.first_unwritten_position();
        if let Storage::Draining(spill_queue) = &self.storage
            && lowest_in_spill_queue.is_none()
        {
            spill_queue.retire();
            self.storage = Storage::Memory;
        }
        min_position(lowest_in_main_queue, first_unwritten)
    }
}

pub(super) fn min_position(left: Option<u64>, right: Option<u64>) -> Option<u64> {
    left.into_iter().chain(right).min()
}

async fn prepare_and_connect(
    preparation: Option<PrepareFuture>,
    producer: &mut dyn Producer,
) -> Result<Option<Arc<dyn Encoder>>, DestinationError> {
    let encoder = match preparation {
        Some(preparation) => Some(preparation.await?),
        None => None,
    };
    if !producer.is_ready() {
        producer.connect().await?;
    }
    Ok(encoder)
}

/// A producer may send only some records of an attempt, and the rest must not count.
fn record_attempt(attempt: AttemptId, records: &Records, result: &SendResult, context: &WorkerContext) {
    let sent_count = match result {
        SendResult::PerRecord(statuses) => {
            statuses.iter().filter(|status| **status != RecordStatus::NotSent).count()
        }
        SendResult::Acknowledged | SendResult::Failed(_) | SendResult::BatchRejected(_) => records.len(),
    };
    context.target.rate_limiter.release(records.len().saturating_sub(sent_count));
    context.metrics.batch_sizes.record([sent_count as u64]);
    if attempt.is_retry {
        context.metrics.retried.add(sent_count);
    }
}

fn record_outcome(batch: &PendingBatch, outcome: &AttemptOutcome, context: &WorkerContext) {
    context
        .metrics
        .record_acknowledgements(outcome.acknowledged.iter().map(|&index| batch.event_time(index)));
    context.metrics.unroutable.add(outcome.unroutable.len());
    if let Some(job) = context.replay_job() {
        for &index in outcome.acknowledged.iter().chain(&outcome.unroutable) {
            job.mark_settled(batch.entry(index).position);
        }
    }
}
