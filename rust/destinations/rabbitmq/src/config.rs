//! The options of a RabbitMQ route.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use keypulse_config::{ConfigError, OptionDeclaration, Seconds, Values, declare_options};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::tls::TlsConfig;
use keypulse_destination::{
    DestinationFactory, DestinationRequest, LoadContext, SecurityConfig, Target, Targets,
};
use keypulse_event::template::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::escape::RoutingEscape;
use crate::frame::MAX_SHORT_STRING_BYTES;

pub const FACTORY: DestinationFactory = DestinationFactory {
    kind: "rabbitmq",
    title: "RabbitMQ",
    schemes: &["amqp", "amqps"],
    declare_options: declare_all_options,
    parse: parse_targets,
};

/// Stands for the exchange without a name, because Keycloak treats an empty option as not set.
const DEFAULT_EXCHANGE_ALIAS: &str = "amq.default";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct RoutingOptions {
    /// The exchange to publish to. `amq.default` selects the default exchange.
    #[schemars(extend("default" = "amq.topic"))]
    exchange: Template,
    /// The routing key of each message.
    #[schemars(extend("default" = "keycloak.{realm}"))]
    routing_key: Template,
    /// What happens to a message for which no queue is bound: it can `wait` for a binding, or the route can
    /// `discard` and count it.
    #[schemars(extend("default" = "wait"))]
    unroutable: UnroutablePolicy,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct PublisherOptions {
    /// Overrides the virtual host in the URL's path. The default is `/`.
    virtual_host: Option<String>,
    /// Whether a durable queue keeps the messages when the broker restarts.
    #[schemars(extend("default" = "persistent"))]
    delivery_mode: DeliveryMode,
    /// The priority of each message.
    priority: Option<u8>,
    /// A queue drops a message after this time. `0` disables the expiry.
    #[schemars(range(max = u32::MAX / 1000), extend("default" = 0))]
    time_to_live_seconds: u32,
    /// Messages that the broker has not confirmed within this time are sent again.
    #[schemars(extend("default" = 30))]
    confirm_timeout_seconds: Seconds,
    /// The timeout for connecting, and for opening a channel.
    #[schemars(extend("default" = 10))]
    connection_timeout_seconds: Seconds,
    /// The heartbeat timeout to propose. The broker's applies if it is lower, or if this is `0`.
    #[schemars(range(max = 3600), extend("default" = 30))]
    requested_heartbeat_seconds: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UnroutablePolicy {
    Wait,
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeliveryMode {
    Persistent,
    NonPersistent,
}

#[derive(Debug, thiserror::Error)]
enum RabbitMqConfigError {
    #[error("expected a URL such as amqp://host:5672/virtual-host")]
    InvalidUrl,
    #[error("a virtual host has at most {MAX_SHORT_STRING_BYTES} bytes, and no NUL")]
    InvalidVirtualHost,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RabbitMqConfig {
    pub uri: AMQPUri,
    /// Used if the scheme of `uri` is `amqps`.
    pub tls: TlsConfig,
    /// With [`AuthConfig::None`], the user in `uri` applies.
    pub auth: AuthConfig,
    pub routing_escape: RoutingEscape,
    pub unroutable: UnroutablePolicy,
    pub delivery_mode: DeliveryMode,
    pub priority: Option<u8>,
    pub time_to_live: Option<Duration>,
    /// Whether the content type is a header as well as a message property.
    pub has_content_type_header: bool,
    pub connection_timeout: Duration,
    pub confirm_timeout: Duration,
}

impl RabbitMqConfig {
    /// Reads every option except `exchange`, `routing-key` and `unroutable`, which stays at its default.
    pub fn parse(mut uri: AMQPUri, security: SecurityConfig, values: &Values) -> Result<Self, ConfigError> {
        let options: PublisherOptions = values.read()?;
        if let Some(virtual_host) = options.virtual_host {
            uri.vhost = virtual_host;
        }
        if uri.vhost.len() > MAX_SHORT_STRING_BYTES || uri.vhost.contains('\0') {
            return Err(values.invalid("virtual-host", RabbitMqConfigError::InvalidVirtualHost));
        }
        uri.query.heartbeat = Some(options.requested_heartbeat_seconds);
        let time_to_live = Duration::from_secs(options.time_to_live_seconds.into());
        Ok(Self {
            uri,
            tls: security.tls,
            auth: security.auth,
            routing_escape: RoutingEscape::SingleWord,
            unroutable: UnroutablePolicy::Wait,
            delivery_mode: options.delivery_mode,
            priority: options.priority,
            time_to_live: (!time_to_live.is_zero()).then_some(time_to_live),
            has_content_type_header: true,
            connection_timeout: options.connection_timeout_seconds.to_duration(),
            confirm_timeout: options.confirm_timeout_seconds.to_duration(),
        })
    }

    /// `exchange_text` is `exchange` as the operator typed it.
    pub fn into_target(self, exchange: Template, exchange_text: &str, routing_key: Template) -> Target {
        let server = &self.uri.authority;
        let summary = format!("RabbitMQ at {}:{}, exchange {exchange_text}", server.host, server.port);
        Target { destination: Arc::new(self), address: exchange, routing_key: Some(routing_key), summary }
    }
}

fn declare_all_options() -> Vec<OptionDeclaration> {
    [declare_options::<RoutingOptions>(), declare_options::<PublisherOptions>()].concat()
}

fn parse_targets(request: &DestinationRequest, context: &mut LoadContext) -> Result<Targets, ConfigError> {
    let values = request.values;
    // The parser would read a trailing slash as a virtual host with an empty name.
    let url = request.url.strip_suffix('/').unwrap_or(request.url);
    // The parser's error can quote the URL's password.
    let uri: AMQPUri = url.parse().map_err(|_| values.invalid("url", RabbitMqConfigError::InvalidUrl))?;
    let security = SecurityConfig::parse(values, uri.scheme == AMQPScheme::AMQPS, context)?;
    let mut config = RabbitMqConfig::parse(uri, security, values)?;
    let options: RoutingOptions = values.read()?;
    config.unroutable = options.unroutable;
    let exchange_text = options.exchange.to_string();
    let exchange =
        if exchange_text == DEFAULT_EXCHANGE_ALIAS { Template::from_literal("") } else { options.exchange };
    Ok(Targets {
        events: config.into_target(exchange, &exchange_text, options.routing_key),
        dead_letters: None,
    })
}
