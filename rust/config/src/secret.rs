//! Passwords, tokens and key stores, wherever they come from. `Debug` never shows their content.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;

/// As an option, a secret also has the key `<key>-file`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "SecretOption")]
pub enum Secret {
    Inline(SecretSlice<u8>),
    /// Read at each use, so that a rotated file needs no restart.
    File(PathBuf),
    /// A value that only the running Keycloak knows.
    Runtime {
        name: String,
        secrets: RuntimeSecrets,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SecretOption {
    Inline(String),
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("cannot read {}: {source}", path.display())]
    UnreadableFile { path: PathBuf, source: io::Error },
    #[error("a secret is not UTF-8 text")]
    NotUtf8,
    #[error("Keycloak has not supplied {name:?} yet")]
    NotSupplied { name: String },
}

impl Secret {
    pub fn inline(content: impl Into<Vec<u8>>) -> Self {
        Self::Inline(content.into().into())
    }

    pub fn read_bytes_blocking(&self) -> Result<SecretSlice<u8>, SecretError> {
        match self {
            Self::Inline(content) => Ok(content.clone()),
            Self::File(path) => match std::fs::read(path) {
                Ok(content) => Ok(content.into()),
                Err(source) => Err(SecretError::UnreadableFile { path: path.clone(), source }),
            },
            Self::Runtime { name, secrets } => {
                let content = secrets.values.lock().get(name).cloned();
                content.ok_or_else(|| SecretError::NotSupplied { name: name.clone() })
            }
        }
    }

    /// Removes the byte order mark and the line end that editors add.
    pub fn read_text_blocking(&self) -> Result<SecretString, SecretError> {
        let content = self.read_bytes_blocking()?;
        let text = str::from_utf8(content.expose_secret()).map_err(|_| SecretError::NotUtf8)?;
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }

    /// Reads a file on a blocking thread, so that a slow volume stalls no Tokio worker.
    pub async fn read_text(&self) -> Result<SecretString, SecretError> {
        let Self::File(path) = self else { return self.read_text_blocking() };
        let secret = self.clone();
        match tokio::task::spawn_blocking(move || secret.read_text_blocking()).await {
            Ok(result) => result,
            Err(error) => Err(SecretError::UnreadableFile { path: path.clone(), source: error.into() }),
        }
    }
}

/// Compares the sources. A file's content is not part of the configuration.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Inline(left), Self::Inline(right)) => left.expose_secret() == right.expose_secret(),
            (Self::File(left), Self::File(right)) => left == right,
            (Self::Runtime { name: left, .. }, Self::Runtime { name: right, .. }) => left == right,
            _ => false,
        }
    }
}

impl From<SecretOption> for Secret {
    fn from(option: SecretOption) -> Self {
        match option {
            SecretOption::Inline(text) => Self::inline(text),
            SecretOption::File(path) => Self::File(path),
        }
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "secret" })
    }
}

/// The values that Keycloak supplies after start-up. Clones share them, so they outlive a reload.
#[derive(Clone, Debug, Default)]
pub struct RuntimeSecrets {
    values: Arc<Mutex<HashMap<String, SecretSlice<u8>>>>,
}

impl RuntimeSecrets {
    /// Reading the returned secret fails until [`supply`](Self::supply) is called with the same name.
    pub fn request(&self, name: &str) -> Secret {
        Secret::Runtime { name: name.into(), secrets: self.clone() }
    }

    pub fn supply(&self, name: &str, content: Vec<u8>) {
        self.values.lock().insert(name.into(), content.into());
    }
}
