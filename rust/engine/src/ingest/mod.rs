//! The request thread's part: match, redact secrets, append to the spool. It does no fsync and no network work.

mod routing_table;
mod writer;

pub use routing_table::RouteNeeds;
pub(crate) use routing_table::RoutingTable;
pub(crate) use writer::Ingest;
pub use writer::IngestError;
