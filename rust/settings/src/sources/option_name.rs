//! Decides whether one of Keycloak's options is meant for Keypulse.
//!
//! Keycloak ignores an option that nothing reads, so a misspelt prefix would silently disable a route or a privacy
//! rule. An option that merely mentions Keypulse, such as a log level, must not stop start-up.

use once_cell::sync::Lazy;
use regex::Regex;
use strsim::osa_distance;

use crate::catalog::CATALOG;

pub const OPTION_PREFIX: &str = "spi-events-listener--keypulse--";
const LISTENER_ID: &str = "keypulse";

/// Keycloak's own switches for the listeners `keypulse` and `keypulse-global`, after the prefix.
const PROVIDER_SWITCHES: [&str; 3] = ["enabled", "global-enabled", "global--enabled"];

/// The first words of Keycloak's options that contain a free name: a log category, a data source, a header, or
/// the file name of a provider's jar.
const KEYCLOAK_FAMILIES: &[&str] =
    &["log", "db", "transaction", "tracing", "telemetry", "feature", "provider"];

/// The prefixes that are read. It is not anchored, because Keycloak keeps a file's byte order mark in the name.
static ACCEPTED_PREFIX: Lazy<Regex> = Lazy::new(|| {
    Regex::new(r"(?i-u)spi[-_.]+events[-_.]+listener[-_.]+keypulse[-_.]+").expect("the pattern is valid")
});

#[derive(Debug, PartialEq, Eq)]
pub enum OptionName<'a> {
    /// Keypulse reads it. `key` follows the prefix, and is as the operator typed it.
    Accepted { key: &'a str },
    /// It is meant for Keypulse, but its prefix is misspelt.
    Misspelt { key: String },
    /// It mentions Keypulse, and resembles neither our options nor Keycloak's.
    Unrecognized,
    /// It belongs to Keycloak or to another provider.
    Foreign,
}

impl<'a> OptionName<'a> {
    pub fn classify(name: &'a str) -> Self {
        if let Some(prefix) = ACCEPTED_PREFIX.find(name) {
            let key = &name[prefix.end()..];
            if PROVIDER_SWITCHES.contains(&normalize_key(key).as_str()) {
                return Self::Foreign;
            }
            return Self::Accepted { key };
        }
        // Quarkus lists a variable that has double underscores a second time, with quotation marks in its name.
        if name.contains('"') {
            return Self::Foreign;
        }
        classify_unread(&normalize_key(name.strip_prefix("kc.").unwrap_or(name)))
    }
}

/// The result has the same length as `key`, so that a family member's name can be cut from the typed key.
pub fn normalize_key(key: &str) -> String {
    key.to_ascii_lowercase().replace(['_', '.'], "-")
}

fn classify_unread(name: &str) -> OptionName<'static> {
    let Some((head, key)) = split_at_listener_id(name) else { return OptionName::Foreign };
    let first_word = head.split('-').next().unwrap_or_default();
    if KEYCLOAK_FAMILIES.contains(&first_word) {
        return OptionName::Foreign;
    }
    if resembles_spi_name(head) || (name.contains(LISTENER_ID) && CATALOG.resembles_key(key)) {
        OptionName::Misspelt { key: key.into() }
    } else if name.contains(LISTENER_ID) {
        OptionName::Unrecognized
    } else {
        OptionName::Foreign
    }
}

/// Returns the text before and after the listener's id, which may have one typing error.
fn split_at_listener_id(name: &str) -> Option<(&str, &str)> {
    let mut spellings = [LISTENER_ID, "key-pulse"].into_iter().chain(
        name.split('-')
            .filter(|word| word.len() <= LISTENER_ID.len() + 1 && osa_distance(word, LISTENER_ID) == 1),
    );
    let (head, key) = spellings.find_map(|spelling| name.split_once(spelling))?;
    Some((head.trim_matches('-'), key.trim_matches('-')))
}

fn resembles_spi_name(text: &str) -> bool {
    const MAX_TYPING_ERRORS: usize = 4;
    let letters = text.replace('-', "");
    letters.contains("listener") || osa_distance(&letters, "spieventslistener") <= MAX_TYPING_ERRORS
}
