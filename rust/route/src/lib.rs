//! The configuration of routes and of the engine, as plain data.
//!
//! Keycloak's options, `config-file` and KETE's settings all produce these types, and the engine consumes nothing
//! else. They hold no connection and no counter, so a reload can compare the old routes with the new ones.

mod engine_config;
mod route_config;

pub use engine_config::{ConfigSource, EngineConfig, SpoolConfig};
pub use route_config::{Conventions, KeyConfig, RESERVED_HEADERS, RouteConfig};
