//! The HTTP client and the credentials that all partitions of a route share.

use std::time::Duration;

use bytes::Bytes;
use keypulse_destination::DestinationError;
use keypulse_destination::auth::{Authenticator, Credential};
use keypulse_destination::http::{HttpClient, convert_error, create_timeout_error};
use keypulse_destination::tls::TlsProvider;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Method, Request, Response};
use tokio::time::timeout;
use url::Url;

use crate::config::WebhookConfig;
use crate::request::create_secret_header;

/// The status decides the result, so a slow response body delays it only by this much.
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// Past this size, a new connection is cheaper than reading the rest of a response.
const MAX_DRAINED_BYTES: usize = 1 << 20;

pub struct Endpoint {
    pub config: WebhookConfig,
    pub authenticator: Authenticator,
    http: HttpClient,
}

/// The start of a response body.
#[derive(Default)]
pub struct BodyPrefix {
    pub bytes: Vec<u8>,
    /// Whether `bytes` is the whole body.
    pub is_complete: bool,
}

impl Endpoint {
    pub fn new(config: WebhookConfig) -> Self {
        let security = &config.security;
        Self {
            authenticator: Authenticator::new(&security.auth),
            http: HttpClient::new(TlsProvider::new(security.tls.clone()), security.uses_proxy),
            config,
        }
    }

    /// Returns when the response's headers have arrived.
    pub async fn send_request(
        &self,
        method: Method,
        url: Url,
        mut headers: HeaderMap,
        body: Bytes,
        credential: &Credential,
    ) -> Result<Response, DestinationError> {
        let client = self.http.get_client().await?;
        let has_api_key_in_authorization =
            self.config.api_key.as_ref().is_some_and(|key| key.header == AUTHORIZATION);
        if let Some(authorization) = credential.to_authorization_header()
            && !has_api_key_in_authorization
        {
            headers.insert(AUTHORIZATION, create_secret_header(&authorization)?);
        }
        let mut request = Request::new(method, url);
        *request.headers_mut() = headers;
        *request.body_mut() = Some(body.into());
        match timeout(self.config.timeout, client.execute(request)).await {
            Ok(result) => result.map_err(convert_error),
            Err(_) => Err(create_timeout_error()),
        }
    }
}

/// Reads the body to its end, so that the connection can be reused, and keeps its first `max_bytes`.
pub async fn drain_body(mut response: Response, max_bytes: usize) -> BodyPrefix {
    let mut prefix = BodyPrefix::default();
    let read_chunks = async {
        let mut byte_count = 0;
        while byte_count <= MAX_DRAINED_BYTES {
            let Some(chunk) = response.chunk().await.map_err(convert_error)? else {
                prefix.is_complete = byte_count <= max_bytes;
                break;
            };
            byte_count += chunk.len();
            let kept_length = chunk.len().min(max_bytes - prefix.bytes.len());
            prefix.bytes.extend_from_slice(&chunk[..kept_length]);
        }
        Ok(())
    };
    let result = timeout(BODY_TIMEOUT, read_chunks).await.unwrap_or_else(|_| Err(create_timeout_error()));
    if let Err(error) = result {
        tracing::debug!(%error, "Cannot read the whole response of a webhook");
    }
    prefix
}
