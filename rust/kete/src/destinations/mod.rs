//! Each module translates one kind of KETE's `destination.*` into a target.

pub mod amqp;
mod encoding;
pub mod http;
pub mod kafka;
mod kafka_security;
pub mod pulsar;
