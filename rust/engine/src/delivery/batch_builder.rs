//! Encodes events into batches within the destination's limits. An event that cannot be sent becomes a dead letter.

use std::collections::VecDeque;
use std::sync::Arc;

use keypulse_destination::Limits;
use keypulse_formats::Encoder;
use keypulse_spool::Entry;

use super::batch::{Origin, PendingBatch};
use super::context::WorkerContext;
use super::dead_letter_buffer::{DeadLetterBuffer, DeadLetterCause};
use super::memory::{MemorySize, WorkerMemory};
use crate::route::{ActiveTarget, RecordKind, ResolveBuffers, Route, RoutedEvent};

/// A batch is full at this much memory, so that one is filled while others are in flight.
const MAX_BATCH_MEMORY_BYTES: usize = 5 << 20;

/// The batches of one partition, oldest first, with the encoder that fills them.
pub(super) struct BatchQueue {
    pub batches: VecDeque<PendingBatch>,
    /// `None` until the encoder is prepared. Events are then stored without their records.
    pub encoder: Option<Arc<dyn Encoder>>,
}

/// An event that is to be added to a batch.
#[derive(Clone, Copy)]
pub(super) struct BatchItem<'a> {
    pub entry: Entry<'a>,
    pub origin: Origin,
    pub record_kind: RecordKind,
}

pub(super) struct BatchBuilder {
    pub limits: Limits,
    pub memory: WorkerMemory,
    pub dead_letters: DeadLetterBuffer,
    route: Arc<Route>,
    target: Arc<ActiveTarget>,
    next_batch_id: u64,
}

impl BatchBuilder {
    pub fn new(context: &WorkerContext) -> Self {
        let target = context.target.clone();
        let mut limits = target.destination.limits();
        limits.max_batch_records = limits.max_batch_records.min(target.rate_limiter.max_burst());
        let capacity =
            MemorySize { events: limits.max_pending_records, bytes: context.shared.memory_bytes_per_route() };
        let memory = WorkerMemory { capacity, budgets: context.budgets.clone() };
        let dead_letters = DeadLetterBuffer::new(memory.budgets.unwritten.create_permit());
        Self { limits, memory, dead_letters, route: context.route.clone(), target, next_batch_id: 0 }
    }

    /// For an event whose partition is known already.
    pub fn resolve_and_append(&mut self, queue: &mut BatchQueue, item: BatchItem) {
        let route = self.route.clone();
        let mut buffers = ResolveBuffers::default();
        match RoutedEvent::resolve(&route.config, &self.target, item.entry.event, &mut buffers) {
            Ok(event) => self.append(queue, item, &event),
            Err(error) => self.dead_letters.push(item.entry, &error.into()),
        }
    }

    pub fn append(&mut self, queue: &mut BatchQueue, item: BatchItem, event: &RoutedEvent) {
        if let Err(cause) = self.try_append(queue, item, event) {
            queue.batches.pop_back_if(|batch| batch.size().events == 0);
            self.reject(queue, item, &cause);
        }
    }

    /// A dead-letter record gets a second try without its body. Anything else becomes a dead letter.
    pub fn reject(&mut self, queue: &mut BatchQueue, item: BatchItem, cause: &DeadLetterCause) {
        if item.record_kind == RecordKind::DeadLetter {
            self.resolve_and_append(
                queue,
                BatchItem { record_kind: RecordKind::DeadLetterWithoutBody, ..item },
            );
        } else {
            self.dead_letters.push(item.entry, cause);
        }
    }

    /// Encodes the unsettled events again, without those that `should_keep` declines. None may be in flight.
    pub fn rebuild(&mut self, queue: &mut BatchQueue, should_keep: impl Fn(&BatchItem) -> bool) {
        for batch in std::mem::take(&mut queue.batches) {
            for index in batch.unsettled_indexes() {
                let item = BatchItem {
                    entry: batch.entry(index),
                    origin: batch.origin,
                    record_kind: batch.record_kind(index),
                };
                if should_keep(&item) {
                    self.resolve_and_append(queue, item);
                }
            }
        }
    }

    fn try_append(
        &mut self,
        queue: &mut BatchQueue,
        item: BatchItem,
        event: &RoutedEvent,
    ) -> Result<(), DeadLetterCause> {
        let batch = self.get_open_batch(&mut queue.batches, item.origin);
        let records = batch.open_records().expect("the batch is open");
        let previous_bytes = records.byte_count();
        if let Some(encoder) = &queue.encoder {
            event.write_record(&**encoder, item.record_kind, item.entry.in_doubt, records)?;
        }
        let record_bytes = records.byte_count() - previous_bytes;
        if record_bytes > self.limits.max_record_bytes {
            records.pop();
            return Err(DeadLetterCause::TooLarge {
                bytes: record_bytes,
                max_bytes: self.limits.max_record_bytes,
            });
        }
        // A record's size is known only once it is encoded.
        if records.byte_count() > self.limits.max_batch_bytes && records.len() > 1 {
            records.pop();
            batch.seal();
            return self.try_append(queue, item, event);
        }
        batch.push_event(item.entry, event.event.time, item.record_kind, record_bytes);
        let full_size = MemorySize {
            events: self.limits.max_batch_records,
            bytes: self.memory.capacity.bytes.min(MAX_BATCH_MEMORY_BYTES),
        };
        if !batch.size().is_below(full_size) {
            batch.seal();
        }
        Ok(())
    }

    fn get_open_batch<'a>(
        &mut self,
        batches: &'a mut VecDeque<PendingBatch>,
        origin: Origin,
    ) -> &'a mut PendingBatch {
        if batches.back().is_none_or(|last| last.is_sealed() || last.origin != origin) {
            let budget = match origin {
                Origin::MainQueue => &self.memory.budgets.main,
                Origin::SpillQueue => &self.memory.budgets.spilled,
            };
            self.next_batch_id += 1;
            batches.push_back(PendingBatch::new(self.next_batch_id, origin, budget.create_permit()));
        }
        batches.back_mut().expect("the queue is not empty")
    }
}
