//! Rewrites values inside a JSON document and leaves every other byte unchanged.
//!
//! It makes one pass with a stack on the heap, so time is linear and depth cannot overflow the thread's stack.

use std::borrow::Cow;

use crate::json;

/// The number of levels to which JSON inside a JSON string is rewritten.
pub(crate) const MAX_EMBEDDING_DEPTH: u8 = 4;

pub(crate) trait Rewriter {
    /// What a value inherits from the member names above it.
    type Context: Copy;

    /// Returns the context of the member `name`, or `None` to remove the member.
    fn enter_member(&mut self, parent: Self::Context, name: &str) -> Option<Self::Context>;

    /// Returns the context of an object, given the document from its `{` on.
    fn enter_object(&mut self, context: Self::Context, _remainder: &str) -> Self::Context {
        context
    }

    /// Returns the string that replaces a string or a number, or `None` to keep it.
    fn rewrite_value(&mut self, context: Self::Context, text: &str) -> Option<String>;
}

#[derive(Debug)]
pub(crate) struct InvalidJson;

pub(crate) fn looks_like_json(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start().first(), Some(b'{' | b'['))
}

/// Returns the rewritten document, or `None` if `rewriter` changes nothing.
pub(crate) fn rewrite_json<R: Rewriter>(
    document: &str,
    root: R::Context,
    rewriter: &mut R,
) -> Result<Option<Vec<u8>>, InvalidJson> {
    // `IgnoredAny` is the only type that serde_json reads without recursion.
    serde_json::from_str::<serde::de::IgnoredAny>(document).map_err(|_| InvalidJson)?;
    let bytes = document.as_bytes();
    let mut editor = Editor { source: bytes, output: Vec::new(), copied_until: 0 };
    let mut parents: Vec<R::Context> = Vec::new();
    let mut context = root;
    let mut position = 0;
    while let Some(&byte) = bytes.get(position) {
        let start = position;
        position = find_token_end(bytes, start);
        let token = &document[start..position];
        let mut replacement = None;
        match byte {
            b'{' => {
                context = rewriter.enter_object(context, &document[start..]);
                parents.push(context);
            }
            b'[' => parents.push(context),
            b'}' | b']' | b',' => {
                if byte != b',' {
                    parents.pop();
                }
                context = parents.last().copied().unwrap_or(root);
            }
            b'"' if bytes[position..].trim_ascii_start().starts_with(b":") => {
                match rewriter.enter_member(context, &unquote(token)?) {
                    Some(member_context) => context = member_context,
                    None => position = editor.remove_member(start),
                }
            }
            b'"' => replacement = rewriter.rewrite_value(context, &unquote(token)?),
            b'-' | b'0'..=b'9' => replacement = rewriter.rewrite_value(context, token),
            _ => {}
        }
        if let Some(text) = replacement {
            editor.remove_range(start, position);
            json::write_string(&mut editor.output, text.as_bytes());
        }
    }
    Ok(editor.finish())
}

/// Copies `source` to `output` lazily, so an unchanged document is never copied.
struct Editor<'a> {
    source: &'a [u8],
    output: Vec<u8>,
    copied_until: usize,
}

impl Editor<'_> {
    fn remove_range(&mut self, start: usize, end: usize) {
        self.output.extend_from_slice(&self.source[self.copied_until..start]);
        self.copied_until = end;
    }

    /// Removes the member at `start` with one of its commas. Returns the position after it.
    fn remove_member(&mut self, start: usize) -> usize {
        let mut end = start;
        let mut depth = 0usize;
        loop {
            match self.source[end] {
                b',' | b'}' if depth == 0 => break,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            end = find_token_end(self.source, end);
        }
        if self.source[end] == b',' {
            self.remove_range(start, end + 1);
        } else {
            self.remove_range(start, end);
            let trimmed = self.output.trim_ascii_end();
            self.output.truncate(trimmed.strip_suffix(b",").unwrap_or(trimmed).len());
        }
        self.copied_until
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        if self.copied_until == 0 {
            return None;
        }
        self.output.extend_from_slice(&self.source[self.copied_until..]);
        Some(self.output)
    }
}

/// The end of the string or number at `start` of a valid document. Any other token is one byte.
fn find_token_end(bytes: &[u8], start: usize) -> usize {
    let mut position = start + 1;
    match bytes[start] {
        b'"' => loop {
            position += memchr::memchr2(b'"', b'\\', &bytes[position..]).expect("the document is valid");
            if bytes[position] == b'"' {
                return position + 1;
            }
            position += 2;
        },
        b'-' | b'0'..=b'9' => {
            let is_number_byte = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
            position + bytes[position..].iter().take_while(is_number_byte).count()
        }
        _ => position,
    }
}

fn unquote(token: &str) -> Result<Cow<'_, str>, InvalidJson> {
    if memchr::memchr(b'\\', token.as_bytes()).is_some() {
        serde_json::from_str(token).map(Cow::Owned).map_err(|_| InvalidJson)
    } else {
        Ok(Cow::Borrowed(&token[1..token.len() - 1]))
    }
}
