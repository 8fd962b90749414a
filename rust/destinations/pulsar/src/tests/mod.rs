//! Tests of the options and of the producer's state machines, without a server.

mod config;
mod fixture;
mod framer;
mod model;
mod pipeline;
mod sequencer;
