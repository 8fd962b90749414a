//! The template language of topics, keys, headers, URLs and routing keys:
//! `{name}`, `{name:case}`, `{name|fallback}` and `{name:case|fallback}`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::event::Event;
use crate::field::Field;
use crate::flags::Flags;
use crate::spelling::{UnknownChoice, parse_choice};

/// Rendered for a missing value that has no fallback.
const MISSING_VALUE: &[u8] = b"unknown";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("templates take {{name}}, with no dollar sign")]
    DollarSign,
    #[error("a brace is unmatched")]
    UnmatchedBrace,
    #[error(transparent)]
    UnknownChoice(#[from] UnknownChoice),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    Realm,
    Kind,
    Type,
    ResourceType,
    Operation,
    Result,
    ClientId,
    UserId,
    Detail(String),
}

const VARIABLES: &[(&str, Variable)] = &[
    ("realm", Variable::Realm),
    ("kind", Variable::Kind),
    ("type", Variable::Type),
    ("resourceType", Variable::ResourceType),
    ("operation", Variable::Operation),
    ("result", Variable::Result),
    ("clientId", Variable::ClientId),
    ("userId", Variable::UserId),
];

impl Variable {
    /// The text is hashed into stored partition ids, so it must never change.
    fn fingerprint(&self) -> Cow<'static, str> {
        match self {
            Self::Realm => "Realm".into(),
            Self::Kind => "Kind".into(),
            Self::Type => "Type".into(),
            Self::ResourceType => "ResourceType".into(),
            Self::Operation => "Operation".into(),
            Self::Result => "Result".into(),
            Self::ClientId => "ClientId".into(),
            Self::UserId => "UserId".into(),
            Self::Detail(name) => format!("Detail({name:?})").into(),
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Self::Detail(name) = self {
            return write!(formatter, "details.{name}");
        }
        let (name, _) = VARIABLES.iter().find(|(_, variable)| variable == self).ok_or(fmt::Error)?;
        formatter.write_str(name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Lower,
    Upper,
    Kebab,
    Pascal,
    Camel,
}

/// The names are part of [`Template::fingerprint`], so they must never change.
pub const CASES: &[(&str, Case)] = &[
    ("Lower", Case::Lower),
    ("Upper", Case::Upper),
    ("Kebab", Case::Kebab),
    ("Pascal", Case::Pascal),
    ("Camel", Case::Camel),
];

impl Case {
    /// Only `_` separates words, and inside words only ASCII changes: KETE's topic names depend on that.
    pub fn apply(self, text: &str) -> String {
        match self {
            Self::Lower => text.to_lowercase(),
            Self::Upper => text.to_uppercase(),
            Self::Kebab => text.to_ascii_lowercase().replace('_', "-"),
            Self::Pascal | Self::Camel => {
                let mut joined = String::with_capacity(text.len());
                for (index, word) in text.split('_').enumerate() {
                    let start = joined.len();
                    joined.push_str(&word.to_ascii_lowercase());
                    if (index > 0 || self == Self::Pascal)
                        && let Some(initial) = joined.get_mut(start..start + 1)
                    {
                        initial.make_ascii_uppercase();
                    }
                }
                joined
            }
        }
    }

    fn name(self) -> &'static str {
        let (name, _) = CASES.iter().find(|(_, case)| *case == self).expect("CASES lists every case");
        name
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Value { variable: Variable, case: Option<Case>, fallback: Option<String> },
}

impl Part {
    /// Parses the text between `{` and `}`.
    fn parse_placeholder(placeholder: &str) -> Result<Self, TemplateError> {
        let (expression, fallback) = split_suffix(placeholder, '|');
        let (name, case) = split_suffix(expression, ':');
        let variable = match name.strip_prefix("details.") {
            Some(detail) if !detail.is_empty() => Variable::Detail(detail.into()),
            _ => parse_choice(name, "a template variable", VARIABLES)?,
        };
        let case = case.map(|case| parse_choice(case, "a case", CASES)).transpose()?;
        Ok(Self::Value { variable, case, fallback: fallback.map(Into::into) })
    }

    /// The text is hashed into stored partition ids, so it must never change.
    fn fingerprint(&self) -> String {
        match self {
            Self::Text(text) => format!("Text({text:?})"),
            Self::Value { variable, case, fallback } => {
                let variable = variable.fingerprint();
                let case = case.map_or("None".into(), |case| format!("Some({})", case.name()));
                let fallback = fallback.as_ref().map_or("None".into(), |text| format!("Some({text:?})"));
                format!("Value {{ variable: {variable}, case: {case}, fallback: {fallback} }}")
            }
        }
    }
}

/// Splits `text` at the first `separator`, if there is one, and trims both sides.
fn split_suffix(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((head, suffix)) => (head.trim(), Some(suffix.trim())),
        None => (text.trim(), None),
    }
}

/// Appends event text to a buffer, escaped for one context such as a topic name or a URL.
pub type Escape = fn(&[u8], &mut Vec<u8>);

/// The [`Escape`] that changes nothing.
pub fn write_verbatim(text: &[u8], buffer: &mut Vec<u8>) {
    buffer.extend_from_slice(text);
}

/// The [`Escape`] for a header or a line of text: control characters become spaces.
pub fn write_single_line(text: &[u8], buffer: &mut Vec<u8>) {
    buffer.extend(text.iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte }));
}

/// The values that a template is rendered from.
pub struct TemplateContext<'a> {
    pub event: &'a Event<'a>,
    /// The event's realm as the route resolves it.
    pub realm: Option<&'a [u8]>,
    /// Treats values that the caller of a failed request chose as missing. Set it where each new
    /// value creates something, such as a topic.
    pub omit_untrusted: bool,
}

impl<'a> TemplateContext<'a> {
    fn resolve_variable(&self, variable: &Variable) -> Option<&'a [u8]> {
        let event = self.event;
        let is_trusted = || !(self.omit_untrusted && event.is_error());
        let value = match variable {
            Variable::Realm => self.realm,
            Variable::Kind => Some(event.kind().as_bytes()),
            Variable::Type => event.get(Field::Type),
            Variable::ResourceType => event.resource_type(),
            Variable::Operation => event.operation(),
            Variable::Result => Some(event.result().as_bytes()),
            Variable::ClientId => {
                event.client().filter(|_| is_trusted() || event.has_flag(Flags::CLIENT_EXISTS))
            }
            Variable::UserId => event.subject_user_id(),
            Variable::Detail(name) => event.detail(name.as_bytes()).filter(|_| is_trusted()),
        };
        value.filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub parts: Vec<Part>,
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        if source.contains("${") {
            return Err(TemplateError::DollarSign);
        }
        let mut parts = Vec::new();
        let mut rest = source;
        while let Some(brace_index) = rest.find(['{', '}']) {
            let (placeholder, after) = rest[brace_index..]
                .strip_prefix('{')
                .and_then(|inside| inside.split_once('}'))
                .ok_or(TemplateError::UnmatchedBrace)?;
            if brace_index > 0 {
                parts.push(Part::Text(rest[..brace_index].into()));
            }
            parts.push(Part::parse_placeholder(placeholder)?);
            rest = after;
        }
        if !rest.is_empty() {
            parts.push(Part::Text(rest.into()));
        }
        Ok(Self { parts })
    }

    /// A template that renders `text` unchanged, braces included.
    pub fn from_literal(text: &str) -> Self {
        Self { parts: vec![Part::Text(text.into())] }
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.parts.iter().filter_map(|part| match part {
            Part::Value { variable, .. } => Some(variable),
            Part::Text(_) => None,
        })
    }

    pub fn is_constant(&self) -> bool {
        self.variables().next().is_none()
    }

    /// Text that identifies the template. It is hashed into stored partition ids, so it must never change.
    pub fn fingerprint(&self) -> String {
        let parts: Vec<String> = self.parts.iter().map(Part::fingerprint).collect();
        format!("Template {{ parts: [{}] }}", parts.join(", "))
    }

    /// Renders with `sample_value` for each variable, to validate the result's syntax at start-up.
    pub fn render_sample(&self, sample_value: impl Fn(&Variable) -> &'static str) -> String {
        let mut sample = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => sample.push_str(text),
                Part::Value { variable, .. } => sample.push_str(sample_value(variable)),
            }
        }
        sample
    }

    /// Appends the rendered text to `buffer`. Returns false if a value without a fallback was missing.
    pub fn render(&self, context: &TemplateContext, escape: Escape, buffer: &mut Vec<u8>) -> bool {
        let mut is_complete = true;
        for part in &self.parts {
            match part {
                Part::Text(text) => buffer.extend_from_slice(text.as_bytes()),
                Part::Value { variable, case, fallback } => {
                    match (context.resolve_variable(variable), case, fallback) {
                        (Some(value), None, _) => escape(value, buffer),
                        (Some(value), Some(case), _) => {
                            escape(case.apply(&String::from_utf8_lossy(value)).as_bytes(), buffer)
                        }
                        (None, _, Some(fallback)) => escape(fallback.as_bytes(), buffer),
                        (None, _, None) => {
                            is_complete = false;
                            buffer.extend_from_slice(MISSING_VALUE);
                        }
                    }
                }
            }
        }
        is_complete
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(source: &str) -> Result<Self, TemplateError> {
        Self::parse(source)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for part in &self.parts {
            match part {
                Part::Text(text) => formatter.write_str(text)?,
                Part::Value { variable, case, fallback } => {
                    write!(formatter, "{{{variable}")?;
                    if let Some(case) = case {
                        write!(formatter, ":{}", case.name().to_lowercase())?;
                    }
                    if let Some(fallback) = fallback {
                        write!(formatter, "|{fallback}")?;
                    }
                    formatter.write_str("}")?;
                }
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "template" })
    }
}
