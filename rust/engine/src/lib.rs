//! The engine: it takes events from request threads into the spool, and delivers them to the routes' destinations.
//! It knows neither Java nor any particular destination.
//!
//! ```text
//! request thread      commit notifier     delivery worker, one for each route
//! ingest ─► spool ─────────────────────► read ─► encode ─► batch ─► destination ─► acknowledgement ─► cursor
//! ```
//!
//! `docs/architecture.md` follows an event through the code, and names the code behind each guarantee.

pub mod admin;
mod adoption;
mod commit_notifier;
mod delivery;
mod engine;
mod ingest;
mod metrics;
mod reload;
mod route;
mod slot_runtime;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod topology;

pub use engine::{Engine, StartError};
pub use ingest::{IngestError, RouteNeeds};
pub use keypulse_spool::TransactionId;
