//! Provides a route's current credential.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use keypulse_config::Secret;
use secrecy::{ExposeSecret, SecretString};

use super::oauth::{OAuthClient, OAuthConfig};
use crate::error::{DestinationError, ErrorKind};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum AuthConfig {
    /// A client certificate, if the route has one, is the only authentication.
    #[default]
    None,
    Token(Secret),
    Basic {
        username: String,
        password: Secret,
    },
    OAuth(Box<OAuthConfig>),
}

/// Clones share the OAuth token.
#[derive(Clone)]
pub enum Authenticator {
    None,
    Token(Secret),
    Basic { username: String, password: Secret },
    OAuth(Arc<OAuthClient>),
}

#[derive(Clone, Debug)]
pub enum Credential {
    None,
    Token(SecretString),
    Basic { username: String, password: SecretString },
}

impl Authenticator {
    pub fn new(config: &AuthConfig) -> Self {
        match config.clone() {
            AuthConfig::None => Self::None,
            AuthConfig::Token(token) => Self::Token(token),
            AuthConfig::Basic { username, password } => Self::Basic { username, password },
            AuthConfig::OAuth(config) => Self::OAuth(Arc::new(OAuthClient::new(*config))),
        }
    }

    pub async fn fetch_credential(&self) -> Result<Credential, DestinationError> {
        Ok(match self {
            Self::None => Credential::None,
            Self::Token(token) => Credential::Token(token.read_text().await?),
            Self::Basic { username, password } => {
                Credential::Basic { username: username.clone(), password: password.read_text().await? }
            }
            Self::OAuth(client) => Credential::Token(client.fetch_token().await?.value),
        })
    }

    /// Call this when the server has rejected `credential`. An OAuth token is then requested anew.
    pub fn handle_rejection(&self, credential: &Credential) -> DestinationError {
        match (self, credential) {
            (Self::OAuth(client), _) => client.invalidate_token(),
            (_, Credential::Token(token)) if has_expired(token.expose_secret()) => {
                let message = "authentication failed, because the token has expired";
                return DestinationError::for_destination(ErrorKind::TokenExpired, message);
            }
            _ => {}
        }
        DestinationError::for_destination(ErrorKind::Unauthenticated, "authentication failed")
    }
}

impl Credential {
    /// The value of an HTTP `Authorization` header.
    pub fn to_authorization_header(&self) -> Option<SecretString> {
        match self {
            Self::None => None,
            Self::Token(token) => Some(format!("Bearer {}", token.expose_secret()).into()),
            Self::Basic { username, password } => {
                let encoded = STANDARD.encode(format!("{username}:{}", password.expose_secret()));
                Some(format!("Basic {encoded}").into())
            }
        }
    }
}

/// Servers do not say why they reject a token, but a JWT carries its expiry time.
fn has_expired(token: &str) -> bool {
    read_expiry_seconds(token).is_some_and(|expiry| expiry <= keypulse_event::current_time_millis() / 1000)
}

fn read_expiry_seconds(token: &str) -> Option<i64> {
    let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&payload).ok()?;
    claims["exp"].as_i64()
}
