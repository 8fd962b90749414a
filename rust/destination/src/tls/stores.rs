//! Reads certificates and keys from the formats that `keytool` and `openssl` write.

use std::collections::BTreeSet;

use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use der::asn1::OctetString;
use der::pem::LineEnding;
use der::{Any, Decode, Encode};
use keypulse_config::Secret;
use p12_keystore::{Certificate, Pkcs12Archive};
use pkcs12::pfx::Pfx;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};

use super::error::StoreError;

const JKS_MAGIC: &[u8] = &[0xfe, 0xed, 0xfe, 0xed];

/// Certificates and optionally a key, as PEM, DER, PKCS#7, PKCS#12 or JKS. The content identifies the format.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreConfig {
    pub content: Secret,
    /// Tried in order.
    pub passwords: Vec<Secret>,
}

impl StoreConfig {
    pub fn without_password(content: Secret) -> Self {
        Self { content, passwords: Vec::new() }
    }
}

pub struct Identity {
    /// The leaf certificate comes first.
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

pub fn read_certificates(stores: &[StoreConfig]) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    Ok(StoreContent::read_all(stores)?.certificates)
}

pub(super) fn read_identity(stores: &[StoreConfig]) -> Result<Option<Identity>, StoreError> {
    if stores.is_empty() {
        return Ok(None);
    }
    StoreContent::read_all(stores)?.into_identity().map(Some)
}

pub fn encode_pem(certificates: &[CertificateDer]) -> String {
    let encode =
        |certificate: &CertificateDer| der::pem::encode_string("CERTIFICATE", LineEnding::LF, certificate);
    certificates.iter().flat_map(encode).collect()
}

#[derive(Default)]
struct StoreContent {
    certificates: Vec<CertificateDer<'static>>,
    keys: Vec<PrivateKeyDer<'static>>,
    /// Why a key could not be decrypted. That is no error in a trust store.
    key_error: Option<StoreError>,
}

impl StoreContent {
    fn read_all(stores: &[StoreConfig]) -> Result<Self, StoreError> {
        let mut content = Self::default();
        for store in stores {
            let mut passwords =
                store.passwords.iter().map(Secret::read_text_blocking).collect::<Result<Vec<_>, _>>()?;
            if passwords.is_empty() {
                passwords.push(SecretString::default());
            }
            let previous_count = content.entry_count();
            content.decode(store.content.read_bytes_blocking()?.expose_secret(), &passwords)?;
            if content.entry_count() == previous_count {
                return Err(content.key_error.unwrap_or(StoreError::Empty));
            }
        }
        Ok(content)
    }

    fn entry_count(&self) -> usize {
        self.certificates.len() + self.keys.len()
    }

    fn decode(&mut self, bytes: &[u8], passwords: &[SecretString]) -> Result<(), StoreError> {
        if bytes.starts_with(JKS_MAGIC) {
            self.decode_jks(bytes, passwords)
        } else if let Ok(pfx) = Pfx::from_der(bytes) {
            self.decode_pkcs12(&pfx, passwords)
        } else if let Ok(info) = ContentInfo::from_der(bytes) {
            self.decode_pkcs7(&info)
        } else if Certificate::from_der(bytes).is_ok() {
            self.certificates.push(bytes.to_vec().into());
            Ok(())
        } else {
            self.decode_pem(&String::from_utf8_lossy(bytes))
        }
    }

    fn decode_pem(&mut self, text: &str) -> Result<(), StoreError> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let text: String = lines.flat_map(|line| [line.trim(), "\n"]).collect();
        if text.contains("ENCRYPTED") {
            self.key_error = Some(StoreError::EncryptedPemKey);
        } else {
            self.keys.extend(PrivateKeyDer::pem_slice_iter(text.as_bytes()).flatten());
        }
        if let Ok(("PKCS7", der)) = der::pem::decode_vec(text.as_bytes()) {
            return self.decode(&der, &[]);
        }
        for certificate in CertificateDer::pem_slice_iter(text.as_bytes()) {
            self.certificates.push(certificate.map_err(|_| StoreError::InvalidPem)?);
        }
        Ok(())
    }

    fn decode_pkcs7(&mut self, info: &ContentInfo) -> Result<(), StoreError> {
        let signed_data: SignedData = info.content.decode_as()?;
        for choice in signed_data.certificates.iter().flat_map(|set| set.0.iter()) {
            if let CertificateChoices::Certificate(certificate) = choice {
                self.certificates.push(certificate.to_der()?.into());
            }
        }
        Ok(())
    }

    fn decode_jks(&mut self, bytes: &[u8], passwords: &[SecretString]) -> Result<(), StoreError> {
        // The jks crate treats each byte of a password as one Java character.
        let latin1_passwords: Vec<_> = passwords.iter().filter_map(encode_latin1).collect();
        let are_all_latin1 = latin1_passwords.len() == passwords.len();
        let explain_error = |error| if are_all_latin1 { error } else { StoreError::NonLatin1Password };
        let mut store = jks::KeyStore::new();
        let is_verified = latin1_passwords.iter().any(|password| store.load(bytes, password).is_ok());
        // Certificates are not encrypted. Java also reads them unverified when it is given no password.
        if !is_verified && !latin1_passwords.iter().any(Vec::is_empty) {
            return Err(explain_error(StoreError::WrongPassword));
        }
        // Sorted, so that the same one of several keys is the first at each start.
        for alias in BTreeSet::from_iter(store.aliases()) {
            let chain = match store.get_trusted_certificate_entry(&alias) {
                Ok(entry) => vec![entry.certificate],
                Err(_) => store.get_private_key_entry_certificate_chain(&alias).unwrap_or_default(),
            };
            self.certificates.extend(chain.into_iter().map(|certificate| certificate.content.into()));
            let key_entry = latin1_passwords
                .iter()
                .find_map(|password| store.get_private_key_entry(&alias, password).ok());
            if let Some(entry) = key_entry {
                self.keys.push(PrivatePkcs8KeyDer::from(entry.private_key).into());
            } else if store.is_private_key_entry(&alias) {
                self.key_error = Some(explain_error(StoreError::WrongKeyPassword));
            }
        }
        Ok(())
    }

    /// Decrypts each safe separately, since a key may have another password than the certificates.
    fn decode_pkcs12(&mut self, pfx: &Pfx, passwords: &[SecretString]) -> Result<(), StoreError> {
        for safe in Vec::<ContentInfo>::from_der(pfx.auth_safe.content.value())? {
            let content = Any::encode_from(&OctetString::new(vec![safe].to_der()?)?)?;
            let auth_safe = ContentInfo { content_type: pfx.auth_safe.content_type, content };
            let single_safe = Pfx { version: pfx.version, auth_safe, mac_data: None }.to_der()?;
            let archive = passwords
                .iter()
                .find_map(|password| Pkcs12Archive::from_pkcs12(&single_safe, password.expose_secret()).ok())
                .ok_or(StoreError::WrongPassword)?;
            for bag in &archive.certs {
                self.certificates.push(bag.cert.as_der().to_vec().into());
            }
            for bag in &archive.keys {
                self.keys.push(PrivatePkcs8KeyDer::from(bag.key.as_der().to_vec()).into());
            }
        }
        Ok(())
    }

    /// Takes the first key and builds its chain. Stores keep certificates in any order.
    fn into_identity(self) -> Result<Identity, StoreError> {
        let Self { mut certificates, keys, key_error } = self;
        let key = keys.into_iter().next().ok_or(key_error.unwrap_or(StoreError::NoPrivateKey))?;
        let signer = rustls::crypto::ring::sign::any_supported_type(&key)?;
        let matches_key = |certificate: &CertificateDer<'static>| {
            CertifiedKey::new(vec![certificate.clone()], signer.clone()).keys_match().is_ok()
        };
        let leaf_index = certificates.iter().position(matches_key).ok_or(StoreError::NoCertificateForKey)?;
        let mut chain = vec![certificates.remove(leaf_index)];
        while let Some(issuer_index) =
            certificates.iter().position(|candidate| is_issuer(candidate, &chain[chain.len() - 1]))
        {
            chain.push(certificates.remove(issuer_index));
        }
        Ok(Identity { chain, key })
    }
}

fn encode_latin1(text: &SecretString) -> Option<Vec<u8>> {
    text.expose_secret().chars().map(|character| character.try_into().ok()).collect()
}

fn is_issuer(candidate: &[u8], subject: &[u8]) -> bool {
    let (Ok(candidate), Ok(subject)) = (Certificate::from_der(candidate), Certificate::from_der(subject))
    else {
        return false;
    };
    subject.issuer() != subject.subject() && subject.issuer() == candidate.subject()
}
