//! The file destination: newline-delimited JSON, rotated by size, and acknowledged after fsync.

mod client;
mod config;
mod error;
mod producer;
mod rotating_file;
#[cfg(test)]
mod tests;

pub use config::FACTORY;
