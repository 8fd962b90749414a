//! The Pulsar commands: `topics`, `tail` and `produce`.

mod connection;
pub mod produce;
pub mod tail;
pub mod topics;
