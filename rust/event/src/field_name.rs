//! Compares field names without case and punctuation: `client.secret` and `clientSecret` are equal.

/// Writes the normalized `name` to `buffer`: ASCII letters in lower case, digits, and non-ASCII bytes.
pub(crate) fn normalize_into<'a>(name: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    buffer.reserve(name.len());
    for byte in name {
        if byte.is_ascii_alphanumeric() || !byte.is_ascii() {
            buffer.push(byte.to_ascii_lowercase());
        }
    }
    buffer
}

pub(crate) fn normalize(name: &str) -> Vec<u8> {
    let mut buffer = Vec::new();
    normalize_into(name.as_bytes(), &mut buffer);
    buffer
}

pub(crate) fn has_any_suffix(name: &[u8], suffixes: &[&str]) -> bool {
    // The last byte rules out most suffixes without a call to `memcmp`.
    suffixes
        .iter()
        .map(|suffix| suffix.as_bytes())
        .any(|suffix| suffix.last() == name.last() && name.ends_with(suffix))
}
