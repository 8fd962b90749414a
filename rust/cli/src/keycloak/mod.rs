//! Reads from Keycloak's home directory what the provider gets from the running server.

mod installation;
mod jars;
mod options;
mod overrides;

pub use installation::Installation;
pub use overrides::{OptionDigests, OverrideScope};
