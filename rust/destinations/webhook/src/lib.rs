//! The webhook destination. Each key is a partition with one request in flight, so different keys are sent in
//! parallel and the events of one key in order.

mod client;
mod config;
mod endpoint;
mod error;
mod excerpt;
mod headers;
mod producer;
mod request;
mod signature;
#[cfg(test)]
mod tests;
mod url_template;

pub use config::{ApiKey, BatchingConfig, ContentEncoding, FACTORY, WebhookConfig};
pub use reqwest::Method;
pub use reqwest::header::HeaderName;
pub use url_template::{UrlError, UrlTemplate};
