//! The TLS and authentication options, which all destinations share.

use keypulse_config::{
    ConfigError, ConfigErrorKind, OptionDeclaration, Seconds, Secret, SecretFile, Values, declare_options,
};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::auth::{AuthConfig, OAuthConfig};
use crate::host::LoadContext;
use crate::tls::{StoreConfig, TlsConfig};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct TlsOptions {
    /// The CAs to trust in place of Keycloak's, as a PEM, DER, PKCS#7, PKCS#12 or JKS file.
    tls_trust_store: Option<SecretFile>,
    /// The password of the trust store.
    tls_trust_store_password: Option<Secret>,
    /// The client's certificate chain and private key, as a PEM, PKCS#12 or JKS file. If it has several keys,
    /// the first is used.
    tls_key_store: Option<SecretFile>,
    /// The password of the key store.
    tls_key_store_password: Option<Secret>,
    /// The password of the private key, if it differs from that of the key store.
    tls_key_password: Option<Secret>,
    /// The private key as a PEM file, if it is not in `tls-key-store`.
    tls_key_file: Option<SecretFile>,
    /// With `false`, a certificate from any issuer is accepted.
    #[schemars(extend("default" = true))]
    tls_verify_certificate: bool,
    /// With `false`, a certificate for any host name is accepted.
    #[schemars(extend("default" = true))]
    tls_verify_hostname: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct AuthOptions {
    /// A bearer token.
    token: Option<Secret>,
    /// The user name, for authentication with a password.
    username: Option<String>,
    /// The password of that user.
    password: Option<Secret>,
    /// The token endpoint, for authentication with OAuth 2.0 client credentials.
    #[schemars(extend("format" = "URL"))]
    oauth_token_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct OAuthOptions {
    /// The id of the OAuth client.
    oauth_client_id: String,
    /// The secret of the OAuth client.
    oauth_client_secret: Secret,
    /// The scopes to request, separated by spaces.
    oauth_scope: Option<String>,
    /// The `audience` parameter of the token request.
    oauth_audience: Option<String>,
    /// The timeout of one token request.
    #[schemars(extend("default" = 10))]
    oauth_timeout_seconds: Seconds,
}

#[derive(Debug, thiserror::Error)]
#[error("this is not an http:// or https:// URL")]
pub struct NotHttpUrl;

#[derive(Debug, thiserror::Error)]
#[error("this option has no effect without {required_key}")]
struct RequiresOption {
    required_key: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecurityConfig {
    pub tls: TlsConfig,
    pub auth: AuthConfig,
    /// Whether HTTP requests follow Keycloak's proxy variables.
    pub uses_proxy: bool,
}

impl SecurityConfig {
    pub fn declare_tls_options() -> Vec<OptionDeclaration> {
        declare_options::<TlsOptions>()
    }

    pub fn declare_auth_options() -> Vec<OptionDeclaration> {
        [declare_options::<AuthOptions>(), declare_options::<OAuthOptions>()].concat()
    }

    /// The TLS options are read only if the destination or its token endpoint uses TLS.
    pub fn parse(values: &Values, uses_tls: bool, context: &mut LoadContext) -> Result<Self, ConfigError> {
        let options: AuthOptions = values.read()?;
        let token_url = options.oauth_token_url.as_deref().map(parse_http_url).transpose();
        let token_url = values.check("oauth-token-url", token_url)?;
        let needs_tls = uses_tls || token_url.as_ref().is_some_and(|url| url.scheme() == "https");
        let tls = if needs_tls { parse_tls(values, context)? } else { TlsConfig::default() };
        require_option(values, "username", "password")?;

        let mut methods = Vec::new();
        if let Some(token) = options.token {
            methods.push(("token", AuthConfig::Token(token)));
        }
        if let Some(username) = options.username {
            let password = options.password.unwrap_or_else(|| Secret::inline(""));
            methods.push(("username", AuthConfig::Basic { username, password }));
        }
        if let Some(token_url) = token_url {
            methods.push(("oauth-token-url", parse_oauth(values, token_url, &tls, context)?));
        }
        if let [(first_key, _), (second_key, _), ..] = methods[..] {
            return Err(values.error(second_key, ConfigErrorKind::Conflict { other_key: first_key.into() }));
        }
        let auth = methods.pop().map(|(_, auth)| auth).unwrap_or_default();
        Ok(Self { tls, auth, uses_proxy: true })
    }
}

/// Rejects the secret `dependent_key` if `required_key` is not set.
fn require_option(
    values: &Values,
    required_key: &'static str,
    dependent_key: &str,
) -> Result<(), ConfigError> {
    for key in [dependent_key.to_owned(), format!("{dependent_key}-file")] {
        if values.get(&key).is_some() && values.get(required_key).is_none() {
            return Err(values.invalid(&key, RequiresOption { required_key }));
        }
    }
    Ok(())
}

fn parse_tls(values: &Values, context: &mut LoadContext) -> Result<TlsConfig, ConfigError> {
    let options: TlsOptions = values.read()?;
    require_option(values, "tls-trust-store", "tls-trust-store-password")?;
    require_option(values, "tls-key-store", "tls-key-store-password")?;
    require_option(values, "tls-key-store", "tls-key-password")?;
    let trust_store = match options.tls_trust_store {
        Some(SecretFile(content)) => {
            StoreConfig { content, passwords: Vec::from_iter(options.tls_trust_store_password) }
        }
        None => StoreConfig::without_password(context.request_trust_anchors()),
    };
    let mut key_stores = Vec::new();
    if let Some(SecretFile(content)) = options.tls_key_store {
        let passwords = [options.tls_key_store_password, options.tls_key_password];
        key_stores.push(StoreConfig { content, passwords: passwords.into_iter().flatten().collect() });
    }
    if let Some(SecretFile(content)) = options.tls_key_file {
        key_stores.push(StoreConfig::without_password(content));
    }
    let config = TlsConfig {
        trust_stores: vec![trust_store],
        key_stores,
        verifies_certificate: options.tls_verify_certificate,
        verifies_hostname: options.tls_verify_hostname,
    };
    config.validate(&format!("{}tls-", values.prefix), context)?;
    Ok(config)
}

fn parse_oauth(
    values: &Values,
    token_url: Url,
    tls: &TlsConfig,
    context: &mut LoadContext,
) -> Result<AuthConfig, ConfigError> {
    let options: OAuthOptions = values.read()?;
    let config = OAuthConfig {
        scope: options.oauth_scope,
        audience: options.oauth_audience,
        timeout: options.oauth_timeout_seconds.to_duration(),
        ..OAuthConfig::new(
            token_url,
            &options.oauth_client_id,
            options.oauth_client_secret,
            tls.clone(),
            context,
        )
    };
    Ok(AuthConfig::OAuth(Box::new(config)))
}

pub fn parse_http_url(text: &str) -> Result<Url, NotHttpUrl> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(NotHttpUrl)
}
