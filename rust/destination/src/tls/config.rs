//! The TLS configuration as plain data.

use std::sync::Arc;

use keypulse_config::{ConfigError, Secret};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;

use super::error::TlsError;
use super::stores::{self, Identity, StoreConfig};
use super::verifier::Verifier;
use crate::host::LoadContext;

#[derive(Clone, Debug, PartialEq)]
pub struct TlsConfig {
    pub trust_stores: Vec<StoreConfig>,
    /// Together they hold the client's key and its certificate chain.
    pub key_stores: Vec<StoreConfig>,
    pub verifies_certificate: bool,
    pub verifies_hostname: bool,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self {
            trust_stores: Vec::new(),
            key_stores: Vec::new(),
            verifies_certificate: true,
            verifies_hostname: true,
        }
    }
}

/// The decoded content of the stores.
pub struct TlsMaterial {
    pub trust_anchors: Vec<CertificateDer<'static>>,
    pub identity: Option<Identity>,
    pub client_config: Arc<ClientConfig>,
}

impl TlsConfig {
    /// Rejects a store that cannot be opened or a key that does not match its certificate, and warns about
    /// disabled verification. `key_prefix` is what the options' keys have before `trust-store`.
    pub fn validate(&self, key_prefix: &str, context: &mut LoadContext) -> Result<(), ConfigError> {
        for (is_enabled, key) in
            [(self.verifies_certificate, "verify-certificate"), (self.verifies_hostname, "verify-hostname")]
        {
            if !is_enabled {
                context.warnings.push(format!(
                    "{key_prefix}{key} is false. Anyone between Keycloak and the server can read the events and \
                     the credentials."
                ));
            }
        }
        let mut config = self.clone();
        config.trust_stores.retain(|store| !matches!(store.content, Secret::Runtime { .. }));
        match config.decode_stores() {
            Ok(_) => Ok(()),
            Err(TlsError { store, source }) => {
                Err(ConfigError::invalid(format!("{key_prefix}{store}"), source))
            }
        }
    }

    /// Reads files, so it blocks.
    pub(super) fn decode_stores(&self) -> Result<TlsMaterial, TlsError> {
        let trust_anchors =
            stores::read_certificates(&self.trust_stores).map_err(TlsError::in_trust_store)?;
        let identity = stores::read_identity(&self.key_stores).map_err(TlsError::in_key_store)?;
        #[expect(deprecated, reason = "ring cross-compiles without further tools, and signs webhooks too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier::new(
            trust_anchors.clone(),
            self.verifies_certificate,
            self.verifies_hostname,
            &provider,
        );
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let client_config = match &identity {
            Some(Identity { chain, key }) => builder
                .with_client_auth_cert(chain.clone(), key.clone_key())
                .map_err(TlsError::in_key_store)?,
            None => builder.with_no_client_auth(),
        };
        Ok(TlsMaterial { trust_anchors, identity, client_config: Arc::new(client_config) })
    }
}
