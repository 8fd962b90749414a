//! Turns a response body into the reason that a dead letter shows.
//!
//! The excerpt is one line of bounded length. It is cut only after redaction, so no cut can hide a secret from
//! the search. Each step is linear in the size of the response.

use std::collections::HashSet;

use keypulse_event::NOT_UNRESERVED;
use keypulse_event::secrets::{MASK, SecretRedactor};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use url::Url;

/// How much of a response is searched.
pub const MAX_RESPONSE_BYTES: usize = 8 << 10;
pub const MAX_EXCERPT_BYTES: usize = 512;
/// Any run of so many bytes of a secret is masked, since a server may shorten, wrap or escape what it echoes.
const FRAGMENT_BYTES: usize = 8;
/// Shorter header and query values, such as `1`, are taken to be no secrets.
const MIN_VALUE_BYTES: usize = 4;

/// The route's own secrets, as the fragments to search for.
#[derive(Default)]
pub struct KnownSecrets {
    fragments: HashSet<Vec<u8>>,
}

impl KnownSecrets {
    pub fn add_secret(&mut self, secret: &str) {
        if secret.is_empty() {
            return;
        }
        let json_string = serde_json::Value::from(secret).to_string();
        let json_escaped = &json_string[1..json_string.len() - 1];
        let percent_encoded = utf8_percent_encode(secret, NOT_UNRESERVED).to_string();
        for spelling in [secret, json_escaped, &percent_encoded] {
            for fragment in spelling.as_bytes().windows(FRAGMENT_BYTES.min(spelling.len())) {
                self.fragments.insert(fragment.to_vec());
            }
        }
    }

    /// A server may echo the value without its authentication scheme, such as `Basic`.
    pub fn add_header_value(&mut self, value: &str) {
        self.add_possible_secret(value);
        if let Some((_scheme, credentials)) = value.split_once(' ') {
            self.add_possible_secret(credentials);
        }
    }

    /// Many services put their secret in the path or in the query.
    pub fn add_url(&mut self, url: &Url) {
        let path_and_query = &url[url::Position::BeforePath..url::Position::AfterQuery];
        self.add_possible_secret(path_and_query);
        self.add_possible_secret(&percent_decode_str(path_and_query).decode_utf8_lossy());
        for (_name, value) in url.query_pairs() {
            self.add_possible_secret(&value);
        }
    }

    fn add_possible_secret(&mut self, value: &str) {
        if value.len() >= MIN_VALUE_BYTES {
            self.add_secret(value);
        }
    }

    /// For each byte of `text`, whether it is part of a fragment.
    fn mark_fragments(&self, text: &str) -> Vec<bool> {
        let mut is_secret = vec![false; text.len()];
        for length in 1..=FRAGMENT_BYTES {
            for (start, window) in text.as_bytes().windows(length).enumerate() {
                if self.fragments.contains(window) {
                    is_secret[start..start + length].fill(true);
                }
            }
        }
        is_secret
    }
}

/// `is_complete` says whether `body` is the whole response body.
pub fn create_excerpt(body: &[u8], is_complete: bool, known_secrets: &KnownSecrets) -> String {
    let redactor = SecretRedactor::default();
    let mut text = normalize_text(body);
    // This comes first, since masking a part of a JWT or of a field's name would hide it from the redactor.
    if let Some(redacted) = redactor.redact_text(&text) {
        text = redacted;
    }
    let mut is_secret = known_secrets.mark_fragments(&text);
    mark_named_secrets(&text, &redactor, &mut is_secret);
    if !is_complete {
        // The end may be the start of a secret that is too short to match a fragment.
        text.truncate(text.floor_char_boundary(text.len().saturating_sub(FRAGMENT_BYTES)));
    }
    let masked = apply_mask(&text, &is_secret);
    let mut excerpt = masked.split_whitespace().collect::<Vec<_>>().join(" ");
    if excerpt.len() > MAX_EXCERPT_BYTES || (!is_complete && !excerpt.is_empty()) {
        excerpt.truncate(excerpt.floor_char_boundary(MAX_EXCERPT_BYTES));
        excerpt.push_str("...");
    }
    excerpt
}

/// Removes optional JSON escapes and the characters that do not print, both of which could disguise a secret.
fn normalize_text(body: &[u8]) -> String {
    let mut text = match serde_json::from_slice::<serde_json::Value>(body) {
        Ok(json) => json.to_string(),
        Err(_) => String::from_utf8_lossy(body).into_owned(),
    };
    text.retain(|character| {
        character.is_whitespace() || !(character.is_control() || is_format_control(character))
    });
    text
}

/// Zero-width characters, and those that change the direction of text.
fn is_format_control(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Marks the values of `name: value` and `name=value` where the name is that of a secret. This covers echoed
/// headers and JSON that is cut off, in which the redactor finds no fields.
fn mark_named_secrets(text: &str, redactor: &SecretRedactor, is_secret: &mut [bool]) {
    let is_name_character = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    let mut position = 0;
    while let Some(offset) = text[position..].find([':', '=']) {
        let before_separator = text[position..position + offset].trim_end_matches([' ', '"', '\'', '\\']);
        let name = &before_separator[before_separator.trim_end_matches(is_name_character).len()..];
        position += offset + 1;
        if redactor.is_secret_name(name) {
            let value = find_value(&text[position..]);
            is_secret[position + value.start..position + value.end].fill(true);
            position += value.end;
        }
    }
}

/// The value at the start of `text`: a quoted string, or else the rest of the line. An object or an array may
/// span lines, so it extends to the end.
fn find_value(text: &str) -> std::ops::Range<usize> {
    let start = text.len() - text.trim_start().len();
    let bytes = text.as_bytes();
    match bytes.get(start) {
        Some(b'{' | b'[') | None => start..text.len(),
        Some(&quote @ (b'"' | b'\'')) => {
            let mut end = start + 1;
            while end < bytes.len() && bytes[end] != quote {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            start + 1..end.min(bytes.len())
        }
        Some(_) => start..text[start..].find('\n').map_or(text.len(), |length| start + length),
    }
}

/// Replaces each run of secret bytes by one mask. White space before it stays.
fn apply_mask(text: &str, is_secret: &[bool]) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut is_in_secret = false;
    for (index, character) in text.char_indices() {
        let was_in_secret = is_in_secret;
        let is_marked = is_secret[index..index + character.len_utf8()].contains(&true);
        is_in_secret = is_marked && (was_in_secret || !character.is_whitespace());
        if !is_in_secret {
            masked.push(character);
        } else if !was_in_secret {
            masked.push_str(MASK);
        }
    }
    masked
}
