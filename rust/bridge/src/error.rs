//! The errors of the exports, and the Java exception of each.

use jni::jni_str;
use jni::strings::JNIStr;
use keypulse_config::ConfigError;
use keypulse_engine::{IngestError, StartError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Ingest(#[from] IngestError),
    #[error("the jar and the native library are from different builds")]
    VersionMismatch,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Jni(#[from] jni::errors::Error),
}

impl Error {
    /// `None` for a `RuntimeException`, which Java treats as an internal error.
    pub fn exception_class(&self) -> Option<&'static JNIStr> {
        match self {
            Self::Config(_) | Self::Start(_) => Some(jni_str!("io/keypulse/bridge/StartupException")),
            Self::Ingest(IngestError::SpoolFull(_)) => {
                Some(jni_str!("io/keypulse/bridge/TransactionRejectedException"))
            }
            Self::Ingest(IngestError::Malformed(_)) | Self::VersionMismatch | Self::Io(_) | Self::Jni(_) => {
                None
            }
        }
    }
}
