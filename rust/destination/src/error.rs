//! Why a destination has not accepted records.

use std::error::Error;
use std::io;
use std::time::Duration;

use keypulse_config::SecretError;
use rustls::CertificateError;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct DestinationError {
    pub kind: ErrorKind,
    pub scope: ErrorScope,
    /// For operators, and never for control flow. It holds no secret.
    pub message: String,
    /// The delay that the server has requested.
    pub retry_after: Option<Duration>,
}

/// `keypulse check` derives its advice from this, and `keypulse status --json` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorKind {
    NameResolution,
    /// The connection could not be established.
    Connect,
    /// An established connection was closed or reset.
    Disconnected,
    Timeout,
    /// The peer speaks another protocol, such as TLS in place of plain text.
    Protocol,
    TlsUnknownIssuer,
    TlsHostnameMismatch,
    /// Any other TLS failure, including an invalid key store.
    Tls,
    /// A secret's file cannot be read, or its content cannot be used.
    InvalidSecret,
    /// Only the running Keycloak knows the secret, and it has not supplied it.
    SecretNotSupplied,
    /// The OAuth token endpoint has not issued a token.
    TokenRequest,
    TokenExpired,
    Unauthenticated,
    PermissionDenied,
    /// The topic, namespace, exchange, binding or path does not exist.
    NotFound,
    /// A quota, a schema or another policy on the server forbids publishing.
    PolicyViolation,
    Throttled,
    /// The server is reachable, and reports a failure of its own.
    Unavailable,
    TooLarge,
    /// The record or its address is not acceptable.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorScope {
    /// Every partition would fail. The route's circuit breaker opens.
    Destination,
    /// Other partitions may work. This one backs off alone.
    Partition,
    /// The record's own content is the cause.
    Record,
}

impl DestinationError {
    pub fn for_destination(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, scope: ErrorScope::Destination, message: message.into(), retry_after: None }
    }

    pub fn for_partition(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::for_destination(kind, message).with_scope(ErrorScope::Partition)
    }

    pub fn for_record(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::for_destination(kind, message).with_scope(ErrorScope::Record)
    }

    /// Classifies a network or TLS error by its chain of causes, and takes the message of the root cause.
    pub fn from_transport(error: &(dyn Error + 'static), default_kind: ErrorKind) -> Self {
        let mut kind = default_kind;
        let mut cause = error;
        loop {
            if let Some(tls_error) = cause.downcast_ref::<rustls::Error>() {
                return Self::from_tls(tls_error);
            }
            // `source` skips the error that an `io::Error` wraps.
            let inner = match cause.downcast_ref::<io::Error>() {
                Some(io_error) => {
                    kind = classify_io_error(io_error).unwrap_or(kind);
                    io_error.get_ref().map(|inner| inner as &(dyn Error + 'static))
                }
                None => cause.source(),
            };
            match inner {
                Some(inner) => cause = inner,
                None => return Self::for_destination(kind, cause.to_string()),
            }
        }
    }

    fn from_tls(error: &rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => Self::for_destination(
                ErrorKind::TlsUnknownIssuer,
                "the server's certificate is from an unknown CA",
            ),
            rustls::Error::InvalidCertificate(
                detail
                @ (CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }),
            ) => Self::for_destination(ErrorKind::TlsHostnameMismatch, format!("wrong host name: {detail}")),
            rustls::Error::InvalidMessage(_) => Self::for_destination(ErrorKind::Protocol, error.to_string()),
            _ => Self::for_destination(ErrorKind::Tls, error.to_string()),
        }
    }

    #[must_use]
    pub fn with_scope(self, scope: ErrorScope) -> Self {
        Self { scope, ..self }
    }

    #[must_use]
    pub fn with_retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// Prefixes the message with the operation that has failed.
    #[must_use]
    pub fn with_context(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

fn classify_io_error(error: &io::Error) -> Option<ErrorKind> {
    use io::ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, TimedOut, UnexpectedEof,
    };
    match error.kind() {
        ConnectionRefused => Some(ErrorKind::Connect),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => Some(ErrorKind::Disconnected),
        TimedOut => Some(ErrorKind::Timeout),
        _ => None,
    }
}

impl From<SecretError> for DestinationError {
    fn from(error: SecretError) -> Self {
        let kind = match error {
            SecretError::NotSupplied { .. } => ErrorKind::SecretNotSupplied,
            SecretError::UnreadableFile { .. } | SecretError::NotUtf8 => ErrorKind::InvalidSecret,
        };
        Self::for_destination(kind, error.to_string())
    }
}
