//! Delivery, written once for every destination.
//!
//! One [`DeliveryWorker`](worker::DeliveryWorker) serves one route. It reads events from the spool, up to a
//! memory budget, and divides them into *partitions* (a topic, or a webhook's key), each a queue of *batches*.
//! The worker is a synchronous state machine. [`task`] runs its steps on blocking threads and awaits its
//! network operations on Tokio.
//!
//! ```text
//! PartitionState (partition.rs)
//!
//!          ┌───────────────────── last result arrives ───────────────────┐
//!          ▼            a batch is due, and the producer is ready        │
//!   ┌─► Idle ─────────────────────────────────────────────────────► Sending { in_flight }
//!   │    │ ▲                                                             │
//!   │    │ └─ connected ──┐                                              │ a send fails
//!   │    └─ not ready ─► Connecting ─── fails ───► Backoff { until } ◄───┘
//!   └────────────────────────── deadline passes ──────┘
//!
//! Storage (spill.rs): where a partition's new events go
//!
//!            stalls while others work            read to its end
//!   Memory ────────────────────────► Spilled ─────────────────────► Draining
//!     ▲                                 ▲────────── fails again ───────┤
//!     └────────────── every spilled event is settled ──────────────────┘
//!
//! CircuitState (circuit_breaker.rs): one for the route
//!
//!   Closed ── the destination fails ──► Open { next_probe } ── a probe reaches the server ──► Closed
//! ```
//!
//! Invariants:
//! 1. A partition sends its batches in the order of their events, and after a failure starts again from the
//!    oldest event that is not settled. An event is *settled* when it is acknowledged, unroutable or a dead letter.
//! 2. A cursor passes an event only when that is settled, or written to a spill queue (`DeliveryWorker::commit_cursors`).
//! 3. A batch is sent when it is full, or when its linger time has passed (`Partition::check_readiness`).
//! 4. Every event in memory holds a permit from a budget (`memory.rs`), so memory does not grow with the backlog.

mod backoff;
mod batch;
mod batch_builder;
mod circuit_breaker;
mod context;
mod dead_letter_buffer;
mod health;
mod memory;
mod partition;
mod replay_job;
mod scheduler;
mod source;
mod spill;
mod spill_label;
mod spill_policy;
mod task;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use context::{SharedResources, WorkerContext};
pub use health::{EngineFault, FailureKind, LastError};
pub(crate) use replay_job::ReplayJob;
pub(crate) use task::WorkerHandle;
