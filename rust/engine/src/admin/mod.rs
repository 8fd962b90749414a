//! The operations of the `keypulse` command.
//!
//! Whoever holds a slot's lock does all work on it. A running server takes requests on a socket in the slot, and
//! without one the command locks the slot and runs the same [`AdminService`].

mod backlog;
mod client;
mod dead_letters;
mod drain;
pub mod dry_run;
mod error;
mod progress;
mod protocol;
mod replay;
mod server;
mod service;
mod slot_view;
mod socket;
mod status;
#[cfg(test)]
mod tests;

pub use client::{execute_request, is_served};
pub use drain::drain_slot;
pub use error::AdminError;
pub use protocol::{DeadLetter, DeadLetterFilter, Outcome, Reply, ReplyHandler, Request};
pub(crate) use server::AdminServer;
pub(crate) use service::AdminService;
pub use status::{LockState, RouteState, RouteStatus, Status};

pub use crate::delivery::{EngineFault, FailureKind, LastError};
pub use crate::reload::ReloadReport;
pub use crate::topology::RouteChanges;
