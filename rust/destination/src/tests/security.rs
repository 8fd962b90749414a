use keypulse_config::{ConfigError, Secret, Values};

use crate::auth::AuthConfig;
use crate::host::LoadContext;
use crate::security::SecurityConfig;

const OAUTH_CLIENT: &str = "oauth-client-id=a\noauth-client-secret=b";

fn parse(options: &str, uses_tls: bool) -> Result<SecurityConfig, ConfigError> {
    SecurityConfig::parse(&Values::from_lines(options), uses_tls, &mut LoadContext::default())
}

#[test]
fn selects_authentication_method() {
    assert_eq!(parse("", false).unwrap().auth, AuthConfig::None);
    assert_eq!(parse("token=t", false).unwrap().auth, AuthConfig::Token(Secret::inline("t")));
    let expected = AuthConfig::Basic { username: "a".into(), password: Secret::inline("") };
    assert_eq!(parse("username=a", false).unwrap().auth, expected);
    let config = parse(&format!("oauth-token-url=http://localhost\n{OAUTH_CLIENT}"), false).unwrap();
    assert!(matches!(config.auth, AuthConfig::OAuth(_)));
}

#[test]
fn rejects_conflicting_and_incomplete_options() {
    for (options, key) in [
        ("token=t\nusername=a", "username"),
        ("password=b", "password"),
        ("oauth-token-url=ftp://localhost", "oauth-token-url"),
        ("oauth-token-url=http://localhost\noauth-client-id=a", "oauth-client-secret"),
        ("tls-trust-store-password=a", "tls-trust-store-password"),
        ("tls-key-password=a", "tls-key-password"),
    ] {
        assert_eq!(parse(options, true).unwrap_err().key, key);
    }
}

#[test]
fn reads_tls_options_only_if_tls_is_used() {
    for (uses_tls, token_scheme, is_read) in
        [(false, "http", false), (true, "http", true), (false, "https", true)]
    {
        let options =
            format!("tls-verify-hostname=false\noauth-token-url={token_scheme}://localhost\n{OAUTH_CLIENT}");
        let values = Values::from_lines(&options);
        let mut context = LoadContext::default();
        SecurityConfig::parse(&values, uses_tls, &mut context).unwrap();
        assert_eq!(values.unread_keys().count(), usize::from(!is_read));
        assert_eq!(context.warnings.len(), usize::from(is_read));
        assert_eq!(context.requirements.needs_trust_anchors, is_read);
    }
}
