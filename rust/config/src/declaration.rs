//! Describes the options of a struct, from the JSON schema that it derives.

use std::fmt;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value as Json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptionDeclaration {
    /// A family's key ends in `<name>`.
    pub key: String,
    pub value_type: ValueType,
    pub default: Option<String>,
    pub is_required: bool,
    /// The field's doc comment, on one line.
    pub help: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// Text that the field's own type parses. `format` describes it in the option reference.
    Text {
        format: String,
    },
    Boolean,
    Integer {
        min: u32,
        max: u32,
    },
    Choice(Vec<String>),
    Secret,
    SecretFile,
    TextFile,
    Path,
    Family,
}

/// The options of `T`, in the order of its fields.
pub fn declare_options<T: JsonSchema>() -> Vec<OptionDeclaration> {
    let mut settings = SchemaSettings::default();
    settings.inline_subschemas = true;
    let schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    let required_keys = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let mut declarations = Vec::new();
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let default = match &property["default"] {
            Json::Null => None,
            Json::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        declarations.push(OptionDeclaration {
            key: key.clone(),
            value_type: ValueType::from_schema(property),
            default,
            is_required: required_keys.iter().any(|required| required == key),
            help: property["description"].as_str().unwrap_or_default().replace('\n', " "),
        });
    }
    declarations
}

impl OptionDeclaration {
    pub fn file_variant_key(&self) -> Option<String> {
        (self.value_type == ValueType::Secret).then(|| format!("{}-file", self.key))
    }

    /// The prefix of a family's keys.
    pub fn family_prefix(&self) -> Option<&str> {
        self.key.strip_suffix("<name>")
    }

    /// The key, and that of a secret's `-file` variant.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        [self.key.clone()].into_iter().chain(self.file_variant_key())
    }
}

impl ValueType {
    fn from_schema(schema: &Json) -> Self {
        // An `Option` of an enum with documented variants is the enum or null.
        if let Some(inner) = schema["anyOf"].get(0) {
            return Self::from_schema(inner);
        }
        let choices = list_choices(schema);
        if !choices.is_empty() {
            return Self::Choice(choices);
        }
        // Any other `Option` has the type `[<type>, "null"]`.
        let json_type = schema["type"].get(0).unwrap_or(&schema["type"]);
        let read_bound = |name: &str| u32::try_from(schema[name].as_u64()?).ok();
        match (json_type.as_str(), schema["format"].as_str()) {
            (Some("boolean"), _) => Self::Boolean,
            (Some("integer"), _) => Self::Integer {
                min: read_bound("minimum").unwrap_or(0),
                max: read_bound("maximum").unwrap_or(u32::MAX),
            },
            (_, Some("secret")) => Self::Secret,
            (_, Some("secret-file")) => Self::SecretFile,
            (_, Some("text-file")) => Self::TextFile,
            (_, Some("path")) => Self::Path,
            (_, Some("family")) => Self::Family,
            (_, format) => Self::Text { format: format.unwrap_or("text").into() },
        }
    }
}

fn list_choices(schema: &Json) -> Vec<String> {
    let names = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]);
    let documented_variants = schema["oneOf"].as_array().into_iter().flatten();
    names
        .filter_map(Json::as_str)
        .map(String::from)
        .chain(documented_variants.flat_map(list_choices))
        .collect()
}

/// The type and range as the option reference shows them, in Markdown.
impl fmt::Display for ValueType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text { format } => write!(formatter, "{format}"),
            Self::Boolean => write!(formatter, "boolean"),
            Self::Integer { min, max: u32::MAX } => write!(formatter, "integer, at least {min}"),
            Self::Integer { min, max } => write!(formatter, "integer, {min} to {max}"),
            Self::Choice(choices) => write!(formatter, "one of `{}`", choices.join("`, `")),
            Self::Secret => write!(formatter, "secret"),
            Self::SecretFile | Self::TextFile => write!(formatter, "file"),
            Self::Path => write!(formatter, "path"),
            Self::Family => write!(formatter, "text"),
        }
    }
}
