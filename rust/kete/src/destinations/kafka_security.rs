//! The Java Kafka client's `security.protocol`, `ssl.*` and `sasl.*` properties.

use keypulse_config::{ConfigError, Secret, Values};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::tls::{StoreConfig, TlsConfig};
use keypulse_destination::{LoadContext, parse_http_url};
use once_cell::sync::Lazy;
use regex::Regex;

use crate::oauth::ClientCredentials;
use crate::tls::{TlsMode, is_tls_enabled, translate_tls};
use crate::values::KeteValues;

const JAAS_KEY: &str = "sasl.jaas.config";

/// `name=value`, where the value is in double quotes, in single quotes, or bare.
static JAAS_OPTION: Lazy<Regex> = Lazy::new(|| {
    Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)
        .expect("the pattern is valid")
});
static JAAS_ESCAPE: Lazy<Regex> = Lazy::new(|| Regex::new(r"\\(.)").expect("the pattern is valid"));

#[derive(Debug, thiserror::Error)]
enum SecurityError {
    #[error("tls.enabled needs SSL or SASL_SSL here")]
    TlsWithPlaintext,
    #[error("this needs clientId and clientSecret")]
    MissingOAuthClient,
    #[error("this needs a username or a principal")]
    MissingUsername,
}

#[derive(Clone, Copy, Default)]
pub struct SecurityProtocol {
    pub uses_tls: bool,
    pub uses_sasl: bool,
}

impl SecurityProtocol {
    pub fn parse(values: &Values) -> Result<Self, ConfigError> {
        let protocols = [
            ("PLAINTEXT", Self { uses_tls: false, uses_sasl: false }),
            ("SSL", Self { uses_tls: true, uses_sasl: false }),
            ("SASL_PLAINTEXT", Self { uses_tls: false, uses_sasl: true }),
            ("SASL_SSL", Self { uses_tls: true, uses_sasl: true }),
        ];
        Ok(values.get_choice("security.protocol", "a protocol", &protocols)?.unwrap_or_default())
    }
}

/// With `tls.enabled`, KETE's own stores replace those in `ssl.*`.
pub fn translate_kafka_tls(
    values: &Values,
    protocol: SecurityProtocol,
    context: &mut LoadContext,
) -> Result<Option<TlsConfig>, ConfigError> {
    let uses_kete_stores = is_tls_enabled(values)?;
    if !protocol.uses_tls {
        if uses_kete_stores {
            return Err(values.invalid("security.protocol", SecurityError::TlsWithPlaintext));
        }
        return Ok(None);
    }
    if !uses_kete_stores {
        return translate_ssl_properties(&values.with_prefix("ssl."), context).map(Some);
    }
    let verifies_hostname = verifies_hostname(&values.with_prefix("ssl."));
    let mode = if verifies_hostname { TlsMode::Enabled } else { TlsMode::EnabledWithoutHostnameCheck };
    translate_tls(values, mode, context).map(Some)
}

fn translate_ssl_properties(ssl: &Values, context: &mut LoadContext) -> Result<TlsConfig, ConfigError> {
    let mut trust_stores =
        read_stores(ssl, "truststore.location", &["truststore.certificates"], &["truststore.password"])?;
    if trust_stores.is_empty() {
        trust_stores.push(StoreConfig::without_password(context.request_trust_anchors()));
    }
    let key_stores = read_stores(
        ssl,
        "keystore.location",
        &["keystore.certificate.chain", "keystore.key"],
        &["keystore.password", "key.password"],
    )?;
    let config = TlsConfig {
        trust_stores,
        key_stores,
        verifies_certificate: true,
        verifies_hostname: verifies_hostname(ssl),
    };
    config.validate(&ssl.prefix, context)?;
    Ok(config)
}

fn read_stores(
    ssl: &Values,
    path_key: &str,
    inline_keys: &[&str],
    password_keys: &[&str],
) -> Result<Vec<StoreConfig>, ConfigError> {
    let read_secrets =
        |keys: &[&str]| keys.iter().filter_map(|key| ssl.get(key)).map(Secret::inline).collect();
    let passwords: Vec<Secret> = read_secrets(password_keys);
    let contents = ssl.get_secret_file(path_key)?.into_iter().chain(read_secrets(inline_keys));
    Ok(contents.map(|content| StoreConfig { content, passwords: passwords.clone() }).collect())
}

/// An empty value of this property turns the check off.
fn verifies_hostname(ssl: &Values) -> bool {
    let key = "endpoint.identification.algorithm";
    ssl.get(key).is_some() || !ssl.entries.contains_key(key)
}

pub fn translate_sasl_auth(
    values: &Values,
    tls: &TlsConfig,
    context: &mut LoadContext,
) -> Result<AuthConfig, ConfigError> {
    let oauth = values.with_prefix("sasl.oauthbearer.");
    let Some(token_url) = oauth.parse("token.endpoint.url", parse_http_url)? else {
        let username = find_jaas_option(values, "username").or(find_jaas_option(values, "principal"));
        let username = values.check(JAAS_KEY, username.ok_or(SecurityError::MissingUsername))?;
        let password = Secret::inline(find_jaas_option(values, "password").unwrap_or_default());
        return Ok(AuthConfig::Basic { username, password });
    };
    let find_setting = |property: &str, jaas_name: &str| {
        oauth.get(property).map(String::from).or(find_jaas_option(values, jaas_name))
    };
    let client_id = find_setting("client.credentials.client.id", "clientId");
    let client_secret = find_setting("client.credentials.client.secret", "clientSecret").map(Secret::inline);
    let (Some(client_id), Some(client_secret)) = (client_id, client_secret) else {
        return Err(values.invalid(JAAS_KEY, SecurityError::MissingOAuthClient));
    };
    let mut config = ClientCredentials { token_url, client_id, client_secret }.into_config(tls, context);
    config.scope = find_setting("scope", "scope");
    Ok(AuthConfig::OAuth(Box::new(config)))
}

pub fn find_jaas_option(values: &Values, name: &str) -> Option<String> {
    let captures = JAAS_OPTION.captures_iter(values.get(JAAS_KEY)?).find(|captures| &captures[1] == name)?;
    let value = captures.get(2).or(captures.get(3)).or(captures.get(4))?;
    Some(JAAS_ESCAPE.replace_all(value.as_str(), "$1").into_owned())
}
