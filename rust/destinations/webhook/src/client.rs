//! The running webhook destination of one route.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keypulse_destination::{
    Batch, Destination, DestinationConfig, DestinationError, ErrorKind, Limits, Producer, Records,
};
use keypulse_event::template::Escape;
use reqwest::Method;
use tokio::task::spawn_blocking;

use crate::config::WebhookConfig;
use crate::endpoint::Endpoint;
use crate::error::{classify_status, convert_url_error};
use crate::producer::WebhookProducer;
use crate::request::PreparedRequest;
use crate::url_template::escape_value;

/// When so many keys fail with no success between them, the endpoint is at fault and not the keys.
const OUTAGE_THRESHOLD: usize = 64;
const MIN_PENDING_RECORDS: usize = 1024;

struct WebhookClient {
    endpoint: Arc<Endpoint>,
}

impl DestinationConfig for WebhookConfig {
    fn build(&self) -> Arc<dyn Destination> {
        Arc::new(WebhookClient { endpoint: Arc::new(Endpoint::new(self.clone())) })
    }
}

#[async_trait]
impl Destination for WebhookClient {
    fn limits(&self) -> Limits {
        let config = &self.endpoint.config;
        let max_batch_records = config.batching.map_or(1, |batching| batching.max_records);
        Limits {
            max_pending_records: (2 * config.max_parallel_requests * max_batch_records)
                .max(MIN_PENDING_RECORDS),
            max_batch_records,
            linger: config.batching.map_or(Duration::ZERO, |batching| batching.linger),
            max_in_flight: 1,
            max_active_partitions: config.max_parallel_requests,
            has_keyed_partitions: true,
            outage_threshold: OUTAGE_THRESHOLD,
            // A producer holds no connection, and there may be one for each user.
            idle_timeout: Duration::ZERO,
            ..Limits::default()
        }
    }

    fn address_escape(&self) -> Escape {
        escape_value
    }

    /// One key seldom fills a batch, so with batching the keys share a fixed number of partitions.
    fn append_partition_suffix(&self, address: &mut Vec<u8>, key: &[u8]) {
        let config = &self.endpoint.config;
        if config.batching.is_none() {
            address.extend_from_slice(key);
            return;
        }
        let partition_count = config.max_parallel_requests;
        let index = crc_fast::crc32_iscsi(key) as usize % partition_count;
        address.extend_from_slice(format!("{index} of {partition_count}").as_bytes());
    }

    fn describe_partition(&self, _partition: &str) -> Option<String> {
        None
    }

    /// An endpoint need not implement `HEAD`, so most statuses prove only that it is reachable.
    async fn check_health(
        self: Arc<Self>,
        partition: &str,
        headers: &[(&str, &str)],
    ) -> Result<String, DestinationError> {
        let endpoint = &self.endpoint;
        let url = endpoint.config.url.render(partition).map_err(convert_url_error)?;
        let mut batch = Batch::default();
        batch.push_encoded(None, headers, b"");
        let records = Records::all(Arc::new(batch));
        let config = endpoint.config.clone();
        let request = spawn_blocking(move || PreparedRequest::build(&records, None, &config))
            .await
            .map_err(|error| DestinationError::for_destination(ErrorKind::Invalid, error.to_string()))??;
        let credential = endpoint.authenticator.fetch_credential().await?;
        let response =
            endpoint.send_request(Method::HEAD, url, request.headers, request.body, &credential).await?;

        let status = response.status();
        let summary = format!("the endpoint responded to HEAD with {status}");
        match status.as_u16() {
            200..=299 => Ok(summary),
            // Gateways respond to a wrong API key with 403.
            401 | 403 => Err(endpoint.authenticator.handle_rejection(&credential).with_context(summary)),
            300..=399 | 410 | 502..=504 => {
                Err(DestinationError::for_destination(classify_status(status), summary))
            }
            _ => Ok(format!(
                "{summary}, so only an event can show whether the path and the credentials are right"
            )),
        }
    }

    fn create_producer(self: Arc<Self>, partition: &str) -> Box<dyn Producer> {
        Box::new(WebhookProducer::new(self.endpoint.clone(), partition))
    }
}
