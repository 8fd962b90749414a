//! KETE's `http` destination.

use keypulse_config::{ConfigError, Secret, Values};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::{LoadContext, SecurityConfig, Target};
use keypulse_webhook::{ApiKey, HeaderName, UrlTemplate, WebhookConfig};

use super::encoding::parse_encoding;
use crate::address::parse_address;
use crate::oauth::translate_oauth;
use crate::tls::{TlsMode, is_tls_enabled, translate_tls};
use crate::values::KeteValues;

#[derive(Clone, Copy)]
enum AuthenticationType {
    Basic,
    ApiKey { header: &'static str },
    OAuth,
}

const AUTHENTICATION_TYPES: &[(&str, AuthenticationType)] = &[
    ("basic", AuthenticationType::Basic),
    ("api-key", AuthenticationType::ApiKey { header: "api-key" }),
    ("x-api-key", AuthenticationType::ApiKey { header: "x-api-key" }),
    ("oauth", AuthenticationType::OAuth),
];

pub fn translate_target(values: &Values, context: &mut LoadContext) -> Result<Target, ConfigError> {
    let (url_key, url) = match values.get("url") {
        Some(url) => ("url", url.to_owned()),
        None => ("host", build_url(values)?),
    };
    let tls_mode = if url.starts_with("https:") { TlsMode::Enabled } else { TlsMode::IfEnabled };
    let tls = translate_tls(values, tls_mode, context)?;

    let mut auth = AuthConfig::None;
    let mut api_key = None;
    match values.get_choice("authentication-type", "an authentication type for HTTP", AUTHENTICATION_TYPES)? {
        None => {}
        Some(AuthenticationType::Basic) => {
            let username = values.require("basic-username")?.into();
            let password = Secret::inline(values.get("basic-password").unwrap_or_default());
            auth = AuthConfig::Basic { username, password };
        }
        Some(AuthenticationType::ApiKey { header }) => {
            let value = Secret::inline(values.require(&format!("{header}-value"))?);
            api_key = Some(ApiKey { header: HeaderName::from_static(header), value });
        }
        Some(AuthenticationType::OAuth) => auth = translate_oauth(values, &tls, context)?.unwrap_or_default(),
    }

    let url_template =
        values.check(url_key, UrlTemplate::new(parse_address(values, url_key, &url, context)))?;
    let security = SecurityConfig { tls, auth, uses_proxy: false };
    let encoding = parse_encoding(values)?;
    let mut config = WebhookConfig::with_request_options(url_template, security, values)?;
    config.api_key = api_key;
    config.content_encoding = encoding.content_encoding;
    config.is_base64 = encoding.is_base64;
    Ok(config.into_target())
}

fn build_url(values: &Values) -> Result<String, ConfigError> {
    let scheme = if is_tls_enabled(values)? { "https" } else { "http" };
    let port = values.get_port()?.map(|port| format!(":{port}")).unwrap_or_default();
    let path = values.get("path-and-query").unwrap_or_default().trim_start_matches('/');
    Ok(format!("{scheme}://{}{port}/{path}", values.require("host")?))
}
