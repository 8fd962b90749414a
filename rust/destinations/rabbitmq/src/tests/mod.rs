mod config;
mod confirms;
mod message;
mod mock_broker;
mod producer;
