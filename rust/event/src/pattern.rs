//! Case-insensitive patterns over one value, such as a realm's name or an event's type.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use icu_normalizer::ComposingNormalizerBorrowed;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("a \"!\" has no name after it")]
    EmptyGlob,
    #[error("{glob:?} is not a valid pattern: {reason}")]
    InvalidGlob { glob: String, reason: String },
    #[error("{expression:?} is not a regular expression that Keypulse can run: {reason}")]
    InvalidRegex { expression: String, reason: String },
}

/// A compiled matcher that is compared and printed by its source text.
#[derive(Clone)]
pub struct Compiled<M> {
    sources: Vec<String>,
    matcher: Box<M>,
}

impl<M> PartialEq for Compiled<M> {
    fn eq(&self, other: &Self) -> bool {
        self.sources == other.sources
    }
}

impl<M> Eq for Compiled<M> {}

impl<M> fmt::Debug for Compiled<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.sources.fmt(formatter)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Pattern {
    #[default]
    Anything,
    Globs(Compiled<GlobSet>),
    Regex(Compiled<fancy_regex::Regex>),
    Not(Box<Pattern>),
    AnyOf(Vec<Pattern>),
    AllOf(Vec<Pattern>),
}

impl Pattern {
    /// Builds a pattern from `(is_negated, glob)` items. Negated items alone match every other value.
    pub fn from_items<'a>(items: impl IntoIterator<Item = (bool, &'a str)>) -> Result<Self, PatternError> {
        let mut included = Vec::new();
        let mut excluded = Vec::new();
        for (is_negated, glob) in items {
            if is_negated { excluded.push(glob) } else { included.push(glob) }
        }
        let mut parts = Vec::new();
        if !included.is_empty() {
            parts.push(Self::from_globs(included)?);
        }
        if !excluded.is_empty() {
            parts.push(Self::from_globs(excluded)?.negate());
        }
        Ok(if parts.is_empty() { Self::Anything } else { Self::AllOf(parts) })
    }

    /// Builds a pattern that matches if any of `globs` does.
    pub fn from_globs<'a>(globs: impl IntoIterator<Item = &'a str>) -> Result<Self, PatternError> {
        let sources: Vec<String> = globs.into_iter().map(Into::into).collect();
        let invalid = |glob: &str, error: globset::Error| PatternError::InvalidGlob {
            glob: glob.into(),
            reason: error.kind().to_string(),
        };
        let mut builder = GlobSetBuilder::new();
        for source in &sources {
            if source.is_empty() {
                return Err(PatternError::EmptyGlob);
            }
            let glob = GlobBuilder::new(&normalize_text(source)).backslash_escape(true).build();
            builder.add(glob.map_err(|error| invalid(source, error))?);
        }
        let matcher = builder.build().map_err(|error| invalid(&sources.join(","), error))?;
        Ok(Self::Globs(Compiled { sources, matcher: Box::new(matcher) }))
    }

    /// Builds a pattern from a regular expression, which must match the whole value.
    pub fn from_regex(expression: &str) -> Result<Self, PatternError> {
        let invalid = |error: fancy_regex::Error| PatternError::InvalidRegex {
            expression: expression.into(),
            reason: error.to_string(),
        };
        // Compile it alone first, because the anchoring group could balance a stray parenthesis.
        fancy_regex::Regex::new(expression).map_err(invalid)?;
        let matcher = fancy_regex::Regex::new(&format!("(?i)^(?:{expression})$")).map_err(invalid)?;
        Ok(Self::Regex(Compiled { sources: vec![expression.into()], matcher: Box::new(matcher) }))
    }

    #[must_use]
    pub fn negate(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// An absent value matches no glob or regular expression, so only a negation accepts it.
    pub fn matches(&self, value: Option<&[u8]>) -> bool {
        matches!(self, Self::Anything) || self.matches_text(value.map(String::from_utf8_lossy).as_deref())
    }

    fn matches_text(&self, value: Option<&str>) -> bool {
        match self {
            Self::Anything => true,
            Self::Globs(globs) => value.is_some_and(|value| {
                globs.matcher.is_match(OsStr::from_bytes(normalize_text(value).as_bytes()))
            }),
            Self::Regex(regex) => value.is_some_and(|value| regex.matcher.is_match(value).unwrap_or(false)),
            Self::Not(pattern) => !pattern.matches_text(value),
            Self::AnyOf(patterns) => patterns.iter().any(|pattern| pattern.matches_text(value)),
            Self::AllOf(patterns) => patterns.iter().all(|pattern| pattern.matches_text(value)),
        }
    }
}

/// Converts to lower case and NFC: globset folds only ASCII, and some editors save `é` as two code points.
fn normalize_text(text: &str) -> String {
    let lowercase = text.to_lowercase();
    if lowercase.is_ascii() {
        lowercase
    } else {
        ComposingNormalizerBorrowed::new_nfc().normalize(&lowercase).into_owned()
    }
}

/// Returns whether a list item starts with `!`, and the item without it.
pub fn split_negation(item: &str) -> (bool, &str) {
    item.strip_prefix('!').map_or((false, item), |rest| (true, rest.trim_start()))
}
