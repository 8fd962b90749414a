//! The only list of destinations and formats.
//!
//! The check of option keys, the choices of `kind` and `format`, the URL schemes, Keycloak's provider metadata and
//! the option reference all derive from it, in this order.

use keypulse_destination::DestinationFactory;
use keypulse_formats::FormatFactory;

#[rustfmt::skip]
pub static DESTINATIONS: &[&DestinationFactory] = &[
    &keypulse_pulsar::FACTORY,
    &keypulse_kafka::FACTORY,
    &keypulse_webhook::FACTORY,
    &keypulse_rabbitmq::FACTORY,
    &keypulse_file::FACTORY,
];

#[rustfmt::skip]
pub static FORMATS: &[&FormatFactory] = &[
    &keypulse_formats::JSON_FACTORY,
    &keypulse_formats::CLOUD_EVENTS_FACTORY,
    &keypulse_formats::TEMPLATE_FACTORY,
];
