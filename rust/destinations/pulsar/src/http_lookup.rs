//! Lookups and topic lists through a broker's web service.

use std::collections::BTreeMap;

use keypulse_config::ExposeSecret;
use keypulse_destination::auth::Credential;
use keypulse_destination::http::{HttpClient, convert_error, read_body};
use keypulse_destination::{DestinationError, ErrorScope};
use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::error::{
    convert_http_status, create_missing_port_error, create_protocol_error, create_redirect_loop_error,
};
use crate::handshake::Connector;
use crate::service_url::{Address, BrokerUrls};
use crate::topic::{PARTITION_INFIX, TopicName};

/// For lookups over either protocol.
pub(crate) const MAX_REDIRECTS: usize = 20;

#[derive(Deserialize)]
struct PartitionMetadata {
    partitions: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LookupResponse {
    broker_url: Option<String>,
    broker_url_tls: Option<String>,
}

#[derive(Default, Deserialize)]
struct ErrorResponse {
    reason: String,
}

pub(crate) struct HttpLookup {
    connector: Connector,
    http: HttpClient,
}

impl HttpLookup {
    pub fn new(connector: Connector) -> Self {
        let http = HttpClient::new(connector.tls.clone(), connector.config.security.uses_proxy);
        Self { connector, http }
    }

    pub async fn count_partitions(&self, host: &Address, topic: &TopicName) -> Result<u32, DestinationError> {
        let path = format!("admin/v2/{}/partitions", topic.to_url_path());
        let allows_auto_creation = (!self.connector.config.validates_topics).to_string();
        let query = Some(("checkAllowAutoCreation", allows_auto_creation.as_str()));
        let metadata: PartitionMetadata = self.fetch_json(host, &path, query).await?;
        Ok(metadata.partitions)
    }

    pub async fn look_up_owner(
        &self,
        host: &Address,
        topic: &TopicName,
    ) -> Result<Address, DestinationError> {
        let config = &self.connector.config;
        let path = format!("lookup/v2/topic/{}", topic.to_url_path());
        let query = config.listener_name.as_deref().map(|name| ("listenerName", name));
        let lookup: LookupResponse = self.fetch_json(host, &path, query).await?;
        let urls = BrokerUrls {
            plain: lookup.broker_url.as_deref().unwrap_or_default(),
            tls: lookup.broker_url_tls.as_deref().unwrap_or_default(),
        };
        let uses_tls = config.service.uses_tls;
        urls.select_address(uses_tls).ok_or_else(|| create_missing_port_error(uses_tls))
    }

    pub async fn list_topics(
        &self,
        host: &Address,
        namespace: &str,
    ) -> Result<BTreeMap<String, u32>, DestinationError> {
        let mut partition_counts = BTreeMap::new();
        for domain in ["persistent", "non-persistent"] {
            let path = format!("admin/v2/{domain}/{namespace}/partitioned");
            for name in self.fetch_json::<Vec<String>>(host, &path, None).await? {
                partition_counts.insert(name, 0);
            }
        }
        let path = format!("admin/v2/namespaces/{namespace}/topics");
        for name in self.fetch_json::<Vec<String>>(host, &path, Some(("mode", "ALL"))).await? {
            if let Some((topic, _)) = name.rsplit_once(PARTITION_INFIX)
                && let Some(partition_count) = partition_counts.get_mut(topic)
            {
                *partition_count += 1;
            } else {
                partition_counts.entry(name).or_insert(0);
            }
        }
        Ok(partition_counts)
    }

    async fn fetch_json<T: DeserializeOwned>(
        &self,
        host: &Address,
        path: &str,
        query: Option<(&str, &str)>,
    ) -> Result<T, DestinationError> {
        let add_host_context = |error: DestinationError| {
            error
                .with_scope(ErrorScope::Destination)
                .with_context(format_args!("the request to {host} failed"))
        };
        let scheme = if self.connector.config.service.uses_tls { "https" } else { "http" };
        let mut url = Url::parse_with_params(&format!("{scheme}://{host}/{path}"), query)
            .map_err(|error| add_host_context(create_protocol_error(error.to_string())))?;
        let credential = self.connector.fetch_credential().await?;
        for _ in 0..MAX_REDIRECTS {
            let response = self.send_request(&url, &credential).await.map_err(add_host_context)?;
            let status = response.status();
            if status.is_redirection()
                && let Some(location) = response.headers().get(LOCATION)
            {
                url = resolve_redirect(&url, location.to_str().unwrap_or_default())
                    .map_err(add_host_context)?;
                continue;
            }
            let body = read_body(response).await.map_err(add_host_context)?;
            if status == StatusCode::OK {
                return serde_json::from_slice(&body).map_err(|_| {
                    add_host_context(create_protocol_error("the response is not that of a Pulsar server"))
                });
            }
            let ErrorResponse { reason } = serde_json::from_slice(&body).unwrap_or_default();
            // With a reason, a 401 means that the client is authenticated and lacks a permission.
            if status == StatusCode::UNAUTHORIZED && reason.is_empty() {
                return Err(add_host_context(self.connector.authenticator.handle_rejection(&credential)));
            }
            return Err(convert_http_status(host, status, &reason));
        }
        Err(create_redirect_loop_error())
    }

    async fn send_request(&self, url: &Url, credential: &Credential) -> Result<Response, DestinationError> {
        let client = self.http.get_client().await?;
        let mut request = client.get(url.clone()).timeout(self.connector.config.operation_timeout);
        if let Some(authorization) = credential.to_authorization_header() {
            request = request.header(AUTHORIZATION, authorization.expose_secret());
        }
        request.send().await.map_err(convert_error)
    }
}

/// A broker redirects to the broker that owns a topic, which needs the credential too. So the credential
/// follows a redirect to another host, as it does in a binary lookup, but never to another scheme.
fn resolve_redirect(url: &Url, location: &str) -> Result<Url, DestinationError> {
    match url.join(location) {
        Ok(next_url) if next_url.scheme() == url.scheme() => Ok(next_url),
        _ => Err(create_protocol_error(format!("it redirects to a URL that is not {}://", url.scheme()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirect_may_change_host_but_not_scheme() {
        let url = Url::parse("https://one:8443/lookup").unwrap();
        assert_eq!(resolve_redirect(&url, "https://two:8443/a").unwrap().as_str(), "https://two:8443/a");
        assert_eq!(resolve_redirect(&url, "/a").unwrap().as_str(), "https://one:8443/a");
        for location in ["http://one:8443/a", "HTTP://two/a", "https://"] {
            assert!(resolve_redirect(&url, location).is_err(), "{location}");
        }
    }
}
