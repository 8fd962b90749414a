//! Merges Keycloak's options, the environment and `config-file`.

mod merge;
mod option_name;
mod properties;

pub use merge::{BlankedValue, Sources};
pub use option_name::OPTION_PREFIX;
pub use properties::{PropertiesError, parse_properties};
