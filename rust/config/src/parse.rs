//! Parsers for the basic value types.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use keypulse_event::spelling::{UnknownChoice, parse_choice};

use crate::error::ValueError;

/// Accepts the same spellings as Keycloak's own options.
pub fn parse_boolean(text: &str) -> Result<bool, UnknownChoice> {
    match text.to_lowercase().as_str() {
        "yes" | "on" | "y" | "t" | "1" => Ok(true),
        "no" | "off" | "n" | "f" | "0" => Ok(false),
        _ => parse_choice(text, "a boolean", &[("true", true), ("false", false)]),
    }
}

pub fn parse_integer(text: &str, range: RangeInclusive<u32>) -> Result<u32, ValueError> {
    match text.parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(ValueError::Integer { text: text.into(), min: *range.start(), max: *range.end() }),
    }
}

pub fn parse_duration(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, ValueError> {
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if range.contains(&duration) => Ok(duration),
        _ => Err(ValueError::Duration { text: text.into(), min: *range.start(), max: *range.end() }),
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn read_text_file(path: &Path) -> Result<String, ValueError> {
    let bytes =
        std::fs::read(path).map_err(|source| ValueError::UnreadableFile { path: path.into(), source })?;
    let (text, _encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        return Err(ValueError::NotUtf8 { path: path.into() });
    }
    Ok(text.into_owned())
}
