//! The body formats of records, each behind the [`Encoder`] trait.

mod cloudevents;
mod encoder;
mod factory;
mod framing;
mod json;
mod members;
mod template;

#[cfg(test)]
mod tests;

pub use cloudevents::CloudEventsEncoder;
pub use encoder::{EncodeError, Encoder, EncoderInput, PrepareFuture};
pub use factory::{CLOUD_EVENTS_FACTORY, FormatFactory, JSON_FACTORY, TEMPLATE_FACTORY};
pub use framing::Framing;
pub use json::JsonEncoder;
pub use template::{BodyTemplateError, Escaping, TemplateEncoder};
