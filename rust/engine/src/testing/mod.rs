//! Fixtures for the engine's unit tests.

mod config;
mod mock_server;
mod wait;

pub use config::{create_engine_config, create_route_config};
pub use mock_server::{MockServer, REJECTED_CLIENT};
pub use wait::wait_until;
