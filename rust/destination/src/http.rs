//! The HTTP client of webhooks, token requests and Pulsar's HTTP lookup.

use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Client, NoProxy, Proxy, Response};
use rustls::ClientConfig;

use crate::error::{DestinationError, ErrorKind, ErrorScope};
use crate::tls::TlsProvider;

const MAX_BODY_BYTES: usize = 16 << 20;

/// Follows no redirect, since that could send a secret to another host.
pub struct HttpClient {
    tls: TlsProvider,
    uses_proxy: bool,
    /// With the TLS configuration that it was built for.
    cached_client: Mutex<Option<(Arc<ClientConfig>, Client)>>,
}

impl HttpClient {
    pub fn new(tls: TlsProvider, uses_proxy: bool) -> Self {
        Self { tls, uses_proxy, cached_client: Mutex::default() }
    }

    /// Builds a new client when a certificate has changed.
    pub async fn get_client(&self) -> Result<Client, DestinationError> {
        let tls_config = self.tls.load().await?.client_config.clone();
        let mut cached_client = self.cached_client.lock();
        if let Some((cached_config, client)) = &*cached_client
            && Arc::ptr_eq(cached_config, &tls_config)
        {
            return Ok(client.clone());
        }
        let mut builder = Client::builder()
            .tls_backend_preconfigured(ClientConfig::clone(&tls_config))
            .redirect(reqwest::redirect::Policy::none())
            // The engine retries, and reqwest would copy each request for its own retry.
            .retry(reqwest::retry::never())
            .user_agent(concat!("Keypulse/", env!("CARGO_PKG_VERSION")))
            .no_proxy();
        if self.uses_proxy
            && let Some(proxy) = read_proxy_variables()?
        {
            builder = builder.proxy(proxy);
        }
        let client = builder.build().map_err(convert_error)?;
        *cached_client = Some((tls_config, client.clone()));
        Ok(client)
    }
}

/// Reads them as Keycloak does: lower case wins, and one proxy serves both schemes.
fn read_proxy_variables() -> Result<Option<Proxy>, DestinationError> {
    let read_first = |names: &[&str]| {
        names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
    };
    let Some(url) = read_first(&["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"]) else {
        return Ok(None);
    };
    let proxy = Proxy::all(url.trim()).map_err(|_| {
        DestinationError::for_destination(ErrorKind::Connect, "the proxy variable does not hold a valid URL")
    })?;
    let exceptions = read_first(&["no_proxy", "NO_PROXY"]).and_then(|list| NoProxy::from_string(&list));
    Ok(Some(proxy.no_proxy(exceptions)))
}

pub async fn read_body(mut response: Response) -> Result<Vec<u8>, DestinationError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(convert_error)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            let message = format!("the response is longer than {MAX_BODY_BYTES} bytes");
            return Err(DestinationError::for_partition(ErrorKind::Protocol, message));
        }
    }
    Ok(body)
}

pub fn create_timeout_error() -> DestinationError {
    DestinationError::for_partition(ErrorKind::Timeout, "the request timed out")
}

/// A TLS failure or a failure to connect concerns the whole destination, and any other only the request's partition.
pub fn convert_error(error: reqwest::Error) -> DestinationError {
    if error.is_timeout() {
        return create_timeout_error();
    }
    // The URL may hold a secret.
    let error = error.without_url();
    if !error.is_connect() {
        let error = DestinationError::from_transport(&error, ErrorKind::Protocol);
        // In TLS 1.3, a server rejects the client's certificate only after the client has finished its handshake.
        return if error.kind == ErrorKind::Tls { error } else { error.with_scope(ErrorScope::Partition) };
    }
    let kind = if error.is_dns() { ErrorKind::NameResolution } else { ErrorKind::Connect };
    DestinationError::from_transport(&error, kind).with_context("cannot connect")
}
