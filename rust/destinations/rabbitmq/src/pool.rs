//! A route's connection, and its channels in confirm mode.
//!
//! A connection has a limited number of channels, so a partition holds one only while it sends.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use amq_protocol::protocol::confirm::Select;
use keypulse_config::{ExposeSecret, SecretString};
use keypulse_destination::auth::{Authenticator, Credential};
use keypulse_destination::tls::TlsProvider;
use keypulse_destination::{DestinationError, ErrorKind};
use parking_lot::Mutex;
use tokio::time::timeout;
use tracing::debug;

use crate::config::RabbitMqConfig;
use crate::connection::{Channel, Connection};
use crate::error::create_timeout_error;
use crate::frame::method;
use crate::handshake::perform_handshake;

pub(crate) struct ChannelPool {
    pub config: RabbitMqConfig,
    tls: TlsProvider,
    authenticator: Authenticator,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

/// An authenticated connection. Dropping it closes the connection.
pub(crate) struct Session {
    pub connection: Arc<Connection>,
    /// The broker's `max_message_size`, which is unknown until a message has exceeded it.
    pub max_body_bytes: AtomicUsize,
    /// The broker rejects every operation after this token has expired.
    token: Option<SecretString>,
    idle_channels: Mutex<Vec<ConfirmChannel>>,
}

pub(crate) struct ConfirmChannel {
    pub channel: Channel,
    /// The broker numbers the messages of a channel from 1, and confirms them by that number.
    pub next_delivery_tag: u64,
}

impl ChannelPool {
    pub fn new(config: RabbitMqConfig) -> Self {
        Self {
            tls: TlsProvider::new(config.tls.clone()),
            authenticator: Authenticator::new(&config.auth),
            session: tokio::sync::Mutex::default(),
            config,
        }
    }

    /// The session must be kept for as long as the channel is used.
    pub async fn acquire_channel(&self) -> Result<(Arc<Session>, ConfirmChannel), DestinationError> {
        let session = self.acquire_session().await?;
        if session.connection.is_blocked() {
            let message = "the broker blocks publishers, because of a memory or disk alarm";
            return Err(DestinationError::for_destination(ErrorKind::Throttled, message));
        }
        let Ok(result) = timeout(self.config.connection_timeout, session.acquire_channel()).await else {
            // Attempts in flight keep the connection until they end.
            self.session.lock().await.take_if(|current| Arc::ptr_eq(current, &session));
            return Err(create_timeout_error());
        };
        Ok((session, result?))
    }

    /// Connects again if the connection is closed, or if the token has been renewed.
    async fn acquire_session(&self) -> Result<Arc<Session>, DestinationError> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref()
            && session.connection.is_open()
            && !self.has_renewed_token(session).await
        {
            return Ok(session.clone());
        }
        let server = &self.config.uri.authority;
        let session = timeout(self.config.connection_timeout, self.open_session())
            .await
            .unwrap_or_else(|_| Err(create_timeout_error()))
            .map_err(|error| {
                error.with_context(format!("cannot connect to {}:{}", server.host, server.port))
            })?;
        debug!(host = %server.host, port = server.port, "Connected to RabbitMQ");
        Ok(current.insert(Arc::new(session)).clone())
    }

    async fn has_renewed_token(&self, session: &Session) -> bool {
        let Some(session_token) = &session.token else { return false };
        match self.authenticator.fetch_credential().await {
            Ok(Credential::Token(token)) => token.expose_secret() != session_token.expose_secret(),
            Ok(_) => false,
            Err(error) => {
                debug!(%error, "Cannot renew the token; keeping the RabbitMQ connection");
                false
            }
        }
    }

    async fn open_session(&self) -> Result<Session, DestinationError> {
        let credential = self.authenticator.fetch_credential().await?;
        let (transport, limits) =
            perform_handshake(&self.config.uri, &self.tls, &self.authenticator, &credential).await?;
        let token = match credential {
            Credential::Token(token) => Some(token),
            _ => None,
        };
        Ok(Session {
            connection: Connection::start(transport, limits),
            max_body_bytes: AtomicUsize::new(usize::MAX),
            token,
            idle_channels: Mutex::default(),
        })
    }
}

impl Session {
    async fn acquire_channel(&self) -> Result<ConfirmChannel, DestinationError> {
        let idle_channel = self.idle_channels.lock().pop();
        if let Some(idle_channel) = idle_channel
            && idle_channel.channel.is_open()
        {
            return Ok(idle_channel);
        }
        let mut channel = self.connection.open_channel().await?;
        channel.send_request(method!(Confirm, confirm, Select(Select { nowait: false }))).await?;
        Ok(ConfirmChannel { channel, next_delivery_tag: 1 })
    }

    /// Every message on `channel` must have been confirmed.
    pub fn release_channel(&self, channel: ConfirmChannel) {
        self.idle_channels.lock().push(channel);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.close();
    }
}
