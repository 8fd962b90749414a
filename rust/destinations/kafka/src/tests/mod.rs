mod config;
mod fixture;
mod limits;
mod producer;
