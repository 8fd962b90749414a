//! KETE's `amqp-0.9.1` destination.

use keypulse_config::{ConfigError, Secret, Values};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::{LoadContext, SecurityConfig, Target};
use keypulse_rabbitmq::{AMQPScheme, AMQPUri, RabbitMqConfig, RoutingEscape, UnroutablePolicy};

use super::encoding::parse_encoding;
use crate::address::parse_address;
use crate::tls::{TlsMode, is_tls_enabled, translate_tls};
use crate::values::KeteValues;

/// KETE has this default with TLS too.
const DEFAULT_PORT: u16 = 5672;

pub fn translate_target(values: &Values, context: &mut LoadContext) -> Result<Target, ConfigError> {
    let scheme = if is_tls_enabled(values)? { AMQPScheme::AMQPS } else { AMQPScheme::AMQP };
    let mut uri = AMQPUri { scheme, ..AMQPUri::default() };
    uri.authority.host = values.require("host")?.into();
    uri.authority.port = values.get_port()?.unwrap_or(DEFAULT_PORT);
    let auth = match values.get("username") {
        Some(username) => AuthConfig::Basic {
            username: username.into(),
            password: Secret::inline(values.get("password").unwrap_or("guest")),
        },
        None => AuthConfig::None,
    };
    parse_encoding(values)?;
    let tls = translate_tls(values, TlsMode::IfEnabled, context)?;

    let mut config = RabbitMqConfig::parse(uri, SecurityConfig { tls, auth, uses_proxy: false }, values)?;
    config.routing_escape = RoutingEscape::SingleLine;
    config.unroutable = UnroutablePolicy::Discard;
    config.has_content_type_header = false;

    let exchange_text = values.require("exchange")?;
    let exchange = parse_address(values, "exchange", exchange_text, context);
    let routing_key =
        parse_address(values, "routing-key", values.get("routing-key").unwrap_or_default(), context);
    Ok(config.into_target(exchange, exchange_text, routing_key))
}
