//! An append-only log of checksummed records in numbered segment files. The journal and each queue have one.

pub(crate) mod corruption;
pub(crate) mod fsync;
pub(crate) mod iterator;
pub(crate) mod manifest;
pub(crate) mod page;
pub(crate) mod record;
pub(crate) mod recovery;
pub(crate) mod scanner;
pub(crate) mod segment;
pub(crate) mod segment_file;
pub(crate) mod segment_log;
