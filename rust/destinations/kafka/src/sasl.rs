//! Selects the SASL mechanism for a route's credentials.

use keypulse_config::{ExposeSecret, Secret};
use keypulse_destination::auth::AuthConfig;
use keypulse_event::spelling::{UnknownChoice, parse_choice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaslMechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
    Gssapi,
}

#[derive(Debug, thiserror::Error)]
pub enum SaslError {
    #[error(transparent)]
    UnknownMechanism(#[from] UnknownChoice),
    #[error("GSSAPI requires a build with the Cargo feature \"gssapi\"")]
    GssapiNotBuilt,
    #[error("GSSAPI reads its password only from password-file")]
    GssapiInlinePassword,
    #[error("this mechanism requires a token or an OAuth client")]
    MissingToken,
    #[error("this mechanism requires a username")]
    MissingUsername,
}

impl SaslMechanism {
    /// Validates the mechanism `name` against `auth`. Without a name, `auth` determines the mechanism.
    pub fn select(name: Option<&str>, auth: &AuthConfig) -> Result<Option<Self>, SaslError> {
        let mechanism = name.map(Self::parse).transpose()?;
        match (mechanism, auth) {
            (None, AuthConfig::None) => Ok(None),
            (Some(Self::Gssapi), _) if !cfg!(feature = "gssapi") => Err(SaslError::GssapiNotBuilt),
            (Some(Self::Gssapi), AuthConfig::Basic { password: Secret::Inline(password), .. })
                if !password.expose_secret().is_empty() =>
            {
                Err(SaslError::GssapiInlinePassword)
            }
            (None | Some(Self::OAuthBearer), AuthConfig::Token(_) | AuthConfig::OAuth(_)) => {
                Ok(Some(Self::OAuthBearer))
            }
            (Some(Self::OAuthBearer), _) => Err(SaslError::MissingToken),
            (_, AuthConfig::Basic { .. }) => Ok(Some(mechanism.unwrap_or(Self::Plain))),
            _ => Err(SaslError::MissingUsername),
        }
    }

    fn parse(name: &str) -> Result<Self, UnknownChoice> {
        let mechanisms = [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer, Self::Gssapi];
        let mut choices = mechanisms.map(|mechanism| (mechanism.name(), mechanism)).to_vec();
        choices.push(("OAUTH", Self::OAuthBearer));
        parse_choice(name, "a SASL mechanism", &choices)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
            Self::Gssapi => "GSSAPI",
        }
    }
}
