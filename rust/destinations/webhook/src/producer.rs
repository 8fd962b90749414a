//! Sends the records of one partition: one request for each batch.

use std::future::ready;
use std::sync::Arc;
use std::time::SystemTime;

use keypulse_config::{ExposeSecret, SecretString};
use keypulse_destination::auth::Credential;
use keypulse_destination::{
    DestinationError, ErrorScope, Producer, RecordStatus, Records, SendFuture, SendResult,
};
use reqwest::StatusCode;
use url::Url;

use crate::endpoint::{Endpoint, drain_body};
use crate::error::{RequestProperties, convert_status, convert_url_error, parse_retry_after};
use crate::excerpt::{KnownSecrets, MAX_RESPONSE_BYTES, create_excerpt};
use crate::headers::find_built_in_header;
use crate::request::PreparedRequest;

pub struct WebhookProducer {
    endpoint: Arc<Endpoint>,
    url: Result<Url, url::ParseError>,
}

impl WebhookProducer {
    pub fn new(endpoint: Arc<Endpoint>, partition: &str) -> Self {
        Self { url: endpoint.config.url.render(partition), endpoint }
    }

    fn prepare_attempt(&self, records: Records) -> Result<Attempt, DestinationError> {
        let url = self.url.clone().map_err(convert_url_error)?;
        let config = &self.endpoint.config;
        let framing = config.batching.map(|batching| batching.framing);
        let request = PreparedRequest::build(&records, framing, config)?;
        Ok(Attempt { endpoint: self.endpoint.clone(), url, request, records })
    }
}

impl Producer for WebhookProducer {
    fn send(&mut self, records: Records) -> SendFuture {
        let record_count = records.len();
        let attempt = match self.prepare_attempt(records) {
            Ok(attempt) => attempt,
            Err(error) => return Box::pin(ready(SendResult::Failed(error))),
        };
        Box::pin(async move {
            match attempt.run().await {
                Ok(()) => SendResult::Acknowledged,
                Err(error) if error.scope != ErrorScope::Record => SendResult::Failed(error),
                Err(error) if record_count == 1 => SendResult::PerRecord(vec![RecordStatus::Rejected(error)]),
                Err(error) => SendResult::BatchRejected(error),
            }
        })
    }
}

/// One request, ready to be sent.
struct Attempt {
    endpoint: Arc<Endpoint>,
    url: Url,
    request: PreparedRequest,
    records: Records,
}

impl Attempt {
    async fn run(self) -> Result<(), DestinationError> {
        let Self { endpoint, url, request, records } = self;
        let config = &endpoint.config;
        let properties = RequestProperties {
            has_constant_url: config.url.is_constant(),
            metadata_bytes: config.url.count_variable_bytes(&url) + request.record_header_bytes,
        };
        let credential = endpoint.authenticator.fetch_credential().await?;
        let method = config.method.clone();
        let response = endpoint.send_request(method, url, request.headers, request.body, &credential).await?;
        let status = response.status();
        if status.is_success() {
            drain_body(response, 0).await;
            return Ok(());
        }

        let retry_after = parse_retry_after(response.headers(), SystemTime::now());
        let body = drain_body(response, MAX_RESPONSE_BYTES).await;
        let mut error = convert_status(status, properties);
        if status == StatusCode::UNAUTHORIZED {
            error = endpoint
                .authenticator
                .handle_rejection(&credential)
                .with_scope(error.scope)
                .with_context(error);
        }
        if error.scope != ErrorScope::Record {
            return Err(error.with_retry_after(retry_after));
        }
        // A response may echo personal data. Only errors of this scope are kept out of the log.
        let secrets = collect_secrets(config.url.sample(), &request.secrets, &credential, &records);
        let excerpt = create_excerpt(&body.bytes, body.is_complete, &secrets);
        if !excerpt.is_empty() {
            error.message = format!("{}: {excerpt}", error.message);
        }
        Err(error)
    }
}

/// Everything that the endpoint knows of the route and that may be a secret.
fn collect_secrets(
    url: &Url,
    secrets: &[SecretString],
    credential: &Credential,
    records: &Records,
) -> KnownSecrets {
    let mut known_secrets = KnownSecrets::default();
    for secret in secrets {
        known_secrets.add_secret(secret.expose_secret());
    }
    match credential {
        Credential::None => {}
        Credential::Token(secret) | Credential::Basic { password: secret, .. } => {
            known_secrets.add_secret(secret.expose_secret());
        }
    }
    if let Some(authorization) = credential.to_authorization_header() {
        known_secrets.add_header_value(authorization.expose_secret());
    }
    for (property, value) in records.get(0).headers() {
        if find_built_in_header(property).is_none() {
            known_secrets.add_header_value(&String::from_utf8_lossy(value));
        }
    }
    known_secrets.add_url(url);
    known_secrets
}
