//! What loading a configuration collects for the Java side.

use std::collections::BTreeSet;

use keypulse_config::{RuntimeSecrets, Secret};
use serde::Serialize;

/// The name under which Java supplies the CAs that Keycloak trusts, as PEM.
pub const TRUST_ANCHORS: &str = "trust-anchors";

/// A confidential client of this Keycloak, which Java creates if it is missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InternalClient {
    pub realm: String,
    pub client_id: String,
    /// The name under which Java supplies the client's secret.
    #[serde(rename = "supply")]
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostRequirements {
    pub needs_trust_anchors: bool,
    pub internal_clients: Vec<InternalClient>,
    /// The clients as which routes request tokens.
    pub oauth_client_ids: BTreeSet<String>,
}

/// Shared by the parsers of all routes during one load.
#[derive(Default)]
pub struct LoadContext {
    pub runtime_secrets: RuntimeSecrets,
    pub requirements: HostRequirements,
    /// Complete sentences, which start-up and `keypulse check` show.
    pub warnings: Vec<String>,
}

impl LoadContext {
    pub fn request_trust_anchors(&mut self) -> Secret {
        self.requirements.needs_trust_anchors = true;
        self.runtime_secrets.request(TRUST_ANCHORS)
    }

    pub fn request_client_secret(&mut self, realm: &str, client_id: &str) -> Secret {
        let secret_name = format!("client {client_id} of {realm}");
        let secret = self.runtime_secrets.request(&secret_name);
        let client = InternalClient { realm: realm.into(), client_id: client_id.into(), secret_name };
        self.requirements.internal_clients.push(client);
        secret
    }
}
