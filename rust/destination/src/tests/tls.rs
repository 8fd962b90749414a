use std::sync::Arc;

use keypulse_config::Secret;
use rcgen::{CertificateParams, date_time_ymd};
use tokio::io::AsyncReadExt;

use super::pki::{Leaf, create_authority, create_store, trust};
use super::server::{MockServer, advance_clock, bind_without_listening};
use crate::error::{DestinationError, ErrorKind, ErrorScope};
use crate::host::{LoadContext, TRUST_ANCHORS};
use crate::http::{HttpClient, convert_error};
use crate::socket;
use crate::tls::{StoreConfig, TlsConfig, TlsProvider};

const HOST: &str = "127.0.0.1";

async fn request_over_socket(port: u16, tls: &TlsProvider) -> Result<(), DestinationError> {
    let (mut reader, mut writer) = socket::connect(HOST, port, Some(tls)).await?;
    socket::write_and_flush(&mut writer, b"GET / HTTP/1.1\r\n\r\n").await?;
    let mut response = String::new();
    reader.read_to_string(&mut response).await.map_err(socket::convert_io_error)?;
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    Ok(())
}

async fn request_over_http(port: u16, http: &HttpClient) -> Result<u16, DestinationError> {
    let request = http.get_client().await?.get(format!("https://{HOST}:{port}/marker"));
    Ok(request.send().await.map_err(convert_error)?.status().as_u16())
}

/// Asserts that `socket::connect` and `HttpClient` both fail with `expected`, or both succeed.
async fn assert_error_kind(port: u16, config: TlsConfig, expected: Option<ErrorKind>) {
    let tls = TlsProvider::new(config);
    let socket_error = request_over_socket(port, &tls).await.err();
    let http_error = request_over_http(port, &HttpClient::new(tls, false)).await.err();
    for error in [socket_error, http_error] {
        assert_eq!(error.as_ref().map(|error| error.kind), expected, "{error:?}");
        if let Some(error) = error {
            assert_eq!(error.scope, ErrorScope::Destination, "{error}");
            assert!(!error.message.contains("marker"), "{error}");
        }
    }
}

async fn start_server(leaf: &Leaf) -> MockServer {
    MockServer::start(Some(leaf.to_server_config(None))).await
}

#[tokio::test]
async fn verifies_issuer() {
    let authority = create_authority("ca", None);
    let server = start_server(&Leaf::issue(HOST, &authority)).await;
    assert_error_kind(server.port, trust(authority.pem()), None).await;

    let other = trust(create_authority("other", None).pem());
    assert_error_kind(server.port, other.clone(), Some(ErrorKind::TlsUnknownIssuer)).await;
    let without_hostname_check = TlsConfig { verifies_hostname: false, ..other.clone() };
    assert_error_kind(server.port, without_hostname_check, Some(ErrorKind::TlsUnknownIssuer)).await;
    assert_error_kind(server.port, TlsConfig { verifies_certificate: false, ..other }, None).await;
}

#[tokio::test]
async fn verifies_hostname() {
    let authority = create_authority("ca", None);
    let server = start_server(&Leaf::issue("other.invalid", &authority)).await;
    let config = trust(authority.pem());
    assert_error_kind(server.port, config.clone(), Some(ErrorKind::TlsHostnameMismatch)).await;
    let without_issuer_check = TlsConfig { verifies_certificate: false, ..config.clone() };
    assert_error_kind(server.port, without_issuer_check, Some(ErrorKind::TlsHostnameMismatch)).await;
    assert_error_kind(server.port, TlsConfig { verifies_hostname: false, ..config }, None).await;
}

#[tokio::test]
async fn accepts_intermediate_or_server_certificate_as_anchor() {
    let intermediate = create_authority("intermediate", Some(&create_authority("root", None)));
    let leaf = Leaf::issue(HOST, &intermediate);
    let server = start_server(&leaf).await;
    assert_error_kind(server.port, trust(intermediate.pem()), None).await;
    assert_error_kind(server.port, trust(leaf.certificate.pem()), None).await;
}

#[tokio::test]
async fn rejects_expired_certificate() {
    let authority = create_authority("ca", None);
    let mut parameters = CertificateParams::new([HOST.into()]).unwrap();
    parameters.not_after = date_time_ymd(2020, 1, 1);
    let server = start_server(&Leaf::issue_with(parameters, &authority)).await;
    assert_error_kind(server.port, trust(authority.pem()), Some(ErrorKind::Tls)).await;
}

#[tokio::test]
async fn presents_client_certificate() {
    let authority = create_authority("ca", None);
    let server =
        MockServer::start(Some(Leaf::issue(HOST, &authority).to_server_config(Some(&authority)))).await;
    let with_identity =
        |leaf: Leaf| TlsConfig { key_stores: vec![create_store(leaf.to_pem())], ..trust(authority.pem()) };
    assert_error_kind(server.port, with_identity(Leaf::issue("client", &authority)), None).await;

    assert_error_kind(server.port, trust(authority.pem()), Some(ErrorKind::Tls)).await;
    let untrusted_leaf = Leaf::issue("client", &create_authority("other", None));
    assert_error_kind(server.port, with_identity(untrusted_leaf), Some(ErrorKind::Tls)).await;
}

#[tokio::test]
async fn plain_text_server_is_protocol_error() {
    let server = MockServer::start(None).await;
    assert_error_kind(server.port, TlsConfig::default(), Some(ErrorKind::Protocol)).await;
}

#[tokio::test]
async fn refused_connection_is_connect_error() {
    let socket = bind_without_listening();
    assert_error_kind(socket.local_addr().unwrap().port(), TlsConfig::default(), Some(ErrorKind::Connect))
        .await;
}

#[tokio::test]
async fn http_client_follows_no_redirect() {
    let authority = create_authority("ca", None);
    let server = start_server(&Leaf::issue(HOST, &authority)).await;
    server.set_response(307, "");
    let http = HttpClient::new(TlsProvider::new(trust(authority.pem())), false);
    assert_eq!(request_over_http(server.port, &http).await, Ok(307));
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn reloads_changed_store() {
    let authority = create_authority("ca", None);
    let server = start_server(&Leaf::issue(HOST, &authority)).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, create_authority("old", None).pem()).unwrap();
    let trust_stores = vec![StoreConfig::without_password(Secret::File(file.path().into()))];
    let tls = TlsProvider::new(TlsConfig { trust_stores, ..TlsConfig::default() });
    let http = HttpClient::new(tls.clone(), false);
    assert_eq!(request_over_http(server.port, &http).await.unwrap_err().kind, ErrorKind::TlsUnknownIssuer);

    let material = tls.load().await.unwrap();
    advance_clock(2).await;
    assert!(Arc::ptr_eq(&material, &tls.load().await.unwrap()), "an unchanged store keeps its connections");

    std::fs::write(&file, "half written").unwrap();
    advance_clock(2).await;
    assert_eq!(request_over_http(server.port, &http).await.unwrap_err().kind, ErrorKind::Tls);

    std::fs::write(&file, authority.pem()).unwrap();
    assert_eq!(request_over_http(server.port, &http).await, Ok(200));
    assert_eq!(request_over_socket(server.port, &tls).await, Ok(()));

    file.close().unwrap();
    advance_clock(2).await;
    assert_eq!(request_over_socket(server.port, &tls).await.unwrap_err().kind, ErrorKind::InvalidSecret);
}

#[tokio::test]
async fn waits_for_trust_anchors_from_keycloak() {
    let authority = create_authority("ca", None);
    let server = start_server(&Leaf::issue(HOST, &authority)).await;
    let mut context = LoadContext::default();
    let trust_stores = vec![StoreConfig::without_password(context.request_trust_anchors())];
    let config = TlsConfig { trust_stores, ..TlsConfig::default() };
    config.validate("tls-", &mut context).unwrap();
    assert_error_kind(server.port, config.clone(), Some(ErrorKind::SecretNotSupplied)).await;
    context.runtime_secrets.supply(TRUST_ANCHORS, authority.pem().into());
    assert_error_kind(server.port, config, None).await;
}
