//! KETE's `destination.tls.*`.

use keypulse_config::{ConfigError, Secret, Values};
use keypulse_destination::LoadContext;
use keypulse_destination::tls::{StoreConfig, TlsConfig};

use crate::values::{KeteValues, decode_base64};

/// KETE tries these after the configured password, so a working setup may have a wrong one.
const FALLBACK_PASSWORDS: [&str; 3] = ["", "changeit", "secret"];

/// The values of `loader.kind`. Keypulse detects a store's format, so only the key with the content matters.
const LOADERS: &[(&str, StoreLocation)] = &[
    ("pem-file-path", StoreLocation::Path),
    ("pem-file-base64", StoreLocation::Base64),
    ("pem-file-text", StoreLocation::Text),
    ("der-file-path", StoreLocation::Path),
    ("der-file-base64", StoreLocation::Base64),
    ("pkcs7-file-path", StoreLocation::Path),
    ("pkcs7-file-base64", StoreLocation::Base64),
    ("pkcs12-file-path", StoreLocation::Path),
    ("pkcs12-file-base64", StoreLocation::Base64),
    ("jks-file-path", StoreLocation::Path),
    ("jks-file-base64", StoreLocation::Base64),
];

#[derive(Clone, Copy)]
enum StoreLocation {
    Path,
    Base64,
    Text,
}

/// What a destination's other settings imply for TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TlsMode {
    /// There is no TLS unless `tls.enabled` is true.
    IfEnabled,
    /// There is TLS, but the stores apply only if `tls.enabled` is true.
    Required,
    /// As if `tls.enabled` were true.
    Enabled,
    /// The same, with false as the default of `tls.verify-hostname`.
    EnabledWithoutHostnameCheck,
}

pub fn is_tls_enabled(destination: &Values) -> Result<bool, ConfigError> {
    destination.get_boolean("tls.enabled", false)
}

pub fn translate_tls(
    destination: &Values,
    mode: TlsMode,
    context: &mut LoadContext,
) -> Result<TlsConfig, ConfigError> {
    let values = destination.with_prefix("tls.");
    let uses_stores = is_tls_enabled(destination)?
        || matches!(mode, TlsMode::Enabled | TlsMode::EnabledWithoutHostnameCheck);
    let mut config = TlsConfig::default();
    if !uses_stores && mode == TlsMode::IfEnabled {
        return Ok(config);
    }
    // KETE always trusts the JVM's root certificates as well.
    config.trust_stores.push(StoreConfig::without_password(context.request_trust_anchors()));
    if uses_stores {
        if let Some(store) = translate_store(&values.with_prefix("trust-store."))? {
            config.trust_stores.push(store);
        }
        if let Some(store) = translate_store(&values.with_prefix("key-store."))? {
            config.key_stores.push(store);
        }
    }
    config.verifies_hostname =
        values.get_boolean("verify-hostname", mode != TlsMode::EnabledWithoutHostnameCheck)?;
    config.validate(&values.prefix, context)?;
    Ok(config)
}

fn translate_store(store: &Values) -> Result<Option<StoreConfig>, ConfigError> {
    let Some(location) = store.get_choice("loader.kind", "a loader", LOADERS)? else { return Ok(None) };
    let content = match location {
        StoreLocation::Path => {
            store.get_secret_file("loader.path")?.ok_or_else(|| store.missing("loader.path"))?
        }
        StoreLocation::Base64 => {
            Secret::inline(store.check("loader.base64", decode_base64(store.require("loader.base64")?))?)
        }
        StoreLocation::Text => Secret::inline(store.require("loader.text")?),
    };
    let configured_passwords = ["password", "key-password"].into_iter().filter_map(|key| store.get(key));
    let passwords = configured_passwords.chain(FALLBACK_PASSWORDS).map(Secret::inline).collect();
    Ok(Some(StoreConfig { content, passwords }))
}
