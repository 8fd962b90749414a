//! Loads the configuration from Keycloak's options, the environment and `config-file`.
//!
//! Invalid configuration is rejected with the key, the cause and the nearest valid spelling. Loading reads files,
//! but never uses the network.
//!
//! | Step | Module |
//! | --- | --- |
//! | Merge the sources into one set of values | `sources` |
//! | Assign each key to its route, and reject unknown keys | `route_values` |
//! | Parse a route's values | `route`, with the structs in `options` |
//! | Add KETE's routes and the global options | `loader` |

mod catalog;
mod input;
mod loader;
mod options;
mod route;
mod route_values;
mod sources;
#[cfg(test)]
mod tests;

pub use catalog::describe_options;
pub use input::{Input, Property};
pub use loader::ConfigLoader;
pub use sources::{BlankedValue, OPTION_PREFIX, PropertiesError, parse_properties};
