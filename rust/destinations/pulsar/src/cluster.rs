//! The connections of one route, and the lookups that find the broker that serves a topic.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use keypulse_destination::{DestinationError, ErrorKind, ErrorScope};
use parking_lot::Mutex;
use pulsar::proto;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_lookup_topic_response::LookupType;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::config::PulsarConfig;
use crate::connection::Connection;
use crate::error::{create_missing_port_error, create_redirect_loop_error};
use crate::handshake::{BrokerEndpoint, Connector};
use crate::http_lookup::{HttpLookup, MAX_REDIRECTS};
use crate::service_url::{Address, BrokerUrls};
use crate::topic::TopicName;
use crate::wire::command;

/// Loading a topic is expensive for a broker.
const MAX_CONCURRENT_TOPIC_LOADS: usize = 256;

struct ConnectAttempt {
    result: Result<Arc<Connection>, DestinationError>,
    finished_at: Instant,
}

/// The last attempt for one endpoint. It stays locked during the next.
type ConnectionSlot = Arc<tokio::sync::Mutex<Option<ConnectAttempt>>>;

/// Closes its connections when it is dropped.
pub(crate) struct Cluster {
    connector: Connector,
    http_lookup: HttpLookup,
    connections: Mutex<HashMap<BrokerEndpoint, ConnectionSlot>>,
    /// The host of the service URL that has responded last.
    preferred_host_index: AtomicUsize,
    pub topic_load_permits: Semaphore,
}

impl Cluster {
    pub fn new(config: PulsarConfig) -> Self {
        let connector = Connector::new(Arc::new(config));
        Self {
            http_lookup: HttpLookup::new(connector.clone()),
            connector,
            connections: Mutex::default(),
            preferred_host_index: AtomicUsize::new(0),
            topic_load_permits: Semaphore::new(MAX_CONCURRENT_TOPIC_LOADS),
        }
    }

    pub fn config(&self) -> &Arc<PulsarConfig> {
        &self.connector.config
    }

    pub async fn list_topics(&self, namespace: &str) -> Result<BTreeMap<String, u32>, DestinationError> {
        self.query_any_host(|host| self.http_lookup.list_topics(host, namespace)).await
    }

    /// Returns the topic itself if it is not partitioned.
    pub async fn list_partitions(&self, topic: &TopicName) -> Result<Vec<TopicName>, DestinationError> {
        Ok(match self.query_any_host(|host| self.count_partitions(host, topic)).await? {
            0 => vec![topic.clone()],
            count => (0..count).map(|index| topic.with_partition(index)).collect(),
        })
    }

    /// Whether the brokers support `validate-topics`.
    pub async fn query_validation_support(&self) -> Result<bool, DestinationError> {
        if self.config().service.is_http {
            return Ok(true);
        }
        let connection =
            self.query_any_host(|host| self.connect(BrokerEndpoint::direct(host.clone()))).await?;
        Ok(connection.supports_topic_validation)
    }

    /// Returns a connection to the broker that serves `topic`.
    pub async fn connect_to_owner(&self, topic: &TopicName) -> Result<Arc<Connection>, DestinationError> {
        let endpoint = self.query_any_host(|host| self.look_up_owner(host, topic)).await?;
        self.connect_to_broker(endpoint).await
    }

    async fn count_partitions(&self, host: &Address, topic: &TopicName) -> Result<u32, DestinationError> {
        let config = self.config();
        if config.service.is_http {
            return self.http_lookup.count_partitions(host, topic).await;
        }
        let connection = self.connect(BrokerEndpoint::direct(host.clone())).await?;
        if config.validates_topics && !connection.supports_topic_validation {
            let message = "validate-topics needs Pulsar 3.0.6, 3.3.1 or later";
            return Err(DestinationError::for_destination(ErrorKind::PolicyViolation, message));
        }
        let request_id = connection.allocate_id();
        let request = PartitionMetadataCommand {
            command_type: Type::PartitionedMetadata.into(),
            request: Some(PartitionMetadataRequest {
                topic: topic.to_string(),
                request_id,
                allows_auto_creation: Some(!config.validates_topics),
            }),
        };
        let response = connection.send_request(request_id, &request).await?;
        let metadata = response.partition_metadata_response.unwrap_or_default();
        match metadata.error {
            Some(code) => Err(connection.handle_server_error(code, metadata.message())),
            None => Ok(metadata.partitions()),
        }
    }

    async fn look_up_owner(
        &self,
        host: &Address,
        topic: &TopicName,
    ) -> Result<BrokerEndpoint, DestinationError> {
        let config = self.config();
        if config.service.is_http {
            return Ok(BrokerEndpoint::direct(self.http_lookup.look_up_owner(host, topic).await?));
        }
        let mut queried_address = host.clone();
        let mut is_authoritative = false;
        let mut connection = self.connect(BrokerEndpoint::direct(host.clone())).await?;
        for _ in 0..MAX_REDIRECTS {
            let request_id = connection.allocate_id();
            let request = command!(Lookup, lookup_topic: proto::CommandLookupTopic {
                topic: topic.to_string(),
                request_id,
                authoritative: Some(is_authoritative),
                advertised_listener_name: config.listener_name.clone(),
                ..Default::default()
            });
            let response = connection.send_request(request_id, &request).await?;
            let lookup = response.lookup_topic_response.unwrap_or_default();
            if lookup.response() == LookupType::Failed {
                return Err(
                    connection.handle_server_error(lookup.error.unwrap_or_default(), lookup.message())
                );
            }
            let uses_tls = config.service.uses_tls;
            let urls =
                BrokerUrls { plain: lookup.broker_service_url(), tls: lookup.broker_service_url_tls() };
            let broker = urls.select_address(uses_tls).ok_or_else(|| create_missing_port_error(uses_tls))?;
            let endpoint = if lookup.proxy_through_service_url() {
                BrokerEndpoint { address: queried_address, proxied_broker: Some(broker) }
            } else {
                BrokerEndpoint::direct(broker)
            };
            if lookup.response() == LookupType::Connect {
                return Ok(endpoint);
            }
            queried_address = endpoint.address.clone();
            is_authoritative = lookup.authoritative();
            connection = self.connect_to_broker(endpoint).await?;
        }
        Err(create_redirect_loop_error())
    }

    /// Tries the hosts of the service URL in turn, until one gives a result that all would give.
    async fn query_any_host<'a, T, F>(
        &'a self,
        query: impl Fn(&'a Address) -> F,
    ) -> Result<T, DestinationError>
    where
        F: Future<Output = Result<T, DestinationError>>,
    {
        let hosts = &self.config().service.hosts;
        let first_index = self.preferred_host_index.load(Relaxed);
        let mut errors = Vec::new();
        for index in (first_index..hosts.len()).chain(0..first_index) {
            match query(&hosts[index]).await {
                Err(error) if !is_authoritative(&error) => errors.push(error),
                result => {
                    self.preferred_host_index.store(index, Relaxed);
                    return result;
                }
            }
        }
        Err(merge_host_errors(&errors))
    }

    /// A failure concerns only the topic, since topics on other brokers may work.
    async fn connect_to_broker(&self, endpoint: BrokerEndpoint) -> Result<Arc<Connection>, DestinationError> {
        self.connect(endpoint).await.map_err(|error| error.with_scope(ErrorScope::Partition))
    }

    /// Callers that wait for the same attempt share its result.
    async fn connect(&self, endpoint: BrokerEndpoint) -> Result<Arc<Connection>, DestinationError> {
        let requested_at = Instant::now();
        let slot = self.connections.lock().entry(endpoint.clone()).or_default().clone();
        let mut last_attempt = slot.lock().await;
        if let Some(attempt) = &*last_attempt {
            let is_current = match &attempt.result {
                Ok(connection) => connection.is_open(),
                Err(_) => attempt.finished_at > requested_at,
            };
            if is_current {
                return attempt.result.clone();
            }
        }
        let result = Connection::open(&self.connector, &endpoint).await;
        *last_attempt = Some(ConnectAttempt { result: result.clone(), finished_at: Instant::now() });
        result
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for slot in self.connections.get_mut().values() {
            if let Ok(Some(ConnectAttempt { result: Ok(connection), .. })) = slot.try_lock().as_deref() {
                connection.close(DestinationError::for_destination(
                    ErrorKind::Disconnected,
                    "the route has stopped",
                ));
            }
        }
    }
}

/// Whether every other host would report the same.
fn is_authoritative(error: &DestinationError) -> bool {
    error.scope == ErrorScope::Partition
        && matches!(error.kind, ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

/// `errors` has one error for each host. That of a host that was reached says most about the cause.
fn merge_host_errors(errors: &[DestinationError]) -> DestinationError {
    if let Some(topic_error) = errors.iter().find(|error| error.scope == ErrorScope::Partition) {
        return topic_error.clone();
    }
    let is_unreachable =
        |kind| matches!(kind, ErrorKind::NameResolution | ErrorKind::Connect | ErrorKind::Timeout);
    let main_error = errors.iter().find(|error| !is_unreachable(error.kind)).unwrap_or(&errors[0]);
    let messages: Vec<_> = errors.iter().map(|error| error.message.as_str()).collect();
    DestinationError::for_destination(main_error.kind, messages.join("; "))
}

/// A subset of `BaseCommand`, with a field that the `pulsar` crate's types lack.
#[derive(prost::Message)]
struct PartitionMetadataCommand {
    #[prost(int32, required, tag = 1)]
    command_type: i32,
    #[prost(message, optional, tag = 21)]
    request: Option<PartitionMetadataRequest>,
}

#[derive(prost::Message)]
struct PartitionMetadataRequest {
    #[prost(string, required, tag = 1)]
    topic: String,
    #[prost(uint64, required, tag = 2)]
    request_id: u64,
    #[prost(bool, optional, tag = 6)]
    allows_auto_creation: Option<bool>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_error_has_kind_of_reached_host() {
        let unreachable = DestinationError::for_destination(ErrorKind::Connect, "a");
        let unauthenticated = DestinationError::for_destination(ErrorKind::Unauthenticated, "b");
        let not_ready = DestinationError::for_partition(ErrorKind::Unavailable, "c");
        let expected = DestinationError::for_destination(ErrorKind::Unauthenticated, "a; b");
        assert_eq!(merge_host_errors(&[unreachable.clone(), unauthenticated]), expected);
        assert_eq!(merge_host_errors(&[unreachable, not_ready.clone()]), not_ready);
    }
}
