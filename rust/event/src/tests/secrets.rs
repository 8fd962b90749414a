use proptest::prelude::*;
use serde_json::{Value, json};

use super::fixtures::{
    create_config, create_user_event, format_document, generate_document, redact_representation,
};
use crate::secrets::{MASK, SecretRedactor, WITHHELD};
use crate::{Event, Pairs};

#[test]
fn masks_by_name_and_by_pattern() {
    let jwt = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln";
    for (json, expected) in [
        (
            json!({"config": {"bindCredential": ["x"], "secret.key": "x"}}),
            json!({"config": {"bindCredential": [MASK], "secret.key": MASK}}),
        ),
        (
            json!([{"credentials": [{"type": "password", "value": "x"}]}]),
            json!([{"credentials": [{"type": "password", "value": MASK}]}]),
        ),
        (json!({"CLIENT_SECRET": 1234, "card-PIN": "1"}), json!({"CLIENT_SECRET": MASK, "card-PIN": MASK})),
        (json!({"pairwiseSubAlgorithmSalt": "x"}), json!({"pairwiseSubAlgorithmSalt": MASK})),
        (json!({"note": format!("use {jwt} here")}), json!({"note": format!("use {MASK} here")})),
        (json!({"a": "-----BEGIN EC PRIVATE KEY-----\nx\n-----END EC PRIVATE KEY-----"}), json!({"a": MASK})),
        (
            json!({"url": "ldap://u:x@h/?api_key=x&b=1"}),
            json!({"url": format!("ldap://u:{MASK}@h/?api_key={MASK}&b=1")}),
        ),
        (
            json!({"jwks": r#"{"kty":"RSA","n":"n","d":"x"}"#}),
            json!({"jwks": format!(r#"{{"kty":"RSA","n":"n","d":"{MASK}"}}"#)}),
        ),
    ] {
        assert_eq!(
            serde_json::from_str::<Value>(&redact_representation(&json.to_string())).unwrap(),
            expected
        );
    }
    assert_eq!(redact_representation(r#"{"pass\u0077ord":"x"}"#), format!(r#"{{"pass\u0077ord":"{MASK}"}}"#));
    assert_eq!(redact_representation("password=x"), WITHHELD);
}

#[test]
fn keeps_fields_that_only_describe_secrets() {
    let json = json!({
        "actionTokenGeneratedByUserLifespan.reset-credentials": "60", "token_id": "1", "accessTokenLifespan": 300, "passwordPolicy": "length(8)", "resetPasswordAllowed": true,
        "clientRoles": {"my-token": ["admin"]}, "roles": {"client": {"my-secret": [{"name": "admin"}]}},
        "access.token.claim": "true", "requiredCredentials": ["password"], "clientSecret": "${vault.name}",
        "certificate": "-----BEGIN CERTIFICATE-----\nMIIC\n-----END CERTIFICATE-----", "tokenUrl": "https://h/token",
    });
    assert_eq!(redact_representation(&json.to_string()), json.to_string());
}

#[test]
fn masks_authorization_header() {
    let json = json!({"attributes": {"ssf.stream.delivery.authorizationHeader": "Basic eDp5"}});
    assert_eq!(redact_representation(&json.to_string()), json.to_string().replace("Basic eDp5", MASK));
    let redactor = SecretRedactor::default();
    assert_eq!(redactor.redact_text("use Bearer made-up-opaque-123456"), Some(format!("use Bearer {MASK}")));
    assert_eq!(redactor.redact_text("Bearer token required"), None);
    assert!(redactor.is_secret_name("X-Api-Key") && !redactor.is_secret_name("Accept"));
}

#[test]
fn masks_only_secret_details() {
    let harmless =
        [("age_of_refresh_token", "12"), ("logout_triggered_by_action_token", "reset-credentials")];
    let details = Pairs::encode(&harmless);
    assert_eq!(SecretRedactor::default().redact(&create_user_event("LOGOUT", &details)), None);

    let details = Pairs::encode(&[harmless[0], ("refresh_token", "x")]);
    let snapshot = SecretRedactor::default().redact(&create_user_event("LOGOUT", &details)).unwrap();
    let expected = Pairs::encode(&[harmless[0], ("refresh_token", MASK)]);
    assert_eq!(Event::parse(&snapshot).unwrap(), create_user_event("LOGOUT", &expected));
}

#[test]
fn masks_base64_keys_and_key_stores() {
    for prefix in ["MIIEvQIBAD", "MHcCAQE", "/u3+7QAAAA", "zs7OzgAAAA"] {
        let text = format!("key {prefix}{} end", "a".repeat(40));
        assert_eq!(SecretRedactor::default().redact_text(&text), Some(format!("key {MASK} end")));
    }
}

proptest! {
    #![proptest_config(create_config(3000))]

    #[test]
    fn masks_at_any_depth_and_changes_nothing_else(document in generate_document(), is_pretty: bool) {
        let text = format_document(&document, is_pretty);
        prop_assert_eq!(redact_representation(&text), text.replace("marker", MASK));
    }
}
