use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::signature::{create_signature_headers, derive_keys};

fn sign(secrets: &[&str], header: &str) -> String {
    let secrets: Vec<_> = secrets.iter().map(|&secret| secret.into()).collect();
    let headers = create_signature_headers(&secrets, "id", 1_700_000_000, b"{}").unwrap();
    headers.into_iter().find(|(name, _)| *name == header).unwrap().1
}

/// The expected values come from Python's `hmac` module.
#[test]
fn matches_reference_signatures() {
    assert_eq!(
        sign(&["whsec_c2VjcmV0"], "webhook-signature"),
        "v1,GBemBzTgbKoVEGKycqyY3615LbdJbhFLE1oQk+zZ+lo="
    );
    assert_eq!(
        sign(&["c2VjcmV0"], "webhook-signature"),
        "v1,zTK+bT/3/pKEJ3m8PQB8qG1+Wh/KZsW+hICmxEMiPfo= v1,GBemBzTgbKoVEGKycqyY3615LbdJbhFLE1oQk+zZ+lo="
    );
    assert_eq!(
        sign(&["c2VjcmV0", "other"], "x-webhook-signature"),
        "sha256=40673a9454fab6e2c96f1cf230ed0220c7779745910563db0211f73e24f82a6a"
    );
}

#[test]
fn current_secret_signs_first() {
    let expected =
        [sign(&["new1"], "webhook-signature"), sign(&["whsec_b2xk"], "webhook-signature")].join(" ");
    assert_eq!(sign(&["new1", "whsec_b2xk"], "webhook-signature"), expected);
}

#[test]
fn skips_characters_that_are_not_base64() {
    assert_eq!(derive_keys("c2Vj-cmV0_!").unwrap(), [&b"c2Vj-cmV0_!"[..], b"secret"]);
    assert_eq!(derive_keys("c2VjcmV0x").unwrap(), [&b"c2VjcmV0x"[..], b"secret"]);
    assert_eq!(derive_keys("-x-").unwrap(), [b"-x-"]);
}

#[test]
fn ignores_unused_bits() {
    assert_eq!(derive_keys("abc").unwrap(), [&b"abc"[..], &[0x69, 0xb7]]);
    assert_eq!(derive_keys("abd").unwrap(), [&b"abd"[..], &[0x69, 0xb7]]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn decodes_base64_with_or_without_prefix_and_padding(key in prop::collection::vec(any::<u8>(), 1..70)) {
        let padded = STANDARD.encode(&key);
        for encoded in [&padded, padded.trim_end_matches('=')] {
            prop_assert_eq!(derive_keys(&format!("whsec_{encoded}")).unwrap(), [&key[..]]);
            prop_assert_eq!(derive_keys(encoded).unwrap(), [encoded.as_bytes(), &key]);
        }
    }
}
