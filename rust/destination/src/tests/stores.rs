use std::time::SystemTime;

use cms::cert::x509;
use cms::content_info::ContentInfo;
use der::pem::LineEnding;
use der::{Decode, Encode};
use keypulse_config::Secret;
use p12_keystore::{KeyStoreEntry, PrivateKey, PrivateKeyChain};

use super::pki::{Authority, Leaf, create_authority, create_store};
use crate::error::{DestinationError, ErrorKind};
use crate::host::LoadContext;
use crate::tls::{StoreConfig, StoreError, TlsConfig, TlsProvider, encode_pem, read_certificates};

const STORE_PASSWORD: &str = "store-password";
const KEY_PASSWORD: &str = "key-password";

fn create_protected_store(content: &[u8], passwords: &[&str]) -> StoreConfig {
    let passwords = passwords.iter().map(|&password| Secret::inline(password)).collect();
    StoreConfig { content: Secret::inline(content), passwords }
}

fn encode_pkcs12(entry: KeyStoreEntry) -> Vec<u8> {
    let mut store = p12_keystore::KeyStore::new();
    store.add_entry("entry", entry);
    store.writer(STORE_PASSWORD).encryption_iterations(1).mac_iterations(1).write().unwrap()
}

fn encode_pkcs12_identity(leaf: &Leaf, authority: &Authority) -> Vec<u8> {
    let key = PrivateKey::from_der(&leaf.key.serialize_der()).unwrap();
    let chain = [leaf.certificate.der(), authority.der()]
        .map(|der| p12_keystore::Certificate::from_der(der).unwrap());
    encode_pkcs12(KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new("id", key, chain)))
}

/// `authority` becomes a trusted certificate, and each of `keys` an entry with that alias.
fn encode_jks(authority: &Authority, keys: &[(&str, &Leaf)]) -> Vec<u8> {
    let convert = |der: &[u8]| jks::Certificate { cert_type: "X509".into(), content: der.into() };
    let creation_time = SystemTime::now();
    let mut store = jks::KeyStore::new();
    let entry = jks::TrustedCertificateEntry { creation_time, certificate: convert(authority.der()) };
    store.set_trusted_certificate_entry("ca", entry).unwrap();
    for (alias, leaf) in keys {
        let certificate_chain = vec![convert(leaf.certificate.der())];
        let entry =
            jks::PrivateKeyEntry { creation_time, private_key: leaf.key.serialize_der(), certificate_chain };
        store.set_private_key_entry(alias, entry, KEY_PASSWORD.as_bytes()).unwrap();
    }
    let mut bytes = Vec::new();
    store.store(&mut bytes, STORE_PASSWORD.as_bytes()).unwrap();
    bytes
}

#[test]
fn reads_certificates_from_every_format() {
    let authority = create_authority("ca", None);
    let der = authority.der();
    let pkcs7 = ContentInfo::try_from(x509::Certificate::from_der(der).unwrap()).unwrap().to_der().unwrap();
    let pkcs12 = encode_pkcs12(KeyStoreEntry::Certificate(p12_keystore::Certificate::from_der(der).unwrap()));
    let jks = encode_jks(&authority, &[]);
    for (format, store) in [
        ("PEM", create_store(authority.pem())),
        ("PEM from encode_pem", create_store(encode_pem(std::slice::from_ref(der)))),
        ("indented PEM", create_store(format!("\u{feff}{}", authority.pem().replace('\n', "\r\n  ")))),
        ("DER", create_store(der.to_vec())),
        ("PKCS#7 as PEM", create_store(der::pem::encode_string("PKCS7", LineEnding::LF, &pkcs7).unwrap())),
        ("PKCS#7", create_store(pkcs7)),
        ("PKCS#12", create_protected_store(&pkcs12, &[STORE_PASSWORD])),
        ("JKS", create_protected_store(&jks, &[STORE_PASSWORD])),
        ("JKS without password", create_store(jks)),
    ] {
        assert_eq!(read_certificates(&[store]).expect(format), std::slice::from_ref(der), "{format}");
    }
}

#[tokio::test]
async fn reads_identity_from_every_format() {
    let authority = create_authority("ca", None);
    let leaf = Leaf::issue("client", &authority);
    let other_leaf = Leaf::issue("other", &authority);
    let jks = encode_jks(&authority, &[("b", &other_leaf), ("a", &leaf)]);
    for (format, key_stores) in [
        ("PEM", vec![create_store(authority.pem() + &leaf.to_pem())]),
        (
            "PEM with key file",
            vec![
                create_store(leaf.certificate.pem() + &authority.pem()),
                create_store(leaf.key.serialize_pem()),
            ],
        ),
        (
            "PKCS#12",
            vec![create_protected_store(&encode_pkcs12_identity(&leaf, &authority), &[STORE_PASSWORD])],
        ),
        ("JKS", vec![create_protected_store(&jks, &[STORE_PASSWORD, KEY_PASSWORD])]),
    ] {
        let material =
            TlsProvider::new(TlsConfig { key_stores, ..TlsConfig::default() }).load().await.expect(format);
        let identity = material.identity.as_ref().unwrap();
        assert_eq!(identity.chain, [leaf.certificate.der().clone(), authority.der().clone()], "{format}");
        assert_eq!(identity.key.secret_der(), leaf.key.serialize_der(), "{format}");
    }
}

#[tokio::test]
async fn orders_chain_and_omits_unrelated_certificates() {
    let root = create_authority("root", None);
    let intermediate = create_authority("intermediate", Some(&root));
    let leaf = Leaf::issue("client", &intermediate);
    let pem =
        [root.pem(), create_authority("unrelated", None).pem(), leaf.to_pem(), intermediate.pem()].concat();
    let config = TlsConfig { key_stores: vec![create_store(pem)], ..TlsConfig::default() };
    let material = TlsProvider::new(config).load().await.unwrap();
    let expected = [leaf.certificate.der(), intermediate.der(), root.der()].map(Clone::clone);
    assert_eq!(material.identity.as_ref().unwrap().chain, expected);
}

#[tokio::test]
async fn rejects_unusable_key_stores() {
    let authority = create_authority("ca", None);
    let leaf = Leaf::issue("client", &authority);
    let jks = encode_jks(&authority, &[("a", &leaf)]);
    let pkcs12 = encode_pkcs12_identity(&leaf, &authority);
    for (store, expected) in [
        (create_store("not a store"), StoreError::Empty),
        (create_store("-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----"), StoreError::InvalidPem),
        (create_store(leaf.certificate.pem()), StoreError::NoPrivateKey),
        (create_store(authority.pem() + &leaf.key.serialize_pem()), StoreError::NoCertificateForKey),
        (create_store(leaf.to_pem().replace("PRIVATE", "ENCRYPTED PRIVATE")), StoreError::EncryptedPemKey),
        (create_protected_store(&pkcs12, &["wrong"]), StoreError::WrongPassword),
        (create_protected_store(&jks, &["wrong"]), StoreError::WrongPassword),
        (create_protected_store(&jks, &[STORE_PASSWORD]), StoreError::WrongKeyPassword),
        (create_protected_store(&jks, &["пароль"]), StoreError::NonLatin1Password),
    ] {
        let config = TlsConfig { key_stores: vec![store], ..TlsConfig::default() };
        let error = config.validate("tls-", &mut LoadContext::default()).unwrap_err();
        assert_eq!(error.to_string(), format!("tls-key-store: {expected}"));
        let error = TlsProvider::new(config).load().await.err();
        assert_eq!(
            error,
            Some(DestinationError::for_destination(ErrorKind::Tls, format!("key-store: {expected}")))
        );
    }
}
