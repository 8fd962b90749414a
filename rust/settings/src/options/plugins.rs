//! Option types whose choices come from the registry.

use std::borrow::Cow;

use keypulse_destination::DestinationFactory;
use keypulse_event::spelling::{UnknownChoice, parse_choice};
use keypulse_formats::FormatFactory;
use keypulse_registry::{DESTINATIONS, FORMATS};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct KindOption {
    pub factory: &'static DestinationFactory,
}

impl TryFrom<String> for KindOption {
    type Error = UnknownChoice;

    fn try_from(kind: String) -> Result<Self, UnknownChoice> {
        let choices: Vec<_> = DESTINATIONS.iter().map(|&factory| (factory.kind, Self { factory })).collect();
        parse_choice(&kind, "a kind of destination", &choices)
    }
}

impl JsonSchema for KindOption {
    fn schema_name() -> Cow<'static, str> {
        "KindOption".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let kinds: Vec<_> = DESTINATIONS.iter().map(|factory| factory.kind).collect();
        json_schema!({ "type": "string", "enum": kinds })
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct FormatOption {
    pub factory: &'static FormatFactory,
}

impl TryFrom<String> for FormatOption {
    type Error = UnknownChoice;

    fn try_from(name: String) -> Result<Self, UnknownChoice> {
        let choices: Vec<_> = FORMATS.iter().map(|&factory| (factory.name, Self { factory })).collect();
        parse_choice(&name, "a format", &choices)
    }
}

impl JsonSchema for FormatOption {
    fn schema_name() -> Cow<'static, str> {
        "FormatOption".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names: Vec<_> = FORMATS.iter().map(|factory| factory.name).collect();
        json_schema!({ "type": "string", "enum": names })
    }
}

/// Neither variant quotes the URL, because it may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum SchemeError {
    #[error("it must start with a scheme: {}", describe_schemes().replace('`', ""))]
    Missing,
    #[error(transparent)]
    Unknown(#[from] UnknownChoice),
}

/// Returns the destination that the scheme of `url` selects.
pub fn find_destination(url: &str) -> Result<&'static DestinationFactory, SchemeError> {
    let is_scheme =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte));
    let (scheme, _) =
        url.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).ok_or(SchemeError::Missing)?;
    let mut choices = Vec::new();
    for &factory in DESTINATIONS {
        for &scheme in factory.schemes {
            choices.push((scheme, factory));
        }
    }
    Ok(parse_choice(scheme, "a scheme that Keypulse knows", &choices)?)
}

/// Lists each destination's schemes, in Markdown.
pub fn describe_schemes() -> String {
    let mut descriptions = Vec::new();
    for factory in DESTINATIONS.iter().filter(|factory| !factory.schemes.is_empty()) {
        descriptions.push(format!("`{}://` ({})", factory.schemes.join("://` or `"), factory.title));
    }
    descriptions.join(", ")
}
