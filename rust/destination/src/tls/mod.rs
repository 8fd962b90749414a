//! TLS for every destination: stores in any format, verification that is on by default, and reloading.

mod config;
mod error;
mod provider;
mod stores;
mod verifier;

pub use config::{TlsConfig, TlsMaterial};
pub use error::{StoreError, TlsError};
pub use provider::TlsProvider;
pub use stores::{Identity, StoreConfig, encode_pem, read_certificates};
