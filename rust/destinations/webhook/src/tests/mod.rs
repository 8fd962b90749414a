mod config;
mod delivery;
mod excerpt;
mod fixture;
mod signature;
