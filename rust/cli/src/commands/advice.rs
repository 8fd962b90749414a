//! The step at which a check has failed, and what the operator can do about it.

use keypulse_destination::ErrorKind;
use serde::Serialize;

/// The serialized names are the values of `step` in `check --json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Address,
    #[serde(rename = "TLS")]
    Tls,
    #[serde(rename = "login")]
    Authentication,
    Topic,
    Message,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Tls => "TLS",
            Self::Authentication => "authentication",
            Self::Topic => "topic",
            Self::Message => "message",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Advice {
    pub step: Step,
    pub fix: &'static str,
}

impl Advice {
    pub const ENCODING: Self =
        Self { step: Step::Message, fix: "Correct the route's template-file, or its format options." };

    pub fn for_error(kind: ErrorKind) -> Self {
        let (step, fix) = match kind {
            ErrorKind::NameResolution => (Step::Address, "Check the host name in the url."),
            ErrorKind::Connect | ErrorKind::Timeout => (
                Step::Address,
                "Check the url, that the server is running and advertises a reachable address, and any firewall.",
            ),
            ErrorKind::Disconnected | ErrorKind::Protocol => (
                Step::Address,
                "Check the url's scheme and port: a TLS port needs a TLS scheme, and a plain port a plain scheme.",
            ),
            ErrorKind::Unavailable => (
                Step::Address,
                "The server is reachable, and reports an error. Check its health and its log.",
            ),
            ErrorKind::Throttled => (
                Step::Address,
                "The server is limiting the request rate. Try again later, or raise its limit.",
            ),
            ErrorKind::TlsUnknownIssuer => (
                Step::Tls,
                "Add the server's CA to Keycloak's conf/truststores and restart Keycloak, or set tls-trust-store.",
            ),
            ErrorKind::TlsHostnameMismatch => {
                (Step::Tls, "Use a host name from the server's certificate in the url.")
            }
            ErrorKind::Tls => (
                Step::Tls,
                "Check the server's certificate, and tls-key-store if the server requires a client certificate.",
            ),
            ErrorKind::InvalidSecret => {
                (Step::Authentication, "Check the secret's content, and that this user can read its file.")
            }
            ErrorKind::SecretNotSupplied => (
                Step::Authentication,
                "Only the running Keycloak has these credentials. Use keypulse status to see the route's state.",
            ),
            ErrorKind::TokenRequest => (
                Step::Authentication,
                "Check oauth-token-url, oauth-client-id and oauth-client-secret, and that the issuer is running \
                 and its CA is trusted.",
            ),
            ErrorKind::TokenExpired => (Step::Authentication, "Give the route a new token."),
            ErrorKind::Unauthenticated => {
                (Step::Authentication, "Check the route's token or api-key, or its username and password.")
            }
            ErrorKind::PermissionDenied => (
                Step::Topic,
                "Grant the route's identity the permission to look up the target and publish to it.",
            ),
            ErrorKind::NotFound => {
                (Step::Topic, "Create it on the server, or correct its name in the route's options.")
            }
            ErrorKind::PolicyViolation => {
                (Step::Topic, "Change the topic's policy on the server, or the route's options.")
            }
            ErrorKind::Invalid => {
                (Step::Topic, "Correct the route's topic or url, and the templates in its key and headers.")
            }
            ErrorKind::TooLarge => {
                (Step::Message, "Raise the server's size limit, or remove fields from the route's messages.")
            }
        };
        Self { step, fix }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_names_of_steps_are_stable() {
        let steps = [Step::Address, Step::Tls, Step::Authentication, Step::Topic, Step::Message];
        assert_eq!(json!(steps), json!(["address", "TLS", "login", "topic", "message"]));
    }
}
