//! Finds the `${...}` placeholders that KETE's expansion and both of its template languages use.

use once_cell::sync::Lazy;
use regex::Regex;

static PLACEHOLDER: Lazy<Regex> = Lazy::new(|| Regex::new(r"\$\{([^}]*)\}").expect("the pattern is valid"));

/// A placeholder, and the literal text before it.
pub struct Segment<'a> {
    pub literal: &'a str,
    /// `None` in the last segment only.
    pub placeholder: Option<Placeholder<'a>>,
}

pub struct Placeholder<'a> {
    /// With `${` and `}`.
    pub source: &'a str,
    pub expression: &'a str,
}

pub fn split_segments(text: &str) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut literal_start = 0;
    for captures in PLACEHOLDER.captures_iter(text) {
        let range = captures.get_match().range();
        let (source, [expression]) = captures.extract();
        segments.push(Segment {
            literal: &text[literal_start..range.start],
            placeholder: Some(Placeholder { source, expression }),
        });
        literal_start = range.end;
    }
    segments.push(Segment { literal: &text[literal_start..], placeholder: None });
    segments
}
