//! Parses Java properties files. No error quotes a line, because it may hold a secret.

use std::collections::BTreeMap;

use java_properties::PropertiesIter;

/// What may follow a backslash, besides another backslash or the end of the line.
const ESCAPED_CHARS: [char; 10] = [' ', ':', '=', '#', '!', 't', 'n', 'r', 'f', 'u'];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PropertiesError {
    #[error("line {line_number} is not a valid property")]
    InvalidLine { line_number: usize },
    #[error("line {line_number} has a backslash that escapes nothing. Write it twice")]
    StrayBackslash { line_number: usize },
}

/// Parses as Keycloak parses `keycloak.conf`.
pub fn parse_properties(text: &str) -> Result<BTreeMap<String, String>, PropertiesError> {
    let mut properties = BTreeMap::new();
    let mut lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    let result = lines.read_into(|name, value| {
        properties.insert(name.trim().to_owned(), value);
    });
    match result {
        Ok(()) => Ok(properties),
        Err(error) => Err(PropertiesError::InvalidLine { line_number: error.line_number().unwrap_or(1) }),
    }
}

/// Also rejects a backslash that the format would drop, which would change a pattern or a password.
pub fn parse_strict_properties(text: &str) -> Result<BTreeMap<String, String>, PropertiesError> {
    match text.lines().position(has_stray_backslash) {
        Some(index) => Err(PropertiesError::StrayBackslash { line_number: index + 1 }),
        None => parse_properties(text),
    }
}

fn has_stray_backslash(line: &str) -> bool {
    if line.trim_start().starts_with(['#', '!']) {
        return false;
    }
    let mut texts_after_backslash = line.split(r"\\").flat_map(|part| part.split('\\').skip(1));
    texts_after_backslash.any(|text| !text.is_empty() && !text.starts_with(ESCAPED_CHARS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_backslash_that_would_be_dropped() {
        assert_eq!(parse_strict_properties("# a\\w\na=b\\\\w\\\n  c").unwrap()["a"], "b\\wc");
        let error = parse_strict_properties("a=b\nc=regex:\\w").unwrap_err();
        assert!(error.to_string().starts_with("line 2 has a backslash"));
    }
}
