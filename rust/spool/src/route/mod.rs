//! What the spool stores for one route.

pub(crate) mod drop_stats;
pub(crate) mod spill_queues;
pub(crate) mod store;
