//! Receives the callbacks of one librdkafka producer: errors, token requests and delivery reports.

use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keypulse_config::{ExposeSecret, SecretString};
use keypulse_destination::auth::{Authenticator, Credential};
use keypulse_destination::{DestinationError, ErrorKind};
use keypulse_event::current_time_millis;
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::client::{ClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tracing::debug;

use crate::attempt::{DeliveryStatus, DeliveryToken};
use crate::error::{convert_client_error, extract_code, shorten_reason};

/// librdkafka requests a token from a file again before this time has passed.
const FILE_TOKEN_LIFETIME: Duration = Duration::from_secs(300);

pub(crate) struct CallbackContext {
    authenticator: Authenticator,
    runtime: Handle,
    /// The result of librdkafka's last token request.
    last_token: Mutex<Result<Credential, DestinationError>>,
    last_error: Mutex<Option<DestinationError>>,
    has_authentication_failed: AtomicBool,
    pub all_brokers_down: Notify,
    pub error_reported: Notify,
}

impl CallbackContext {
    pub fn new(authenticator: Authenticator) -> Self {
        Self {
            authenticator,
            runtime: Handle::current(),
            last_token: Mutex::new(Ok(Credential::None)),
            last_error: Mutex::default(),
            has_authentication_failed: AtomicBool::new(false),
            all_brokers_down: Notify::new(),
            error_reported: Notify::new(),
        }
    }

    /// librdkafka would replace a rejected token only shortly before it expires.
    pub fn has_rejected_token(&self) -> bool {
        let uses_token = matches!(self.authenticator, Authenticator::Token(_) | Authenticator::OAuth(_));
        uses_token && self.has_authentication_failed.load(Relaxed)
    }

    /// Why no broker has answered.
    pub fn connection_error(&self) -> DestinationError {
        let last_error = self.last_error.lock().clone();
        last_error.unwrap_or_else(|| {
            DestinationError::for_destination(ErrorKind::Timeout, "timeout: no broker has answered in time")
        })
    }

    fn convert_authentication_error(&self, reason: &str) -> DestinationError {
        match &*self.last_token.lock() {
            Ok(credential) => {
                let mut error = self.authenticator.handle_rejection(credential);
                error.message = format!("{}: {}", error.message, shorten_reason(reason));
                error
            }
            Err(token_error) => token_error.clone(),
        }
    }

    /// Returns the token and its remaining lifetime.
    fn fetch_token_blocking(&self) -> Result<(SecretString, Duration), DestinationError> {
        match &self.authenticator {
            Authenticator::OAuth(client) => {
                let token = self.runtime.block_on(client.fetch_token())?;
                let lifetime = token.remaining_lifetime();
                Ok((token.value, lifetime))
            }
            Authenticator::Token(token) => Ok((token.read_text_blocking()?, FILE_TOKEN_LIFETIME)),
            Authenticator::None | Authenticator::Basic { .. } => {
                Err(DestinationError::for_destination(ErrorKind::InvalidSecret, "the route has no token"))
            }
        }
    }
}

impl ClientContext for CallbackContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    /// With the property `debug`, these lines can contain credentials. Errors also arrive in `error`.
    fn log(&self, _level: RDKafkaLogLevel, _facility: &str, _message: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let code = extract_code(&error);
        debug!(?code, reason = shorten_reason(reason), "librdkafka reported an error");
        match code {
            RDKafkaErrorCode::AllBrokersDown => self.all_brokers_down.notify_waiters(),
            RDKafkaErrorCode::Authentication => {
                self.has_authentication_failed.store(true, Relaxed);
                *self.last_error.lock() = Some(self.convert_authentication_error(reason));
            }
            _ => *self.last_error.lock() = Some(convert_client_error(code, reason)),
        }
        // A fatal error arrives with the code of its cause, so the waiters must query the producer.
        self.error_reported.notify_waiters();
    }

    /// Runs on the producer's polling thread.
    fn generate_oauth_token(&self, _config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        match self.fetch_token_blocking() {
            Ok((token, lifetime)) => {
                *self.last_token.lock() = Ok(Credential::Token(token.clone()));
                let lifetime_millis = i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX);
                Ok(OAuthToken {
                    token: token.expose_secret().into(),
                    principal_name: "keypulse".into(),
                    lifetime_ms: current_time_millis().saturating_add(lifetime_millis),
                })
            }
            Err(error) => {
                *self.last_token.lock() = Err(error.clone());
                Err(error.into())
            }
        }
    }
}

impl ProducerContext for CallbackContext {
    type DeliveryOpaque = Box<DeliveryToken>;

    fn delivery(&self, result: &DeliveryResult, token: Box<DeliveryToken>) {
        match result {
            Ok(message) => {
                self.has_authentication_failed.store(false, Relaxed);
                token.report_status(DeliveryStatus::Stored { partition: message.partition() });
            }
            Err((error, _)) => token.report_status(DeliveryStatus::Failed(extract_code(error))),
        }
    }
}
