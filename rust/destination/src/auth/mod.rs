//! Authentication with a token, a password or OAuth 2.0 client credentials.

mod authenticator;
mod oauth;

pub use authenticator::{AuthConfig, Authenticator, Credential};
pub use oauth::{AccessToken, OAUTH_MARKER, OAuthClient, OAuthConfig};
