//! The worker on a real spool and a simulated clock, against a destination that fails on demand.

mod batching;
mod failures;
mod fixture;
mod model;
mod spilling;
