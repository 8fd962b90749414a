//! The disk spool. `docs/spool-format.md` specifies its files.
//!
//! Request threads append to one *journal*. Each committed event gets the next *position* and keeps it
//! wherever it is copied, so one number, a queue's *cursor*, records what has been delivered. The events of
//! a lagging route are copied to its compressed *backlog*, which lets the journal be trimmed.
//!
//! Invariants:
//! 1. An event is written to the operating system before [`Spool::prepare`] returns, and a rollback marker
//!    before [`Spool::rollback`] does. A prepare record without a marker is delivered as in doubt.
//! 2. Copies are fsynced before cursors are saved, and cursors are saved before segments are deleted
//!    ([`Spool::sync`]).
//! 3. Segments are authoritative and cursors are not: an implausible cursor is reset, and its queue replays.
//! 4. Corruption loses only the corrupt records, and never stops start-up.
//! 5. Every discarded event ([`DropStats`]) and every corrupt or missing segment
//!    ([`Spool::corrupt_segments`]) is counted. Data that was never fsynced is not corrupt when it is absent.
//!
//! The modules, from the lowest layer to the highest:
//!
//! | Module | Job |
//! | --- | --- |
//! | `disk`, `layout`, `volume` | File operations, file names, and what all logs of a slot share |
//! | `log` | A segmented, checksummed, append-only log |
//! | `journal` | The write-ahead log of transactions |
//! | `queue` | Compressed logs with cursors, and their readers |
//! | `route` | The queues and counters of one route |
//! | `state`, `quota`, `retention`, `context` | The data of an open spool |
//! | `admission`, `sync`, `compaction`, `discard`, `backlog_stats`, `route_table`, `recovery` | One operation each |
//! | `spool`, `maintenance`, `slot` | The public interface |

mod admission;
mod backlog_stats;
mod compaction;
mod context;
mod discard;
mod disk;
mod histogram;
mod journal;
mod layout;
mod log;
mod maintenance;
mod options;
mod queue;
mod quota;
mod recovery;
mod retention;
mod route;
mod route_table;
mod slot;
mod slot_cleanup;
mod spool;
mod state;
mod sync;
mod usage_logger;
mod volume;

#[cfg(test)]
mod tests;

pub use admission::SpoolFullError;
pub use backlog_stats::BacklogStats;
pub use histogram::{FsyncBucket, FsyncDurations};
pub use journal::batch::{RouteId, WriteBatch};
pub use journal::transaction::TransactionId;
pub use log::page::Entry;
pub use maintenance::Maintenance;
pub use options::{SpoolOptions, WhenFull};
pub use queue::block::Block;
pub use queue::cursor_queue::{Queue, Reader};
pub use queue::dead_letters::DeadLetterQueue;
pub use quota::OverflowCause;
pub use route::drop_stats::{DropRange, DropStats, format_timestamp};
pub use route::store::{RouteState, RouteStore};
pub use slot::{Slot, Slots};
pub use spool::Spool;
