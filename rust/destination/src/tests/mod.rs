mod oauth;
mod pki;
mod security;
mod server;
mod stores;
mod tls;
