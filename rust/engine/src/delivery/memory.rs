//! Accounts for the events that a worker holds in memory.

use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct MemorySize {
    pub events: usize,
    pub bytes: usize,
}

impl MemorySize {
    pub fn is_below(self, limit: Self) -> bool {
        self.events < limit.events && self.bytes < limit.bytes
    }

    pub fn divide(self, divisor: usize) -> Self {
        Self { events: self.events.div_ceil(divisor), bytes: self.bytes / divisor }
    }

    pub fn multiply(self, factor: usize) -> Self {
        Self { events: self.events * factor, bytes: self.bytes * factor }
    }
}

impl AddAssign for MemorySize {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.bytes += other.bytes;
    }
}

/// The total of all its permits. Callers compare it with their limit before they take more.
#[derive(Default)]
pub(super) struct MemoryBudget {
    events: AtomicUsize,
    bytes: AtomicUsize,
}

impl MemoryBudget {
    pub fn used(&self) -> MemorySize {
        MemorySize { events: self.events.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }

    pub fn create_permit(self: &Arc<Self>) -> MemoryPermit {
        MemoryPermit { budget: self.clone(), size: MemorySize::default() }
    }
}

/// Returns its share to the budget when it is dropped.
pub(super) struct MemoryPermit {
    budget: Arc<MemoryBudget>,
    size: MemorySize,
}

impl MemoryPermit {
    pub fn size(&self) -> MemorySize {
        self.size
    }

    pub fn grow(&mut self, size: MemorySize) {
        self.size += size;
        self.budget.events.fetch_add(size.events, Relaxed);
        self.budget.bytes.fetch_add(size.bytes, Relaxed);
    }

    pub fn release(&mut self) {
        let size = std::mem::take(&mut self.size);
        self.budget.events.fetch_sub(size.events, Relaxed);
        self.budget.bytes.fetch_sub(size.bytes, Relaxed);
    }

    pub fn transfer_to(&mut self, budget: &Arc<MemoryBudget>) {
        let mut permit = budget.create_permit();
        permit.grow(self.size);
        *self = permit;
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        self.release();
    }
}

#[derive(Clone, Default)]
pub(super) struct Budgets {
    /// Batches of events that were read from the worker's main queue.
    pub main: Arc<MemoryBudget>,
    /// Batches of spilled partitions. They have their own budget, so that they cannot stall the others.
    pub spilled: Arc<MemoryBudget>,
    /// Dead letters and spilled events that are not written to the spool yet.
    pub unwritten: Arc<MemoryBudget>,
}

impl Budgets {
    pub fn total_bytes(&self) -> usize {
        self.main.used().bytes + self.spilled.used().bytes + self.unwritten.used().bytes
    }
}

/// The budgets of one worker, with their limits.
pub(super) struct WorkerMemory {
    /// The limit of the main budget, and the unit of the other limits.
    pub capacity: MemorySize,
    pub budgets: Budgets,
}

impl WorkerMemory {
    /// Failing partitions keep the batches that they have sent, up to this multiple of the capacity, because
    /// Pulsar deduplicates only byte-identical frames.
    const RETAINED_CAPACITIES: usize = 3;

    pub fn is_main_full(&self) -> bool {
        !self.budgets.main.used().is_below(self.capacity)
    }

    pub fn can_read_main_queue(&self) -> bool {
        !self.is_main_full() && self.can_buffer_writes()
    }

    pub fn can_buffer_writes(&self) -> bool {
        self.budgets.unwritten.used().bytes < self.capacity.bytes
    }

    /// Whether a spilled partition that works may read far ahead.
    pub fn can_prefetch_spilled(&self) -> bool {
        self.budgets.spilled.used().is_below(self.capacity)
    }

    pub fn can_retain_spilled(&self) -> bool {
        self.budgets.spilled.used().is_below(self.capacity.multiply(Self::RETAINED_CAPACITIES))
    }

    /// Whether a spilled partition without batches may load its next events. Retained batches leave room for this.
    pub fn can_load_spilled(&self) -> bool {
        self.budgets.spilled.used().is_below(self.capacity.multiply(Self::RETAINED_CAPACITIES + 1))
    }
}
