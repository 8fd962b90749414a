//! Splits the tags of a syntactically valid template into tokens.
//!
//! MiniJinja resolves filters and tests only while it renders, and its own lexer is not a stable API.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// `{%`, which a statement's keyword follows.
    StatementStart,
    /// `{{`.
    ExpressionStart,
    /// An identifier, a keyword or a number.
    Name(&'a str),
    /// The text between the quotes.
    Literal(&'a str),
    Symbol(char),
}

/// Returns the tokens of all tags. Template text, comments and `raw` blocks are skipped.
pub(super) fn tokenize(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut rest = source;
    while let Some((_, after_brace)) = rest.split_once('{') {
        rest = after_brace;
        if let Some(comment) = rest.strip_prefix('#') {
            rest = comment.split_once("#}").map_or("", |(_, after)| after);
        } else if let Some(tag) = rest.strip_prefix('{') {
            tokens.push(Token::ExpressionStart);
            rest = tokenize_tag(tag, "}}", &mut tokens);
        } else if let Some(tag) = rest.strip_prefix('%') {
            tokens.push(Token::StatementStart);
            let keyword_index = tokens.len();
            rest = tokenize_tag(strip_whitespace_control(tag), "%}", &mut tokens);
            if tokens.get(keyword_index) == Some(&Token::Name("raw")) {
                rest = skip_raw_block(rest);
            }
        }
    }
    tokens
}

fn strip_whitespace_control(tag: &str) -> &str {
    tag.strip_prefix(['-', '+']).unwrap_or(tag)
}

/// Returns the text from the `endraw` tag on.
fn skip_raw_block(text: &str) -> &str {
    let is_end =
        |index: &usize| strip_whitespace_control(&text[index + 2..]).trim_start().starts_with("endraw");
    text.match_indices("{%").map(|(index, _)| index).find(is_end).map_or("", |index| &text[index..])
}

/// Appends the tokens up to `end_delimiter`, and returns the text after it.
fn tokenize_tag<'a>(mut rest: &'a str, end_delimiter: &str, tokens: &mut Vec<Token<'a>>) -> &'a str {
    let is_name_character = |character: char| character.is_alphanumeric() || character == '_';
    let mut brace_depth = 0usize;
    while let Some(character) = rest.chars().next() {
        if brace_depth == 0
            && let Some(after_tag) = rest.strip_prefix(end_delimiter)
        {
            return after_tag;
        }
        let mut length = character.len_utf8();
        if is_name_character(character) {
            length = rest.find(|character| !is_name_character(character)).unwrap_or(rest.len());
            tokens.push(Token::Name(&rest[..length]));
        } else if matches!(character, '"' | '\'') {
            let Some(closing_index) = find_closing_quote(rest) else { break };
            tokens.push(Token::Literal(&rest[1..closing_index]));
            length = closing_index + 1;
        } else if !character.is_whitespace() {
            match character {
                '{' => brace_depth += 1,
                '}' => brace_depth = brace_depth.saturating_sub(1),
                _ => {}
            }
            tokens.push(Token::Symbol(character));
        }
        rest = &rest[length..];
    }
    ""
}

fn find_closing_quote(literal: &str) -> Option<usize> {
    let bytes = literal.as_bytes();
    let mut index = 1;
    while *bytes.get(index)? != bytes[0] {
        index += if bytes[index] == b'\\' { 2 } else { 1 };
    }
    Some(index)
}
