use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use keypulse_config::{ExposeSecret, Secret};

use super::pki::{Leaf, create_authority, trust};
use super::server::{MockServer, advance_clock};
use crate::auth::{AuthConfig, Authenticator, OAUTH_MARKER, OAuthClient, OAuthConfig};
use crate::error::{DestinationError, ErrorKind, ErrorScope};
use crate::host::{LoadContext, TRUST_ANCHORS};
use crate::tls::TlsConfig;

fn create_config(server: &MockServer) -> OAuthConfig {
    let url = format!("http://127.0.0.1:{}/token", server.port).parse().unwrap();
    let secret = Secret::inline("marker &");
    let config = OAuthConfig::new(url, "a:b", secret, TlsConfig::default(), &mut LoadContext::default());
    OAuthConfig { uses_proxy: false, ..config }
}

fn set_token(server: &MockServer, token: &str, lifetime_seconds: u64) {
    server.set_response(200, &format!(r#"{{"access_token": "{token}", "expires_in": {lifetime_seconds}}}"#));
}

async fn fetch_token(client: &OAuthClient) -> Result<String, DestinationError> {
    Ok(client.fetch_token().await?.value.expose_secret().into())
}

#[tokio::test]
async fn sends_client_credentials() {
    let server = MockServer::start(None).await;
    set_token(&server, "first", 300);
    let config =
        OAuthConfig { scope: Some("x y".into()), audience: Some("z".into()), ..create_config(&server) };
    fetch_token(&OAuthClient::new(config)).await.unwrap();

    let request = &server.requests()[0];
    assert!(request.starts_with("POST /token "), "{request}");
    assert!(request.contains(&format!("authorization: Basic {}\r\n", STANDARD.encode("a%3Ab:marker+%26"))));
    assert!(request.contains(&format!("x-keypulse-token-request: {}\r\n", *OAUTH_MARKER)));
    assert!(request.ends_with("\r\n\r\ngrant_type=client_credentials&scope=x+y&audience=z"), "{request}");
}

#[tokio::test]
async fn concurrent_callers_share_one_request() {
    let server = MockServer::start(None).await;
    set_token(&server, "first", 300);
    let client = OAuthClient::new(create_config(&server));
    for token in join_all((0..10).map(|_| fetch_token(&client))).await {
        assert_eq!(token.unwrap(), "first");
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn renews_before_expiry() {
    for (expires_in, renewal_seconds) in [("300", 270), ("\"300\"", 270), ("20", 10), ("null", 3570)] {
        let server = MockServer::start(None).await;
        server.set_response(200, &format!(r#"{{"access_token": "first", "expires_in": {expires_in}}}"#));
        let client = OAuthClient::new(create_config(&server));
        fetch_token(&client).await.unwrap();
        set_token(&server, "second", 300);
        advance_clock(renewal_seconds - 5).await;
        assert_eq!(fetch_token(&client).await.unwrap(), "first", "{expires_in}");
        advance_clock(5).await;
        assert_eq!(fetch_token(&client).await.unwrap(), "second", "{expires_in}");
    }
}

#[tokio::test]
async fn failed_renewal_keeps_valid_token_and_backs_off() {
    let server = MockServer::start(None).await;
    set_token(&server, "first", 300);
    let client = OAuthClient::new(create_config(&server));
    fetch_token(&client).await.unwrap();
    server.set_response(503, "");
    for (seconds, expected_request_count) in [(270, 2), (5, 3)] {
        advance_clock(seconds).await;
        for _ in 0..10 {
            assert_eq!(fetch_token(&client).await.unwrap(), "first");
        }
        assert_eq!(server.requests().len(), expected_request_count);
    }

    advance_clock(25).await;
    assert_eq!(fetch_token(&client).await.unwrap_err().kind, ErrorKind::TokenRequest);
    set_token(&server, "second", 300);
    assert_eq!(fetch_token(&client).await.unwrap(), "second");
}

#[tokio::test]
async fn rejection_replaces_token_unless_it_is_new() {
    let server = MockServer::start(None).await;
    set_token(&server, "first", 300);
    let authenticator = Authenticator::new(&AuthConfig::OAuth(Box::new(create_config(&server))));
    let mut credential = authenticator.fetch_credential().await.unwrap();
    set_token(&server, "second", 300);
    for (seconds, expected) in [(0, "Bearer first"), (5, "Bearer second")] {
        advance_clock(seconds).await;
        assert_eq!(authenticator.clone().handle_rejection(&credential).kind, ErrorKind::Unauthenticated);
        credential = authenticator.fetch_credential().await.unwrap();
        assert_eq!(credential.to_authorization_header().unwrap().expose_secret(), expected);
    }
    advance_clock(5).await;
    authenticator.fetch_credential().await.unwrap();
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn error_names_cause_without_secrets() {
    let server = MockServer::start(None).await;
    let client = OAuthClient::new(create_config(&server));
    for (status, body, cause) in [
        (
            401,
            r#"{"error": "invalid_client", "error_description": "marker"}"#,
            "401 Unauthorized (invalid_client)",
        ),
        (200, "<html>marker</html>", "200 OK, without a token"),
        (200, r#"{"access_token": ""}"#, "200 OK, without a token"),
        (500, r#"{"access_token": "marker"}"#, "500 Internal Server Error, without a token"),
        (400, r#"{"error": "two\nlines"}"#, "400 Bad Request (twolines)"),
    ] {
        server.set_response(status, body);
        let expected =
            format!("no OAuth token from http://127.0.0.1:{}: the response is {cause}", server.port);
        let expected = DestinationError::for_destination(ErrorKind::TokenRequest, expected);
        assert_eq!(fetch_token(&client).await, Err(expected));
    }
}

#[tokio::test]
async fn silent_endpoint_times_out() {
    let server = MockServer::start(None).await;
    server.stop_responding();
    let client =
        OAuthClient::new(OAuthConfig { timeout: Duration::from_millis(50), ..create_config(&server) });
    let error = fetch_token(&client).await.unwrap_err();
    assert_eq!((error.kind, error.scope), (ErrorKind::TokenRequest, ErrorScope::Destination));
}

/// Otherwise the last of N callers would wait for N timeouts.
#[tokio::test]
async fn concurrent_callers_share_one_failure() {
    let server = MockServer::start(None).await;
    server.set_response(503, "");
    let client = OAuthClient::new(create_config(&server));
    for result in join_all((0..10).map(|_| fetch_token(&client))).await {
        assert_eq!(result.unwrap_err().kind, ErrorKind::TokenRequest);
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn uses_trust_anchors_and_client_secret_from_keycloak() {
    let keycloak_authority = create_authority("keycloak", None);
    let server =
        MockServer::start(Some(Leaf::issue("127.0.0.1", &keycloak_authority).to_server_config(None))).await;
    set_token(&server, "first", 300);
    let url = format!("https://127.0.0.1:{}/token", server.port).parse().unwrap();
    let mut context = LoadContext::default();
    let secret = context.request_client_secret("master", "a");
    let config =
        OAuthConfig::new(url, "a", secret, trust(create_authority("broker", None).pem()), &mut context);
    let client = OAuthClient::new(OAuthConfig { uses_proxy: false, ..config });
    context.runtime_secrets.supply(TRUST_ANCHORS, keycloak_authority.pem().into());
    assert_eq!(fetch_token(&client).await.unwrap_err().kind, ErrorKind::SecretNotSupplied);

    context.runtime_secrets.supply(&context.requirements.internal_clients[0].secret_name, b"secret".into());
    assert_eq!(fetch_token(&client).await.unwrap(), "first");
}

#[tokio::test]
async fn reports_expired_static_token() {
    let create_jwt =
        |expiry: i64| format!("e30.{}.", URL_SAFE_NO_PAD.encode(format!(r#"{{"exp": {expiry}}}"#)));
    for (token, expected) in [
        (create_jwt(1), ErrorKind::TokenExpired),
        (create_jwt(i64::MAX), ErrorKind::Unauthenticated),
        ("opaque".into(), ErrorKind::Unauthenticated),
    ] {
        let authenticator = Authenticator::new(&AuthConfig::Token(Secret::inline(token)));
        let credential = authenticator.fetch_credential().await.unwrap();
        assert_eq!(authenticator.handle_rejection(&credential).kind, expected);
    }
}
