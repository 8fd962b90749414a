//! KETE's `<kind>:[not:]<pattern>` matchers. Each is translated to a regular expression.

use std::str::Chars;

use keypulse_config::{ConfigError, Values};
use keypulse_event::TypeNaming;
use keypulse_event::filter::{Condition, Filter, FilterField};
use keypulse_event::pattern::{Pattern, PatternError};
use keypulse_event::spelling::{UnknownChoice, parse_choice, split_list};

use crate::values::KeteValues;

#[derive(Clone, Copy)]
enum MatcherKind {
    List,
    Wildcards(Wildcards),
    Regex,
}

#[derive(Clone, Copy)]
struct Wildcards {
    any_text: char,
    one_char: char,
}

const MATCHER_KINDS: &[(&str, MatcherKind)] = &[
    ("list", MatcherKind::List),
    ("glob", MatcherKind::Wildcards(Wildcards { any_text: '*', one_char: '?' })),
    ("sql", MatcherKind::Wildcards(Wildcards { any_text: '%', one_char: '_' })),
    ("regex", MatcherKind::Regex),
];

#[derive(Debug, thiserror::Error)]
enum MatcherError {
    #[error("{text:?} does not start with the kind of matcher, as list:LOGIN,LOGOUT does")]
    MissingKind { text: String },
    #[error(transparent)]
    UnknownKind(#[from] UnknownChoice),
    #[error("the pattern is empty")]
    EmptyPattern,
    #[error("{pattern:?} has a backslash that escapes nothing")]
    StrayBackslash { pattern: String },
    #[error(transparent)]
    InvalidPattern(#[from] PatternError),
}

pub fn translate_filter(route: &Values) -> Result<Filter, ConfigError> {
    let conditions = vec![
        Condition { field: FilterField::Realm, pattern: translate_group(route, "realm")? },
        Condition { field: FilterField::Type, pattern: translate_group(route, "event")? },
    ];
    Ok(Filter {
        conditions,
        exclusions: Vec::new(),
        use_subject_realm: false,
        type_naming: TypeNaming::ResourceOperation,
    })
}

/// Combines `<group>-matchers.*` as `<group>-match-mode` says.
fn translate_group(route: &Values, group: &str) -> Result<Pattern, ConfigError> {
    let modes = [("any", false), ("all", true)];
    let requires_all =
        route.get_choice(&format!("{group}-match-mode"), "a match mode", &modes)?.unwrap_or(false);
    let matchers = route.with_prefix(&format!("{group}-matchers."));
    let mut patterns = Vec::new();
    for key in matchers.entries.keys() {
        matchers.reject_blank(key)?;
        patterns.push(matchers.check(key, parse_matcher(matchers.require(key)?))?);
    }
    let combined =
        if requires_all || patterns.is_empty() { Pattern::AllOf(patterns) } else { Pattern::AnyOf(patterns) };
    // KETE skips an event that has no realm or no type.
    let is_present = Pattern::from_globs(["*"]).expect("the pattern is valid");
    Ok(Pattern::AllOf(vec![is_present, combined]))
}

fn parse_matcher(text: &str) -> Result<Pattern, MatcherError> {
    let (kind, rest) = text.split_once(':').ok_or_else(|| MatcherError::MissingKind { text: text.into() })?;
    let (is_negated, source) = match rest.split_once(':') {
        Some((word, source)) if word.trim().eq_ignore_ascii_case("not") => (true, source.trim()),
        _ => (false, rest.trim()),
    };
    if source.is_empty() {
        return Err(MatcherError::EmptyPattern);
    }
    let expression = match parse_choice(kind.trim(), "a kind of matcher", MATCHER_KINDS)? {
        MatcherKind::List => split_list(source).map(regex::escape).collect::<Vec<_>>().join("|"),
        MatcherKind::Wildcards(wildcards) => wildcards.translate_to_regex(source)?,
        MatcherKind::Regex => source.into(),
    };
    let pattern = Pattern::from_regex(&expression)?;
    Ok(if is_negated { pattern.negate() } else { pattern })
}

impl Wildcards {
    fn translate_to_regex(self, pattern: &str) -> Result<String, MatcherError> {
        let mut expression = String::from("(?s)");
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            if character == self.any_text {
                expression.push_str(".*");
            } else if character == self.one_char {
                expression.push('.');
            } else {
                let literal =
                    if character == '\\' { self.read_escape(&mut characters) } else { Some(character) };
                let literal =
                    literal.ok_or_else(|| MatcherError::StrayBackslash { pattern: pattern.into() })?;
                expression.push_str(&regex::escape(&literal.to_string()));
            }
        }
        Ok(expression)
    }

    /// Reads what follows a backslash.
    fn read_escape(self, characters: &mut Chars) -> Option<char> {
        match characters.next()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'u' => {
                let hex_digits: String = characters.take(4).collect();
                char::from_u32(u32::from_str_radix(&hex_digits, 16).ok()?)
            }
            escaped => [self.any_text, self.one_char, '\\'].contains(&escaped).then_some(escaped),
        }
    }
}
