use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::excerpt::{KnownSecrets, MAX_EXCERPT_BYTES, MAX_RESPONSE_BYTES, create_excerpt};

fn create_excerpt_without(secret: &str, body: &str) -> String {
    let mut secrets = KnownSecrets::default();
    secrets.add_secret(secret);
    create_excerpt(body.as_bytes(), true, &secrets)
}

#[test]
fn keeps_ordinary_reasons() {
    for body in ["", "unknown field: emial", r#"{"error":"invalid","fields":["a","b"]}"#, "<h1>Größe</h1>"]
    {
        assert_eq!(create_excerpt_without("hunter2", body), body);
    }
}

#[test]
fn removes_control_characters() {
    let excerpt = create_excerpt_without("hunter2", " a\r\n\tb\u{1b}[0m\u{202e}\u{2028}c\u{85}h\0u\0nter2 ");
    assert_eq!(excerpt, "a b[0m c **********");
}

#[test]
fn masks_own_secret_in_any_spelling() {
    for (secret, body, expected) in [
        ("pw", "got pw here", "got ********** here"),
        ("0123456789abcdef", "got 0123456789... here", "got **********... here"),
        ("a&b\"c", r#"{"got": "a\u0026b\"c"}"#, r#"{"got":"**********"}"#),
        ("a/b c", "got a%2Fb%20c", "got **********"),
        ("pässwörd-1", "got pässwörd-1.", "got **********."),
    ] {
        assert_eq!(create_excerpt_without(secret, body), expected);
    }
}

#[test]
fn masks_other_secrets_by_name_and_shape() {
    for (body, expected) in [
        ("Authorization: Basic bWFya2Vy\r\nHost: a", "Authorization: ********** Host: a"),
        ("url: x\nX-Api-Key = marker", "url: x X-Api-Key = **********"),
        (
            r#"{"headers":{"authorization":"marker"},"a":1}"#,
            r#"{"headers":{"authorization":"**********"},"a":1}"#,
        ),
        (r#"cut: {"password": "mar\"ker", "a": 1"#, r#"cut: {"password": "**********", "a": 1"#),
        ("{'client_secret': 'marker', 'a': 1}", "{'client_secret': '**********', 'a': 1}"),
        ("cut: {\"credentials\": [\n{\"value\": \"marker\"", "cut: {\"credentials\": **********"),
        ("bad eyJhbGciOiJub25lIn0.bWFya2Vy.c2ln here", "bad ********** here"),
        ("at postgres://app:marker@db/x", "at postgres://app:**********@db/x"),
    ] {
        assert_eq!(create_excerpt_without("hunter2", body), expected);
    }
}

#[test]
fn truncates_at_character_boundary() {
    let excerpt = create_excerpt_without("hunter2", &format!("a{}", "é".repeat(1000)));
    assert_eq!(excerpt, format!("a{}...", "é".repeat(255)));
}

#[test]
fn hides_secret_at_end_of_incomplete_body() {
    let secret = "ZYXWVUTSRQPONM";
    let mut secrets = KnownSecrets::default();
    secrets.add_secret(secret);
    for length in 1..=secret.len() {
        let body = format!("the value is wrong, got {}", &secret[..length]);
        let excerpt = create_excerpt(body.as_bytes(), false, &secrets);
        assert!(excerpt.starts_with("the value is") && excerpt.ends_with("..."), "{excerpt}");
        assert!(!excerpt.contains('Z'), "{excerpt}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn is_bounded_printable_and_without_secret(
        before in r#"(token|[:="'\\{\[ \n]|.){0,300}"#,
        secret in "[A-Z0-9]{6,40}",
        after in prop::collection::vec(any::<u8>(), 0..MAX_RESPONSE_BYTES / 16),
        is_complete: bool,
    ) {
        let mut secrets = KnownSecrets::default();
        secrets.add_secret(&secret);
        let excerpt = create_excerpt(&[before.as_bytes(), secret.as_bytes(), &after].concat(), is_complete, &secrets);
        prop_assert!(excerpt.len() <= MAX_EXCERPT_BYTES + "...".len());
        prop_assert!(!excerpt.contains(char::is_control));
        prop_assert!(!excerpt.contains(&secret[..6]));
    }
}
