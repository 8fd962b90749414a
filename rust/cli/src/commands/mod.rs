//! One module for each subcommand.

mod advice;
pub mod check;
pub mod completions;
pub mod dead_letters;
pub mod drain;
pub mod pulsar;
pub mod reload;
pub mod replay;
pub mod sample;
pub mod skip;
pub mod status;
