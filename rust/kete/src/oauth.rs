//! KETE's `destination.oauth.*`.

use std::time::Duration;

use keypulse_config::{ConfigError, Secret, Values};
use keypulse_destination::auth::{AuthConfig, OAuthConfig};
use keypulse_destination::tls::TlsConfig;
use keypulse_destination::{LoadContext, parse_http_url};
use url::Url;

use crate::values::KeteValues;

const INTERNAL_CLIENT_ID: &str = "kete-oauth-client";

pub struct ClientCredentials {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Secret,
}

impl ClientCredentials {
    /// KETE verifies the token endpoint's host name whatever it does for the destination's, and uses no proxy.
    pub fn into_config(self, destination_tls: &TlsConfig, context: &mut LoadContext) -> OAuthConfig {
        let tls = TlsConfig { verifies_hostname: true, ..destination_tls.clone() };
        let config = OAuthConfig::new(self.token_url, &self.client_id, self.client_secret, tls, context);
        OAuthConfig { uses_proxy: false, ..config }
    }
}

/// Returns `None` unless `oauth.enabled` is true.
pub fn translate_oauth(
    destination: &Values,
    tls: &TlsConfig,
    context: &mut LoadContext,
) -> Result<Option<AuthConfig>, ConfigError> {
    let values = destination.with_prefix("oauth.");
    if !values.get_boolean("enabled", false)? {
        return Ok(None);
    }
    let is_internal = values.get("mode").is_some_and(|mode| mode.eq_ignore_ascii_case("internal"));
    let credentials =
        if is_internal { read_internal_client(&values, context)? } else { read_external_client(&values)? };
    let mut config = credentials.into_config(tls, context);
    config.scope = values.get("scope").map(String::from);
    if let Some(seconds @ 1..) = values.get_integer("timeout-seconds", 0..=86_400)? {
        config.timeout = Duration::from_secs(seconds.into());
    }
    Ok(Some(AuthConfig::OAuth(Box::new(config))))
}

fn read_external_client(values: &Values) -> Result<ClientCredentials, ConfigError> {
    Ok(ClientCredentials {
        token_url: values.check("token-url", parse_http_url(values.require("token-url")?))?,
        client_id: values.require("client-id")?.into(),
        client_secret: Secret::inline(values.require("client-secret")?),
    })
}

/// The client belongs to this Keycloak, which can supply its secret.
fn read_internal_client(
    values: &Values,
    context: &mut LoadContext,
) -> Result<ClientCredentials, ConfigError> {
    let realm = values.require("realm")?;
    let client_id = values.get("client-id").unwrap_or(INTERNAL_CLIENT_ID);
    let token_url = match values.parse("token-url", parse_http_url)? {
        Some(url) => url,
        None => {
            let default_url = format!("http://localhost:8080/realms/{realm}/protocol/openid-connect/token");
            values.check("realm", parse_http_url(&default_url))?
        }
    };
    let client_secret = match values.get("client-secret") {
        Some(text) => Secret::inline(text),
        None => context.request_client_secret(realm, client_id),
    };
    Ok(ClientCredentials { token_url, client_id: client_id.into(), client_secret })
}
