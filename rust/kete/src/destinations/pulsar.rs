//! KETE's `pulsar` destination. Its producer options have the same keys as those of a native route.

use keypulse_config::{ConfigError, Secret, Values};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::tls::TlsConfig;
use keypulse_destination::{LoadContext, SecurityConfig, Target};
use keypulse_pulsar::{PulsarConfig, ServiceUrl, TopicEscape};

use super::encoding::parse_encoding;
use crate::address::parse_address;
use crate::oauth::translate_oauth;
use crate::tls::{TlsMode, is_tls_enabled, translate_tls};
use crate::values::KeteValues;

#[derive(Clone, Copy)]
enum AuthenticationType {
    Token,
    Basic,
    OAuth,
}

const AUTHENTICATION_TYPES: &[(&str, AuthenticationType)] = &[
    ("token", AuthenticationType::Token),
    ("basic", AuthenticationType::Basic),
    ("oauth", AuthenticationType::OAuth),
];

/// KETE batches only if one of these is set.
const BATCHING_KEYS: [&str; 2] = ["batching-max-messages", "batching-max-publish-delay-seconds"];

pub fn translate_target(values: &Values, context: &mut LoadContext) -> Result<Target, ConfigError> {
    let url = values.require("service-url")?;
    let service = values.check("service-url", ServiceUrl::parse(url))?;
    let tls_mode = if service.uses_tls { TlsMode::Required } else { TlsMode::IfEnabled };
    let tls = translate_tls(values, tls_mode, context)?;
    if is_tls_enabled(values)? && !service.uses_tls {
        let risk =
            "as in KETE, nothing is encrypted unless service-url starts with pulsar+ssl:// or https://.";
        values.add_warning("tls.enabled", risk, context);
    }
    let auth = translate_auth(values, &tls, context)?;
    parse_encoding(values)?;

    let security = SecurityConfig { tls, auth, uses_proxy: false };
    let mut config = PulsarConfig::parse(service, security, &remove_zero_durations(values))?;
    config.topic_escape = TopicEscape::SlashOnly;
    config.ordering_key_count = 0;
    if BATCHING_KEYS.iter().all(|key| values.get(key).is_none()) {
        config.max_batch_messages = 1;
    }
    let topic = parse_address(values, "topic", values.require("topic")?, context);
    config.into_target(url, topic, "topic", values, context)
}

fn translate_auth(
    values: &Values,
    tls: &TlsConfig,
    context: &mut LoadContext,
) -> Result<AuthConfig, ConfigError> {
    match values.get_choice(
        "authentication-type",
        "an authentication type for Pulsar",
        AUTHENTICATION_TYPES,
    )? {
        None => Ok(AuthConfig::None),
        Some(AuthenticationType::Token) => Ok(AuthConfig::Token(Secret::inline(values.require("token")?))),
        Some(AuthenticationType::Basic) => Ok(AuthConfig::Basic {
            username: values.require("username")?.into(),
            password: Secret::inline(values.get("password").unwrap_or_default()),
        }),
        Some(AuthenticationType::OAuth) => {
            translate_oauth(values, tls, context)?.ok_or_else(|| values.missing("oauth.enabled"))
        }
    }
}

/// KETE accepts 0 for these durations. Here it selects the default.
fn remove_zero_durations(values: &Values) -> Values {
    let mut remaining = values.clone();
    for key in ["operation-timeout-seconds", "connection-timeout-seconds", "keep-alive-interval-seconds"] {
        if values.get(key) == Some("0") {
            remaining.entries.remove(key);
        }
    }
    remaining
}
