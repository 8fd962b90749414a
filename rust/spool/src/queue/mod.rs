//! Sequences of compressed events with a cursor: backlogs, spill queues and dead letters.

pub(crate) mod block;
pub(crate) mod block_log;
pub(crate) mod cursor_queue;
pub(crate) mod dead_letters;
