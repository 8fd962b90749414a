//! Signs a request in two ways: as Standard Webhooks specifies, and with a plain HMAC of the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use keypulse_config::{ExposeSecret, SecretString};
use ring::hmac;

const SECRET_PREFIX: &str = "whsec_";

/// Like most verifiers, this ignores the unused bits of the last character.
const UNPADDED_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::RequireNone)
        .with_decode_allow_trailing_bits(true),
);

#[derive(Debug, thiserror::Error)]
#[error("a secret that starts with whsec_ must continue in base64")]
pub struct InvalidSigningSecret;

/// The keys that a Standard Webhooks receiver may have derived from `secret`.
///
/// With the prefix, the secret is base64. Without it, a receiver either uses the secret's bytes, or passes it as
/// text to a verifier library, which decodes it as base64 all the same. Each key gets a signature.
pub fn derive_keys(secret: &str) -> Result<Vec<Vec<u8>>, InvalidSigningSecret> {
    if let Some(encoded) = secret.strip_prefix(SECRET_PREFIX) {
        let key = UNPADDED_BASE64.decode(encoded.trim_end_matches('=')).map_err(|_| InvalidSigningSecret)?;
        return Ok(vec![key]);
    }
    let mut keys = vec![secret.as_bytes().to_vec()];
    if let Some(decoded_key) = decode_leniently(secret) {
        keys.push(decoded_key);
    }
    Ok(keys)
}

/// For valid base64, all verifier libraries derive this key. Other text is either rejected by a library, or
/// decoded without the characters that are not base64, as in Python, PHP and Ruby.
fn decode_leniently(secret: &str) -> Option<Vec<u8>> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let mut encoded: Vec<u8> = secret.bytes().filter(is_base64).collect();
    // A last group of one character holds less than a byte.
    if encoded.len() % 4 == 1 {
        encoded.pop();
    }
    UNPADDED_BASE64.decode(encoded).ok().filter(|key| !key.is_empty())
}

/// The names and values of the signature headers. `secrets` starts with the current one.
pub fn create_signature_headers(
    secrets: &[SecretString],
    message_id: &str,
    timestamp_seconds: i64,
    body: &[u8],
) -> Result<Vec<(&'static str, String)>, InvalidSigningSecret> {
    let Some(current_secret) = secrets.first() else { return Ok(Vec::new()) };
    let signed_prefix = format!("{message_id}.{timestamp_seconds}.");
    let mut signatures = Vec::new();
    for secret in secrets {
        for key in derive_keys(secret.expose_secret())? {
            let tag = compute_hmac(&key, &[signed_prefix.as_bytes(), body]);
            signatures.push(format!("v1,{}", STANDARD.encode(tag)));
        }
    }
    let body_tag = compute_hmac(current_secret.expose_secret().as_bytes(), &[body]);
    Ok(vec![
        ("webhook-id", message_id.into()),
        ("webhook-signature", signatures.join(" ")),
        ("webhook-timestamp", timestamp_seconds.to_string()),
        ("x-webhook-signature", format!("sha256={}", encode_hex(body_tag.as_ref()))),
    ])
}

fn compute_hmac(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    for part in parts {
        context.update(part);
    }
    context.sign()
}

pub fn encode_hex(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles.map(|nibble| char::from(DIGITS[usize::from(nibble)])).collect()
}
