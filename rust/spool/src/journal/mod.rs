//! The write-ahead log that request threads append to: a prepare record and a marker for each transaction.

pub(crate) mod active_segment;
pub(crate) mod batch;
pub(crate) mod checkpoint;
pub(crate) mod prepare_reader;
pub(crate) mod reader;
pub(crate) mod recovery;
pub(crate) mod route_index;
pub(crate) mod transaction;
pub(crate) mod write_ahead_log;
pub(crate) mod writer;
