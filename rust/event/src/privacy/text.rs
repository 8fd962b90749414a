//! Finds and removes personal data inside a text. Each function reads the text once.

use std::borrow::Cow;
use std::net::IpAddr;

pub(super) fn strip_query_and_fragment(url: &str) -> &str {
    url.find(['?', '#']).map_or(url, |index| &url[..index])
}

/// Removes the query and the fragment of each absolute URL in `text`.
pub(super) fn strip_url_parameters(text: &str) -> Cow<'_, str> {
    if memchr::memchr2(b'?', b'#', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut stripped = String::with_capacity(text.len());
    for chunk in text.split_inclusive(char::is_whitespace) {
        let word = chunk.trim_end();
        let is_url = word.contains("://") || word.starts_with('/');
        stripped.push_str(if is_url { strip_query_and_fragment(word) } else { word });
        stripped.push_str(&chunk[word.len()..]);
    }
    stripped.into()
}

/// Whether `text` has `@`, plain or percent-encoded, between two letters or digits.
pub(super) fn contains_email_address(text: &str) -> bool {
    memchr::memchr2_iter(b'@', b'%', text.as_bytes()).any(|index| {
        let (before, rest) = text.split_at(index);
        let after = rest.strip_prefix('@').or(rest.strip_prefix("%40"));
        before.ends_with(char::is_alphanumeric)
            && after.is_some_and(|after| after.starts_with(char::is_alphanumeric))
    })
}

/// The /24 or /48 network of an address, or `None` for other text, as from a malformed proxy header.
pub(super) fn shorten_ip_address(address: &str) -> Option<String> {
    let network = match address.parse::<IpAddr>().ok()?.to_canonical() {
        IpAddr::V4(address) => IpAddr::V4((address.to_bits() & !0xff).into()),
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() & (!0 << 80)).into()),
    };
    Some(network.to_string())
}
