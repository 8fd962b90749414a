//! The RabbitMQ destination: AMQP 0-9-1 with publisher confirms.
//!
//! A record's address is its exchange, and its key is its routing key.

mod client;
mod config;
mod confirms;
mod connection;
mod error;
mod escape;
mod frame;
mod handshake;
mod message;
mod pool;
mod producer;
#[cfg(test)]
mod tests;

pub use amq_protocol::uri::{AMQPScheme, AMQPUri};
pub use config::{DeliveryMode, FACTORY, RabbitMqConfig, UnroutablePolicy};
pub use escape::RoutingEscape;
