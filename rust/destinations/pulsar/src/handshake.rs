//! Opens a socket to a broker, and authenticates.

use std::sync::Arc;

use keypulse_config::ExposeSecret;
use keypulse_destination::auth::{Authenticator, Credential};
use keypulse_destination::socket::{self, SocketWriter};
use keypulse_destination::tls::TlsProvider;
use keypulse_destination::{DestinationError, ErrorKind, ErrorScope};
use pulsar::proto::{self, BaseCommand, ServerError};
use tokio::time::timeout;

use crate::config::PulsarConfig;
use crate::error::convert_server_error;
use crate::service_url::Address;
use crate::wire::{PacketReader, command, create_not_pulsar_error, write_packet};

const CLIENT_VERSION: &str = concat!("Keypulse/", env!("CARGO_PKG_VERSION"));
const PROTOCOL_VERSION: i32 = 19;
/// For a broker that does not announce its limit.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 5 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct BrokerEndpoint {
    pub address: Address,
    /// If `address` is a proxy, the broker that it forwards the connection to.
    pub proxied_broker: Option<Address>,
}

impl BrokerEndpoint {
    pub fn direct(address: Address) -> Self {
        Self { address, proxied_broker: None }
    }
}

/// An authenticated socket.
pub(crate) struct Handshake {
    pub reader: PacketReader,
    pub writer: SocketWriter,
    pub credential: Credential,
    pub max_message_bytes: usize,
    /// Whether the broker can be asked for a topic's partitions without creating the topic.
    pub supports_topic_validation: bool,
}

/// Clones share the TLS material and the OAuth token.
#[derive(Clone)]
pub(crate) struct Connector {
    pub config: Arc<PulsarConfig>,
    pub tls: TlsProvider,
    pub authenticator: Authenticator,
}

impl Connector {
    pub fn new(config: Arc<PulsarConfig>) -> Self {
        let tls = TlsProvider::new(config.security.tls.clone());
        let authenticator = Authenticator::new(&config.security.auth);
        Self { config, tls, authenticator }
    }

    pub async fn connect(&self, endpoint: &BrokerEndpoint) -> Result<Handshake, DestinationError> {
        let credential = self.fetch_credential().await?;
        let limit = self.config.connection_timeout;
        let error = match timeout(limit, self.perform_handshake(endpoint, credential)).await {
            Ok(Ok(handshake)) => return Ok(handshake),
            Ok(Err(error)) => error.with_scope(ErrorScope::Destination),
            Err(_) => {
                let message = format!("timed out (connection-timeout-seconds={})", limit.as_secs());
                DestinationError::for_destination(ErrorKind::Timeout, message)
            }
        };
        Err(error.with_context(format_args!("cannot connect to {}", endpoint.address)))
    }

    pub async fn fetch_credential(&self) -> Result<Credential, DestinationError> {
        self.authenticator.fetch_credential().await.map_err(|error| error.with_scope(ErrorScope::Destination))
    }

    /// The response to a broker's `AuthChallenge`.
    pub fn build_auth_response(&self, credential: &Credential) -> BaseCommand {
        command!(AuthResponse, auth_response: proto::CommandAuthResponse {
            client_version: Some(CLIENT_VERSION.into()),
            response: Some(self.build_auth_data(credential)),
            protocol_version: Some(PROTOCOL_VERSION),
        })
    }

    async fn perform_handshake(
        &self,
        endpoint: &BrokerEndpoint,
        credential: Credential,
    ) -> Result<Handshake, DestinationError> {
        let tls = self.config.service.uses_tls.then_some(&self.tls);
        let (reader, mut writer) =
            socket::connect(&endpoint.address.host, endpoint.address.port, tls).await?;
        let auth_data = self.build_auth_data(&credential);
        let connect = command!(Connect, connect: proto::CommandConnect {
            client_version: CLIENT_VERSION.into(),
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name: auth_data.auth_method_name,
            auth_data: auth_data.auth_data,
            proxy_to_broker_url: endpoint.proxied_broker.as_ref().map(Address::to_string),
            feature_flags: Some(proto::FeatureFlags { supports_auth_refresh: Some(true), ..Default::default() }),
            ..Default::default()
        });
        let mut buffer = Vec::new();
        write_packet(&mut buffer, &connect, &[]);
        socket::write_and_flush(&mut writer, &buffer).await?;

        let mut reader = PacketReader::new(reader);
        let response: ConnectResponse = reader.read_packet().await?.decode_command()?;
        let Some(connected) = response.connected else {
            return Err(match response.error {
                Some(error) if error.error() == ServerError::AuthenticationError => {
                    self.authenticator.handle_rejection(&credential)
                }
                Some(error) => convert_server_error(error.error, &error.message),
                None => create_not_pulsar_error(),
            });
        };
        let max_message_bytes =
            connected.max_message_size.map_or(DEFAULT_MAX_MESSAGE_BYTES, |size| size as usize);
        reader.set_max_payload_bytes(max_message_bytes);
        let supports_topic_validation =
            connected.features.is_some_and(|flags| flags.supports_topic_validation());
        Ok(Handshake { reader, writer, credential, max_message_bytes, supports_topic_validation })
    }

    fn build_auth_data(&self, credential: &Credential) -> proto::AuthData {
        let (method, data) = match credential {
            Credential::Token(token) => ("token", token.expose_secret().to_owned()),
            Credential::Basic { username, password } => {
                ("basic", format!("{username}:{}", password.expose_secret()))
            }
            Credential::None if self.tls.config().key_stores.is_empty() => ("none", String::new()),
            Credential::None => ("tls", String::new()),
        };
        proto::AuthData { auth_method_name: Some(method.into()), auth_data: Some(data.into_bytes()) }
    }
}

/// A subset of `BaseCommand`, with a feature flag that the `pulsar` crate's types lack.
#[derive(prost::Message)]
struct ConnectResponse {
    #[prost(message, optional, tag = 3)]
    connected: Option<Connected>,
    #[prost(message, optional, tag = 14)]
    error: Option<proto::CommandError>,
}

#[derive(prost::Message)]
struct Connected {
    #[prost(uint32, optional, tag = 3)]
    max_message_size: Option<u32>,
    #[prost(message, optional, tag = 4)]
    features: Option<FeatureFlags>,
}

#[derive(prost::Message)]
struct FeatureFlags {
    /// Pulsar calls it `supports_get_partitioned_metadata_without_auto_creation`.
    #[prost(bool, optional, tag = 5)]
    supports_topic_validation: Option<bool>,
}
