//! The URL of a Pulsar cluster, and the addresses of its brokers.

use std::fmt;

use url::Url;

const BINARY_PORT: u16 = 6650;
const BINARY_TLS_PORT: u16 = 6651;
const WEB_PORT: u16 = 8080;
const WEB_TLS_PORT: u16 = 8443;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn from_url(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let default_port = if url.scheme() == "pulsar+ssl" { BINARY_TLS_PORT } else { BINARY_PORT };
        let host = url.host_str().filter(|host| !host.is_empty())?;
        Some(Self { host: host.into(), port: url.port_or_known_default().unwrap_or(default_port) })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// Neither variant quotes the URL, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ServiceUrlError {
    #[error("a Pulsar URL starts with pulsar://, pulsar+ssl://, http:// or https://")]
    UnknownScheme,
    #[error(
        "a Pulsar URL holds only hosts and ports, as in pulsar://one:6650,two:6650; the topic and the \
         credentials have their own options"
    )]
    InvalidHost,
}

/// `pulsar://`, `pulsar+ssl://`, `http://` or `https://`, with one or more hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceUrl {
    pub(crate) hosts: Vec<Address>,
    pub is_http: bool,
    pub uses_tls: bool,
}

impl ServiceUrl {
    pub fn parse(text: &str) -> Result<Self, ServiceUrlError> {
        let (scheme, host_list) = text.split_once("://").ok_or(ServiceUrlError::UnknownScheme)?;
        let scheme = scheme.to_lowercase();
        if !matches!(scheme.as_str(), "pulsar" | "pulsar+ssl" | "http" | "https") {
            return Err(ServiceUrlError::UnknownScheme);
        }
        let prefix = format!("{scheme}://");
        let mut hosts = Vec::new();
        for host in host_list.trim_end_matches('/').split([',', ';']).map(str::trim) {
            let host = host.strip_prefix(&prefix).unwrap_or(host);
            if host.contains(['/', '@', '?', '#']) {
                return Err(ServiceUrlError::InvalidHost);
            }
            hosts.push(Address::from_url(&format!("{prefix}{host}")).ok_or(ServiceUrlError::InvalidHost)?);
        }
        Ok(Self {
            hosts,
            is_http: matches!(scheme.as_str(), "http" | "https"),
            uses_tls: matches!(scheme.as_str(), "pulsar+ssl" | "https"),
        })
    }

    /// The web service of the same hosts, on its default port.
    #[must_use]
    pub fn guess_web_service(&self) -> Self {
        if self.is_http {
            return self.clone();
        }
        Self { is_http: true, ..self.with_port(self.default_web_port()) }
    }

    /// The binary service of the same hosts, on its default port. If the web service is not on its default
    /// port, the URL stays as it is, so that an HTTP lookup finds the binary service.
    #[must_use]
    pub fn guess_binary_service(&self) -> Self {
        if !self.is_http || self.hosts.iter().any(|address| address.port != self.default_web_port()) {
            return self.clone();
        }
        let port = if self.uses_tls { BINARY_TLS_PORT } else { BINARY_PORT };
        Self { is_http: false, ..self.with_port(port) }
    }

    fn default_web_port(&self) -> u16 {
        if self.uses_tls { WEB_TLS_PORT } else { WEB_PORT }
    }

    fn with_port(&self, port: u16) -> Self {
        let hosts = self.hosts.iter().map(|address| Address { host: address.host.clone(), port }).collect();
        Self { hosts, ..*self }
    }
}

/// The two URLs of a broker in a lookup response. Either may be empty.
pub(crate) struct BrokerUrls<'a> {
    pub plain: &'a str,
    pub tls: &'a str,
}

impl BrokerUrls<'_> {
    /// A route with TLS never falls back to the plain port.
    pub fn select_address(&self, uses_tls: bool) -> Option<Address> {
        Address::from_url(if uses_tls { self.tls } else { self.plain })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_hosts(url: &str) -> Result<Vec<String>, ServiceUrlError> {
        Ok(ServiceUrl::parse(url)?.hosts.iter().map(Address::to_string).collect())
    }

    #[test]
    fn parses_several_hosts() {
        assert_eq!(parse_hosts("PULSAR://a, b:1;[::1]:2/").unwrap(), ["a:6650", "b:1", "[::1]:2"]);
        assert_eq!(parse_hosts("pulsar+ssl://a,pulsar+ssl://b").unwrap(), ["a:6651", "b:6651"]);
    }

    #[test]
    fn rejects_anything_but_hosts() {
        assert_eq!(parse_hosts("a:6650"), Err(ServiceUrlError::UnknownScheme));
        for url in ["pulsar://", "pulsar://a/topic", "pulsar://u:p@a", "pulsar://a:port"] {
            assert_eq!(parse_hosts(url), Err(ServiceUrlError::InvalidHost), "{url}");
        }
    }

    #[test]
    fn guesses_other_service_from_default_ports() {
        let parse = |url| ServiceUrl::parse(url).unwrap();
        for (url, web_url, binary_url) in [
            ("pulsar://a", "http://a:8080", "pulsar://a:6650"),
            ("pulsar+ssl://a:7", "https://a:8443", "pulsar+ssl://a:7"),
            ("http://a:8080", "http://a:8080", "pulsar://a:6650"),
            ("https://a:8443", "https://a:8443", "pulsar+ssl://a:6651"),
            ("http://a:81", "http://a:81", "http://a:81"),
        ] {
            assert_eq!(parse(url).guess_web_service(), parse(web_url));
            assert_eq!(parse(url).guess_binary_service(), parse(binary_url));
        }
    }

    #[test]
    fn tls_route_does_not_select_plain_port() {
        let urls = BrokerUrls { plain: "pulsar://a:1", tls: "" };
        assert_eq!(urls.select_address(false).unwrap().to_string(), "a:1");
        assert_eq!(urls.select_address(true), None);
    }
}
