//! Parses choices and lists in option values, and suggests the nearest valid spelling.

/// A value that is none of the valid choices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not {description}. Use one of: {}.{}", choices.join(", "), format_suggestion(value, choices))]
pub struct UnknownChoice {
    pub value: String,
    /// What the value should be, with its article: `a preset`.
    pub description: String,
    pub choices: Vec<String>,
}

/// Returns ` Did you mean "x"?`, to append to a sentence, or an empty string if there are no candidates.
pub fn format_suggestion<S: AsRef<str>>(value: &str, candidates: impl IntoIterator<Item = S>) -> String {
    // The edit distance is quadratic, and no valid name is this long.
    const MAX_COMPARED_CHARS: usize = 256;
    let value = value.chars().take(MAX_COMPARED_CHARS).collect::<String>().to_lowercase();
    candidates
        .into_iter()
        .min_by_key(|candidate| strsim::damerau_levenshtein(&value, &candidate.as_ref().to_lowercase()))
        .map_or_else(String::new, |nearest| format!(" Did you mean {:?}?", nearest.as_ref()))
}

/// Returns the choice that `value` names, ignoring case.
pub fn parse_choice<T: Clone>(
    value: &str,
    description: &str,
    choices: &[(&str, T)],
) -> Result<T, UnknownChoice> {
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
        Some((_, choice)) => Ok(choice.clone()),
        None => Err(UnknownChoice {
            value: value.into(),
            description: description.into(),
            choices: choices.iter().map(|(name, _)| name.to_string()).collect(),
        }),
    }
}

/// Splits a comma-separated list into trimmed items, skipping empty ones.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
