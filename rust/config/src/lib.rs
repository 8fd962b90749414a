//! Option declarations, typed option values, secrets and configuration errors.
//!
//! An option is one documented field of a struct that derives `Deserialize` and `JsonSchema`:
//!
//! ```text
//! #[derive(Deserialize, JsonSchema)]
//! #[serde(rename_all = "kebab-case")]
//! struct ExampleOptions {
//!     /// The maximum number of messages in a batch.
//!     #[schemars(range(min = 1, max = 1000), extend("default" = 100))]
//!     batching_max_messages: u32,
//! }
//! ```
//!
//! [`Values::read`] fills such a struct, and [`declare_options`] describes it for the option reference, for
//! Keycloak's provider metadata and for the check of unknown keys.

mod declaration;
mod dyn_eq;
mod error;
mod parse;
mod secret;
#[cfg(test)]
mod tests;
mod types;
mod values;

pub use declaration::{OptionDeclaration, ValueType, declare_options};
pub use dyn_eq::DynEq;
pub use error::{ConfigError, ConfigErrorKind, ValueError};
pub use parse::{parse_boolean, parse_duration, parse_integer, read_text_file};
pub use secrecy::{ExposeSecret, SecretString};
pub use secret::{RuntimeSecrets, Secret, SecretError};
pub use types::{
    Family, FamilyMember, Interval, Milliseconds, ResolvedPath, Seconds, SecretFile, Size, TextFile,
};
pub use values::{Value, Values};
