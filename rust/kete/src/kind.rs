//! The values of `destination.kind` that Keypulse supports.

use keypulse_event::spelling::{UnknownChoice, parse_choice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DestinationKind {
    Pulsar,
    Kafka,
    Http,
    Amqp,
}

impl DestinationKind {
    pub fn parse(name: &str) -> Result<Self, UnknownChoice> {
        let kinds = [
            ("pulsar", Self::Pulsar),
            ("kafka", Self::Kafka),
            ("http", Self::Http),
            ("amqp-0.9.1", Self::Amqp),
        ];
        parse_choice(name, "a destination that Keypulse has", &kinds)
    }
}
