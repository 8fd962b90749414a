//! Writes a template's values so that they stay data in the body's language.

use std::borrow::Cow;

use base64::Engine;
use keypulse_event::template::{Escape, write_single_line};
use keypulse_event::{NOT_UNRESERVED, json};
use minijinja::Value;
use minijinja::value::ValueKind;
use percent_encoding::utf8_percent_encode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escaping {
    /// A whole JSON value: a string has its own quotes.
    JsonValue,
    /// The inside of a JSON string. A map or a list is written as a whole JSON value.
    Json,
    Xml,
    Url,
    Csv,
    Base64,
    SingleLine,
    None,
}

/// The template filters that override the content type's escaping.
pub(super) const ESCAPING_FILTERS: [(&str, Escaping); 6] = [
    ("json", Escaping::Json),
    ("xml", Escaping::Xml),
    ("url", Escaping::Url),
    ("csv", Escaping::Csv),
    ("base64", Escaping::Base64),
    ("raw", Escaping::None),
];

impl Escaping {
    pub(super) fn for_content_type(content_type: &str) -> Self {
        const KEYWORDS: [(&str, Escaping); 6] = [
            ("json", Escaping::JsonValue),
            ("yaml", Escaping::JsonValue),
            ("xml", Escaping::Xml),
            ("html", Escaping::Xml),
            ("urlencoded", Escaping::Url),
            ("csv", Escaping::Csv),
        ];
        let content_type = content_type.to_lowercase();
        let found = KEYWORDS.into_iter().find(|(keyword, _)| content_type.contains(keyword));
        found.map_or(Self::SingleLine, |(_, escaping)| escaping)
    }

    /// The name of the template filter that applies this escaping.
    pub fn filter_name(self) -> Option<&'static str> {
        ESCAPING_FILTERS.iter().find(|(_, escaping)| *escaping == self).map(|(name, _)| *name)
    }

    pub(super) fn apply(self, value: &Value) -> String {
        match self {
            Self::JsonValue => format_json(value),
            Self::Json if is_collection(value) => format_json(value),
            Self::Json => apply_escape(|text, buffer| json::write_escaped(buffer, text), &format_text(value)),
            Self::SingleLine => apply_escape(write_single_line, &format_text(value)),
            Self::Xml => escape_xml(&format_text(value)),
            Self::Url => utf8_percent_encode(&format_text(value), NOT_UNRESERVED).to_string(),
            Self::Csv => escape_csv(&format_text(value)),
            Self::Base64 => base64::engine::general_purpose::STANDARD.encode(&*format_text(value)),
            Self::None => format_text(value).into(),
        }
    }
}

fn is_collection(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Map | ValueKind::Seq | ValueKind::Iterable)
}

fn format_json(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_else(|_| "null".into())
}

/// A missing value is empty. A map or a list is JSON, not MiniJinja's Python-like notation.
fn format_text(value: &Value) -> Cow<'_, str> {
    match value.as_str() {
        Some(text) => text.into(),
        None if matches!(value.kind(), ValueKind::Undefined | ValueKind::None) => "".into(),
        None if is_collection(value) => format_json(value).into(),
        None => value.to_string().into(),
    }
}

fn apply_escape(escape: Escape, text: &str) -> String {
    let mut buffer = Vec::new();
    escape(text.as_bytes(), &mut buffer);
    String::from_utf8_lossy(&buffer).into_owned()
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&apos;")
        // XML 1.0 cannot express the other control characters.
        .replace(|character: char| character < ' ' && !matches!(character, '\t' | '\n' | '\r'), "\u{fffd}")
}

fn escape_csv(text: &str) -> String {
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}
