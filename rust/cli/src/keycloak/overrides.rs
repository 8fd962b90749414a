//! Options that the command gets from `--set` or from its environment.

use std::collections::BTreeMap;

use crate::error::CommandError;

/// Maps a normalized key to the digest of its value.
pub type OptionDigests = BTreeMap<String, String>;

/// The sources whose options must equal those of a running server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OverrideScope {
    Arguments,
    /// For a request whose result depends on the routes' options.
    ArgumentsAndEnvironment,
}

pub struct Override {
    pub key: String,
    pub value: String,
}

impl Override {
    pub fn parse(text: &str) -> Result<Self, CommandError> {
        // The error does not quote the text, which may be a secret.
        let (key, value) = text.split_once('=').ok_or(CommandError::MalformedOverride)?;
        let key = key.trim().to_owned();
        if value.trim().is_empty() {
            // The loader would skip an empty value, and use that of the file.
            return Err(CommandError::EmptyOverride { key });
        }
        Ok(Self { key, value: value.into() })
    }

    /// Whether it sets the option `key`, with or without the prefix and in any spelling that Keycloak accepts.
    pub fn sets_option(&self, key: &str) -> bool {
        let normalized = self.key.to_ascii_lowercase().replace(['_', '.'], "-");
        match normalized.split_once("-keypulse-") {
            Some((_, unprefixed)) => unprefixed.trim_start_matches('-') == key,
            None => normalized == key,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_every_spelling_of_a_key() {
        let sets_url = |text| Override::parse(text).unwrap().sets_option("url");
        for text in
            [" URL =a=b", "spi-events-listener--keypulse--url=a", "spi-events-listener-keypulse-url=a"]
        {
            assert!(sets_url(text), "{text}");
        }
        for text in ["route-a-url=a", "oauth-token-url=a", "kete.url=a"] {
            assert!(!sets_url(text), "{text}");
        }
    }

    #[test]
    fn rejects_missing_and_empty_values() {
        assert!(matches!(Override::parse("url"), Err(CommandError::MalformedOverride)));
        assert!(matches!(Override::parse("url= "), Err(CommandError::EmptyOverride { .. })));
    }
}
