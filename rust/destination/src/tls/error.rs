//! Why a trust store or a key store cannot be used.

use keypulse_config::SecretError;

use crate::error::{DestinationError, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("the password is wrong")]
    WrongPassword,
    #[error("the key's password is wrong")]
    WrongKeyPassword,
    #[error("the password of a JKS store may have only Latin-1 characters; use PKCS#12")]
    NonLatin1Password,
    #[error("its PEM key is encrypted; decrypt it, or use a PKCS#12 store")]
    EncryptedPemKey,
    #[error("it is not valid PEM")]
    InvalidPem,
    #[error(transparent)]
    InvalidDer(#[from] der::Error),
    #[error("it holds no certificate and no key")]
    Empty,
    #[error("it holds no private key")]
    NoPrivateKey,
    #[error("it holds no X.509 v3 certificate for its key")]
    NoCertificateForKey,
    #[error(transparent)]
    UnsupportedKey(#[from] rustls::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("{store}: {source}")]
pub struct TlsError {
    /// The end of the option's key: `trust-store` or `key-store`.
    pub store: &'static str,
    pub source: StoreError,
}

impl TlsError {
    pub(super) fn in_trust_store(source: impl Into<StoreError>) -> Self {
        Self { store: "trust-store", source: source.into() }
    }

    pub(super) fn in_key_store(source: impl Into<StoreError>) -> Self {
        Self { store: "key-store", source: source.into() }
    }
}

impl From<TlsError> for DestinationError {
    fn from(error: TlsError) -> Self {
        match error.source {
            StoreError::Secret(secret_error) => secret_error.into(),
            _ => Self::for_destination(ErrorKind::Tls, error.to_string()),
        }
    }
}
