//! Recognizes secrets by their syntax, wherever they are in a text.

use std::borrow::Cow;

use aho_corasick::AhoCorasick;
use once_cell::sync::Lazy;
use regex::bytes::Regex;

/// Replaces a secret. Keycloak uses the same text.
pub const MASK: &str = "**********";

/// Each pattern, with the text that follows the mask. Group 1, if there is one, is kept before the mask.
///
/// Each runs as a pass of its own. In one alternation, a pattern that reads to the end of the text and then
/// fails would do so again after each match of another, which takes quadratic time. A new pattern must
/// likewise not read far past the end of its own matches, and needs a hint in [`may_contain_secret`].
const SECRET_PATTERNS: [(&str, &str); 7] = [
    // A PEM private key.
    (r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z0-9 ]+-----|$)", ""),
    // A JWT or JWE.
    (r"eyJ[\w-]{8,}(?:\.[\w-]*){2,4}", ""),
    // Base64 of a JKS or JCEKS key store.
    (r"(?:/u3\+7Q|zs7Ozg)AAAA[\w+/=\r\n]{40,}", ""),
    // Base64 of a DER private key (PKCS#8, PKCS#1, SEC 1) or a PKCS#12 key store.
    (
        r"\b(?:MI[I-L][\w+/]{2}[AQgw]IBA[ADQ]|MIG[\w+/]AgE[AB]|M[CDEFGH][\w+/]CAQ[AE]|MI[I-L][\w+/]{2}[AQgw]IBAz|MIACAQMw)[\w+/=\r\n-]{40,}",
        "",
    ),
    // A password in a URL's authority.
    (r"(://[^/?#@:\s]*:)[^/?#\s]+@", "@"),
    // A secret in a URL's query or fragment.
    (r"([?&;#][\w.-]*(?i:password|pwd|secret|token|token_hint|api[_-]?key)=)[^&;#\s]+", ""),
    // The value of an `Authorization` header.
    (r"(\bBearer )[\w+/.~=-]{20,}", ""),
];

/// Each compiled pattern, with its replacement.
static REPLACEMENTS: Lazy<[(Regex, String); SECRET_PATTERNS.len()]> = Lazy::new(|| {
    SECRET_PATTERNS.map(|(pattern, suffix)| {
        let regex = Regex::new(&format!("(?s-u){pattern}")).expect("the pattern is valid");
        let prefix = if regex.captures_len() > 1 { "${1}" } else { "" };
        (regex, format!("{prefix}{MASK}{suffix}"))
    })
});

/// Compiles the patterns now, so that the first request does not wait for it.
pub(super) fn compile_patterns() {
    Lazy::force(&REPLACEMENTS);
}

/// A fast test that is true for every text that one of the [`SECRET_PATTERNS`] matches.
pub(super) fn may_contain_secret(text: &[u8]) -> bool {
    static HINTS: Lazy<AhoCorasick> = Lazy::new(|| {
        AhoCorasick::new(["eyJ", "--B", "IBA", "AgE", "CAQ", "AAA", "Bearer "]).expect("the hints are few")
    });
    // Each hint contains `A`, `B` or `J`, and most text does not.
    memchr::memchr2(b'@', b'=', text).is_some()
        || (memchr::memchr3(b'A', b'B', b'J', text).is_some() && HINTS.is_match(text))
}

/// Returns `text` with its secrets masked, or `None` if it has none.
pub(super) fn mask_secrets(text: &str) -> Option<String> {
    if !may_contain_secret(text.as_bytes()) {
        return None;
    }
    let mut masked: Option<Vec<u8>> = None;
    for (regex, replacement) in REPLACEMENTS.iter() {
        let current = masked.as_deref().unwrap_or(text.as_bytes());
        if let Cow::Owned(replaced) = regex.replace_all(current, replacement.as_bytes()) {
            masked = Some(replaced);
        }
    }
    masked.map(|masked| String::from_utf8_lossy(&masked).into_owned())
}
