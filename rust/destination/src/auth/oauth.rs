//! Tokens from the OAuth 2.0 client credentials grant.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keypulse_config::Secret;
use once_cell::sync::Lazy;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;
use url::form_urlencoded::byte_serialize;

use crate::error::{DestinationError, ErrorKind};
use crate::host::LoadContext;
use crate::http::{HttpClient, convert_error, read_body};
use crate::tls::{StoreConfig, TlsConfig, TlsProvider};

const MARKER_HEADER: &str = "X-Keypulse-Token-Request";

/// Marks this process's token requests, so that the listener in the same Keycloak ignores their events.
pub static OAUTH_MARKER: Lazy<String> = Lazy::new(|| {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system has randomness");
    format!("{:032x}", u128::from_le_bytes(random.expose()))
});

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A token is renewed this long before it expires, or halfway through a shorter lifetime.
const RENEWAL_MARGIN: Duration = Duration::from_secs(30);
const RENEWAL_BACKOFF: Duration = Duration::from_secs(5);
/// For a response without `expires_in`.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
/// A token that a server rejects is replaced only once it is this old.
const MIN_TOKEN_AGE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct OAuthConfig {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub timeout: Duration,
    pub tls: TlsConfig,
    pub uses_proxy: bool,
}

impl OAuthConfig {
    /// The token endpoint is seldom under the destination's CA, so Keycloak's CAs are added to `tls`.
    pub fn new(
        token_url: Url,
        client_id: &str,
        client_secret: Secret,
        mut tls: TlsConfig,
        context: &mut LoadContext,
    ) -> Self {
        if token_url.scheme() == "https" {
            tls.trust_stores.push(StoreConfig::without_password(context.request_trust_anchors()));
        }
        context.requirements.oauth_client_ids.insert(client_id.into());
        Self {
            token_url,
            client_id: client_id.into(),
            client_secret,
            scope: None,
            audience: None,
            timeout: DEFAULT_TIMEOUT,
            tls,
            uses_proxy: true,
        }
    }
}

#[derive(Clone)]
pub struct AccessToken {
    pub value: SecretString,
    requested_at: Instant,
    lifetime: Duration,
    renewal_failed_at: Option<Instant>,
}

impl AccessToken {
    pub fn remaining_lifetime(&self) -> Duration {
        self.lifetime.saturating_sub(self.requested_at.elapsed())
    }

    fn needs_renewal(&self) -> bool {
        let is_in_backoff = self.renewal_failed_at.is_some_and(|time| time.elapsed() < RENEWAL_BACKOFF);
        let margin = if is_in_backoff { Duration::ZERO } else { RENEWAL_MARGIN.min(self.lifetime / 2) };
        self.remaining_lifetime() <= margin
    }
}

#[derive(Default, Deserialize)]
struct TokenResponse {
    access_token: Option<String>,
    /// Some servers send the number as a string.
    expires_in: Option<serde_json::Value>,
    error: Option<String>,
}

#[derive(Default)]
struct TokenCache {
    token: Option<AccessToken>,
    last_failure: Option<(Instant, DestinationError)>,
}

pub struct OAuthClient {
    config: OAuthConfig,
    http: HttpClient,
    /// Locked during a request, so that concurrent callers share its result.
    cache: Mutex<TokenCache>,
    is_invalidated: AtomicBool,
}

impl OAuthClient {
    pub fn new(config: OAuthConfig) -> Self {
        let http = HttpClient::new(TlsProvider::new(config.tls.clone()), config.uses_proxy);
        Self { config, http, cache: Mutex::default(), is_invalidated: AtomicBool::new(false) }
    }

    /// Returns the cached token, or requests a new one. A failed renewal is no error while the old token is valid.
    pub async fn fetch_token(&self) -> Result<AccessToken, DestinationError> {
        let called_at = Instant::now();
        let mut cache = self.cache.lock().await;
        if self.is_invalidated.swap(false, Relaxed) {
            cache.token.take_if(|token| token.requested_at.elapsed() >= MIN_TOKEN_AGE);
        }
        if let Some(token) = cache.token.as_ref().filter(|token| !token.needs_renewal()) {
            return Ok(token.clone());
        }
        if let Some((failed_at, error)) = &cache.last_failure
            && *failed_at > called_at
        {
            return Err(error.clone());
        }
        let error = match self.request_token().await {
            Ok(token) => return Ok(cache.token.insert(token).clone()),
            Err(error) => error,
        };
        if let Some(token) = cache.token.as_mut().filter(|token| !token.remaining_lifetime().is_zero()) {
            tracing::debug!(%error, "Cannot renew the OAuth token, which is still valid");
            token.renewal_failed_at = Some(Instant::now());
            return Ok(token.clone());
        }
        let kind =
            if error.kind == ErrorKind::SecretNotSupplied { error.kind } else { ErrorKind::TokenRequest };
        let origin = self.config.token_url.origin().ascii_serialization();
        let error = DestinationError::for_destination(kind, format!("no OAuth token from {origin}: {error}"));
        cache.last_failure = Some((Instant::now(), error.clone()));
        Err(error)
    }

    pub(super) fn invalidate_token(&self) {
        self.is_invalidated.store(true, Relaxed);
    }

    async fn request_token(&self) -> Result<AccessToken, DestinationError> {
        let config = &self.config;
        let mut form = vec![("grant_type", "client_credentials")];
        if let Some(scope) = &config.scope {
            form.push(("scope", scope));
        }
        if let Some(audience) = &config.audience {
            form.push(("audience", audience));
        }
        // RFC 6749, section 2.3.1: both values are form-encoded before they are joined.
        let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        let client_secret = config.client_secret.read_text().await?;
        let client = self.http.get_client().await?;
        let request = client
            .post(config.token_url.clone())
            .basic_auth(encode(&config.client_id), Some(encode(client_secret.expose_secret())))
            .header(MARKER_HEADER, OAUTH_MARKER.as_str())
            .form(&form)
            .timeout(config.timeout);

        let requested_at = Instant::now();
        let response = request.send().await.map_err(convert_error)?;
        let status = response.status();
        let body: TokenResponse = serde_json::from_slice(&read_body(response).await?).unwrap_or_default();
        let Some(value) = body.access_token.filter(|token| status.is_success() && !token.is_empty()) else {
            let message = match body.error {
                Some(error) => {
                    format!("the response is {status} ({:.60})", error.replace(char::is_control, ""))
                }
                None => format!("the response is {status}, without a token"),
            };
            return Err(DestinationError::for_destination(ErrorKind::TokenRequest, message));
        };
        let seconds = body.expires_in.and_then(|json| json.as_u64().or_else(|| json.as_str()?.parse().ok()));
        let lifetime = seconds.map_or(DEFAULT_LIFETIME, Duration::from_secs);
        Ok(AccessToken { value: value.into(), requested_at, lifetime, renewal_failed_at: None })
    }
}
