//! The webhook's options, and their validated form.

use std::sync::Arc;
use std::time::Duration;

use keypulse_config::{
    ConfigError, ExposeSecret, Milliseconds, OptionDeclaration, Seconds, Secret, Values, declare_options,
};
use keypulse_destination::{
    DestinationFactory, DestinationRequest, LoadContext, SecurityConfig, Target, Targets,
};
use keypulse_event::template::Template;
use keypulse_formats::Framing;
use reqwest::Method;
use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::url_template::UrlTemplate;
use crate::{headers, signature};

pub const FACTORY: DestinationFactory = DestinationFactory {
    kind: "webhook",
    title: "Webhook",
    schemes: &["http", "https"],
    declare_options: declare_webhook_options,
    parse: parse_targets,
};

const DEFAULT_MAX_PARALLEL_REQUESTS: u32 = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct RequestOptions {
    /// The HTTP method.
    #[schemars(extend("default" = "POST"))]
    method: String,
    /// The timeout of one request, including the time to connect.
    #[schemars(extend("default" = 10))]
    timeout_seconds: Seconds,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct WebhookOptions {
    /// The secret with which each request is signed, preferably `whsec_` followed by base64.
    secret: Option<Secret>,
    /// An API key, which is sent in the header that `api-key-header` names.
    api_key: Option<Secret>,
    /// The compression of the request body.
    #[schemars(extend("default" = "none"))]
    content_encoding: ContentEncoding,
    /// The maximum number of requests in flight. Only requests for different keys are sent in parallel.
    #[schemars(range(min = 1, max = 1024), extend("default" = DEFAULT_MAX_PARALLEL_REQUESTS))]
    max_parallel_requests: u32,
    /// With `array` or `ndjson`, one request carries several events.
    #[schemars(extend("default" = "none"))]
    batch_format: BatchFormat,
}

/// Read only if `secret` is set.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct RotationOptions {
    /// With `secret`: a second secret that also signs each request, until all receivers have the new one.
    previous_secret: Option<Secret>,
}

/// Read only if `api-key` is set.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct ApiKeyOptions {
    /// With `api-key`: the name of the header that carries the key.
    #[schemars(extend("default" = "X-API-Key"))]
    api_key_header: String,
}

/// Read only if `batch-format` is set.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct BatchingOptions {
    /// With `batch-format`: the maximum number of events in one request.
    #[schemars(range(min = 1, max = 10_000), extend("default" = 100))]
    batching_max_messages: u32,
    /// With `batch-format`: how long a batch that is not full waits for more events.
    #[schemars(extend("default" = 0))]
    batching_max_publish_delay_millis: Milliseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ContentEncoding {
    None,
    Gzip,
    Deflate,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum BatchFormat {
    None,
    Array,
    Ndjson,
}

#[derive(Debug, thiserror::Error)]
enum OptionError {
    #[error("{0:?} is not an HTTP method")]
    InvalidMethod(String),
    #[error("{0:?} is not a valid header name")]
    InvalidHeaderName(String),
    #[error("Keypulse sets this header itself")]
    ReservedHeader,
    #[error("a batch needs JSON bodies, but the content type is {content_type:?}")]
    BatchOfNonJson { content_type: String },
    #[error("a batch needs headers without variables, but {key} has one")]
    BatchWithVariableHeader { key: String },
}

/// It has no `Debug`, since the URL may hold a secret.
#[derive(Clone, PartialEq)]
pub struct WebhookConfig {
    pub url: UrlTemplate,
    pub method: Method,
    pub security: SecurityConfig,
    pub api_key: Option<ApiKey>,
    /// The current secret comes first.
    pub signing_secrets: Vec<Secret>,
    pub timeout: Duration,
    pub max_parallel_requests: usize,
    /// `None` for one event in each request.
    pub batching: Option<BatchingConfig>,
    pub content_encoding: ContentEncoding,
    /// Whether the body is sent as base64, after any compression.
    pub is_base64: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiKey {
    pub header: HeaderName,
    pub value: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchingConfig {
    pub framing: Framing,
    pub max_records: usize,
    pub linger: Duration,
}

impl WebhookConfig {
    /// Reads `method` and `timeout-seconds`, and gives the other fields their defaults.
    pub fn with_request_options(
        url: UrlTemplate,
        security: SecurityConfig,
        values: &Values,
    ) -> Result<Self, ConfigError> {
        let options: RequestOptions = values.read()?;
        let Ok(method) = options.method.to_uppercase().parse() else {
            return Err(values.invalid("method", OptionError::InvalidMethod(options.method)));
        };
        Ok(Self {
            url,
            method,
            security,
            api_key: None,
            signing_secrets: Vec::new(),
            timeout: options.timeout_seconds.to_duration(),
            max_parallel_requests: DEFAULT_MAX_PARALLEL_REQUESTS as usize,
            batching: None,
            content_encoding: ContentEncoding::None,
            is_base64: false,
        })
    }

    pub fn into_target(self) -> Target {
        Target {
            address: self.url.address().clone(),
            routing_key: None,
            summary: format!("webhook at {}", self.url.origin()),
            destination: Arc::new(self),
        }
    }
}

fn declare_webhook_options() -> Vec<OptionDeclaration> {
    [
        declare_options::<RequestOptions>(),
        declare_options::<WebhookOptions>(),
        declare_options::<RotationOptions>(),
        declare_options::<ApiKeyOptions>(),
        declare_options::<BatchingOptions>(),
    ]
    .concat()
}

fn parse_targets(request: &DestinationRequest, context: &mut LoadContext) -> Result<Targets, ConfigError> {
    let values = request.values;
    let template = values.check("url", Template::parse(request.url))?;
    let url = values.check("url", UrlTemplate::new(template))?;
    let security = SecurityConfig::parse(values, url.sample().scheme() == "https", context)?;
    for header in values.find_by_prefix("header-") {
        if headers::is_reserved(&header.name) {
            return Err(values.invalid(&header.key, OptionError::ReservedHeader));
        }
    }
    let options: WebhookOptions = values.read()?;
    let config = WebhookConfig {
        api_key: parse_api_key(values, options.api_key)?,
        signing_secrets: parse_signing_secrets(values, options.secret)?,
        max_parallel_requests: options.max_parallel_requests as usize,
        batching: parse_batching(request, options.batch_format)?,
        content_encoding: options.content_encoding,
        ..WebhookConfig::with_request_options(url, security, values)?
    };
    Ok(Targets { events: config.into_target(), dead_letters: None })
}

fn parse_api_key(values: &Values, api_key: Option<Secret>) -> Result<Option<ApiKey>, ConfigError> {
    let Some(value) = api_key else { return Ok(None) };
    let options: ApiKeyOptions = values.read()?;
    let Ok(header) = options.api_key_header.parse() else {
        return Err(values.invalid("api-key-header", OptionError::InvalidHeaderName(options.api_key_header)));
    };
    Ok(Some(ApiKey { header, value }))
}

fn parse_signing_secrets(values: &Values, secret: Option<Secret>) -> Result<Vec<Secret>, ConfigError> {
    let Some(secret) = secret else { return Ok(Vec::new()) };
    validate_signing_secret(values, "secret", &secret)?;
    let mut secrets = vec![secret];
    let options: RotationOptions = values.read()?;
    if let Some(previous_secret) = options.previous_secret {
        validate_signing_secret(values, "previous-secret", &previous_secret)?;
        secrets.push(previous_secret);
    }
    Ok(secrets)
}

fn validate_signing_secret(values: &Values, key: &str, secret: &Secret) -> Result<(), ConfigError> {
    let key = if matches!(secret, Secret::File(_)) { format!("{key}-file") } else { key.into() };
    let text = values.check(&key, secret.read_text_blocking())?;
    values.check(&key, signature::derive_keys(text.expose_secret()))?;
    Ok(())
}

fn parse_batching(
    request: &DestinationRequest,
    format: BatchFormat,
) -> Result<Option<BatchingConfig>, ConfigError> {
    let values = request.values;
    let framing = match format {
        BatchFormat::None => return Ok(None),
        BatchFormat::Array => Framing::Array,
        BatchFormat::Ndjson => Framing::Lines,
    };
    if !framing.accepts(request.content_type) {
        let error = OptionError::BatchOfNonJson { content_type: request.content_type.into() };
        return Err(values.invalid("batch-format", error));
    }
    if let Some(header) = values.find_by_prefix("header-").iter().find(|header| header.value.contains('{')) {
        let error = OptionError::BatchWithVariableHeader { key: values.format_key(&header.key) };
        return Err(values.invalid("batch-format", error));
    }
    let options: BatchingOptions = values.read()?;
    Ok(Some(BatchingConfig {
        framing,
        max_records: options.batching_max_messages as usize,
        linger: options.batching_max_publish_delay_millis.to_duration(),
    }))
}
