//! Certificates for tests.

use std::sync::Arc;

use keypulse_config::Secret;
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::tls::{StoreConfig, TlsConfig};

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct Leaf {
    pub certificate: Certificate,
    pub key: KeyPair,
}

/// Without `issuer`, it is a root.
pub fn create_authority(name: &str, issuer: Option<&Authority>) -> Authority {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    match issuer {
        Some(issuer) => CertifiedIssuer::signed_by(parameters, key, issuer).unwrap(),
        None => CertifiedIssuer::self_signed(parameters, key).unwrap(),
    }
}

pub fn create_store(content: impl Into<Vec<u8>>) -> StoreConfig {
    StoreConfig::without_password(Secret::inline(content))
}

pub fn trust(pem: String) -> TlsConfig {
    TlsConfig { trust_stores: vec![create_store(pem)], ..TlsConfig::default() }
}

impl Leaf {
    pub fn issue(host: &str, issuer: &Authority) -> Self {
        Self::issue_with(CertificateParams::new([host.into()]).unwrap(), issuer)
    }

    pub fn issue_with(parameters: CertificateParams, issuer: &Authority) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { certificate: parameters.signed_by(&key, issuer).unwrap(), key }
    }

    pub fn to_pem(&self) -> String {
        self.certificate.pem() + &self.key.serialize_pem()
    }

    /// With `client_authority`, the server requires a client certificate from it.
    pub fn to_server_config(&self, client_authority: Option<&Authority>) -> ServerConfig {
        #[expect(deprecated, reason = "the client uses this provider too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match client_authority {
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add(authority.der().clone()).unwrap();
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der());
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.certificate.der().clone()], key.into())
            .unwrap()
    }
}
