//! Tries a route without publishing: the record that it would make of an event, and whether its destination works.

use std::sync::Arc;

use keypulse_destination::{Batch, DestinationError, ErrorKind, ErrorScope};
use keypulse_event::Event;
use keypulse_event::secrets::{MASK, SecretRedactor};
use keypulse_route::RouteConfig;
use serde::Serialize;

pub use crate::route::RecordError;
use crate::route::{ActiveTarget, RecordKind, ResolveBuffers, Route, RoutedEvent};

const ADDRESS_DEPENDS_ON_EVENT: &str =
    "the broker accepts the credentials; the address depends on the event, so try one with --sample";

#[derive(Serialize)]
pub struct RecordPreview {
    /// `None` if the address must not be shown.
    #[serde(rename = "to")]
    pub address: Option<String>,
    pub key: Option<String>,
    pub headers: serde_json::Map<String, serde_json::Value>,
    pub body: String,
}

/// `None` if the route does not take the event.
pub fn preview_record(
    config: &RouteConfig,
    redactor: &SecretRedactor,
    event: &Event,
) -> Result<Option<RecordPreview>, RecordError> {
    if !config.matches(event) {
        return Ok(None);
    }
    let route = Route::new(config.clone(), Arc::default());
    let snapshot = redactor.redact(event).unwrap_or_else(|| event.to_snapshot());
    let mut buffers = ResolveBuffers::default();
    let routed_event = RoutedEvent::resolve(config, &route.target, &snapshot, &mut buffers)?;
    let mut batch = Batch::default();
    routed_event.write_record(&*config.encoder, RecordKind::Event, false, &mut batch)?;

    let record = batch.record(0);
    let constant_headers = list_constant_headers(config);
    let mut headers = serde_json::Map::new();
    for (name, value) in record.headers() {
        let name = decode_text(name);
        // A header that is the same for every event may be a credential.
        let is_constant = constant_headers.iter().any(|(constant_name, _)| *constant_name == name);
        headers.insert(name, if is_constant { MASK.into() } else { decode_text(value).into() });
    }
    Ok(Some(RecordPreview {
        address: route.target.destination.describe_partition(&decode_text(routed_event.partition)),
        key: record.key.map(decode_text),
        headers,
        body: decode_text(record.body),
    }))
}

/// Describes what the health check has found. A templated address is tried only with a `sample`.
pub async fn check_route(
    config: &RouteConfig,
    sample: Option<&Event<'_>>,
) -> Result<String, DestinationError> {
    let route = Route::new(config.clone(), Arc::default());
    let sample = sample.filter(|event| config.matches(event));
    let description = check_target(config, &route.target, sample).await?;
    if let Some(target) = &route.dead_letter_target {
        check_target(config, target, sample)
            .await
            .map_err(|error| error.with_context("its dead-letter-topic"))?;
    }
    Ok(description)
}

async fn check_target(
    config: &RouteConfig,
    target: &ActiveTarget,
    sample: Option<&Event<'_>>,
) -> Result<String, DestinationError> {
    let snapshot = sample.cloned().unwrap_or_default().to_snapshot();
    let mut buffers = ResolveBuffers::default();
    let routed_event =
        RoutedEvent::resolve(config, target, &snapshot, &mut buffers).expect("the snapshot was just written");
    let partition = decode_text(routed_event.partition);
    let is_placeholder_address = sample.is_none()
        && !target.config.address.is_constant()
        && target.destination.describe_partition(&partition).is_some();
    let constant_headers = list_constant_headers(config);
    let headers: Vec<_> = constant_headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let result = target.destination.clone().check_health(&partition, &headers).await;
    if !is_placeholder_address {
        return result;
    }
    match result {
        Err(error) if !is_about_the_address(&error) => Err(error),
        _ => Ok(ADDRESS_DEPENDS_ON_EVENT.into()),
    }
}

/// A server that reports this has been reached, and has accepted the credentials.
fn is_about_the_address(error: &DestinationError) -> bool {
    error.scope == ErrorScope::Partition
        && matches!(error.kind, ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

fn list_constant_headers(config: &RouteConfig) -> Vec<(&str, String)> {
    let constant_headers = config.headers.iter().filter(|(_, value)| value.is_constant());
    constant_headers.map(|(name, value)| (name.as_str(), value.render_sample(|_| ""))).collect()
}

fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
