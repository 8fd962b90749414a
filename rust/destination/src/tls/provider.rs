//! Provides the current content of the stores, so that a rotated certificate needs no restart.

use std::sync::Arc;
use std::time::Duration;

use ring::digest::{Context, Digest, SHA256};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::config::{TlsConfig, TlsMaterial};
use crate::error::{DestinationError, ErrorKind};

/// The files are compared with their last content at most this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct CacheEntry {
    /// Of all stores and passwords.
    digest: Digest,
    material: Arc<TlsMaterial>,
    checked_at: Instant,
}

/// Clones share the cache.
#[derive(Clone)]
pub struct TlsProvider {
    config: Arc<TlsConfig>,
    cache: Arc<Mutex<Option<CacheEntry>>>,
}

impl TlsProvider {
    pub fn new(config: TlsConfig) -> Self {
        Self { config: Arc::new(config), cache: Arc::default() }
    }

    pub fn config(&self) -> &TlsConfig {
        &self.config
    }

    /// Returns the same `Arc` for as long as the files are unchanged.
    pub async fn load(&self) -> Result<Arc<TlsMaterial>, DestinationError> {
        let mut cache = self.cache.lock().await;
        if let Some(entry) = cache.as_ref().filter(|entry| entry.checked_at.elapsed() < CHECK_INTERVAL) {
            return Ok(entry.material.clone());
        }
        let config = self.config.clone();
        let previous = cache.clone();
        let entry = spawn_blocking(move || refresh_entry(&config, previous))
            .await
            .map_err(|error| DestinationError::for_destination(ErrorKind::Tls, error.to_string()))??;
        Ok(cache.insert(entry).material.clone())
    }
}

fn refresh_entry(config: &TlsConfig, previous: Option<CacheEntry>) -> Result<CacheEntry, DestinationError> {
    let mut context = Context::new(&SHA256);
    for store in config.trust_stores.iter().chain(&config.key_stores) {
        for secret in store.passwords.iter().chain([&store.content]) {
            context.update(secret.read_bytes_blocking()?.expose_secret());
        }
    }
    let digest = context.finish();
    let material = match previous {
        Some(entry) if entry.digest.as_ref() == digest.as_ref() => entry.material,
        _ => Arc::new(config.decode_stores()?),
    };
    Ok(CacheEntry { digest, material, checked_at: Instant::now() })
}
