//! Errors in the configuration. None of them quotes a secret.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;

#[derive(Debug, thiserror::Error)]
#[error("{key}: {kind}")]
pub struct ConfigError {
    /// The key as the operator typed it.
    pub key: String,
    pub kind: ConfigErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigErrorKind {
    #[error("this option is required, and is not set")]
    Missing,
    #[error("set either this option or {other_key}, not both")]
    Conflict { other_key: String },
    /// The cause is the typed error of whichever parser or check rejected the option.
    #[error(transparent)]
    Invalid(Box<dyn Error + Send + Sync>),
}

impl ConfigError {
    pub fn invalid(key: impl Into<String>, cause: impl Error + Send + Sync + 'static) -> Self {
        Self { key: key.into(), kind: ConfigErrorKind::Invalid(Box::new(cause)) }
    }
}

/// A value that does not fit the type of its option.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("{text:?} is not an integer from {min} to {max}")]
    Integer { text: String, min: u32, max: u32 },
    #[error("{text:?} is not a duration from {} to {}, with its unit", format_duration(*min), format_duration(*max))]
    Duration { text: String, min: Duration, max: Duration },
    #[error("{text:?} is not a size of at least {min}, such as 16MiB")]
    Size { text: String, min: ByteSize },
    #[error("cannot read {}: {source}", path.display())]
    UnreadableFile { path: PathBuf, source: io::Error },
    #[error("{} is not UTF-8 text", path.display())]
    NotUtf8 { path: PathBuf },
}
