//! The options as the operator typed them. Each records whether it was read, so that an option without
//! effect can be rejected.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use keypulse_event::spelling::parse_choice;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use crate::declaration::{OptionDeclaration, ValueType, declare_options};
use crate::error::{ConfigError, ConfigErrorKind};
use crate::parse::{parse_boolean, parse_integer, read_text_file};
use crate::secret::Secret;
use crate::types::FamilyMember;

pub struct Value {
    /// The key as the operator typed it.
    pub name: String,
    pub text: String,
    is_read: Cell<bool>,
}

impl Value {
    pub fn new(name: &str, text: &str) -> Rc<Self> {
        Rc::new(Self { name: name.into(), text: text.trim().into(), is_read: Cell::new(false) })
    }
}

/// The options that share a prefix, such as those of one route.
#[derive(Clone, Default)]
pub struct Values {
    pub prefix: String,
    /// Keycloak's home directory, where relative paths start.
    pub home: PathBuf,
    /// By key, without the prefix.
    pub entries: BTreeMap<String, Rc<Value>>,
}

impl Values {
    /// From `key=value` lines, for tests.
    pub fn from_lines(lines: &str) -> Self {
        let pairs = lines.lines().filter_map(|line| line.trim().split_once('='));
        let entries = pairs.map(|(key, text)| (key.to_lowercase(), Value::new(key, text))).collect();
        Self { entries, ..Self::default() }
    }

    /// The options whose keys start with `prefix`, without it.
    #[must_use]
    pub fn with_prefix(&self, prefix: &str) -> Self {
        let mut entries = BTreeMap::new();
        for (key, value) in &self.entries {
            if let Some(inner_key) = key.strip_prefix(prefix) {
                entries.insert(inner_key.to_owned(), value.clone());
            }
        }
        Self { prefix: format!("{}{prefix}", self.prefix), home: self.home.clone(), entries }
    }

    /// Reads every option that `T` declares.
    pub fn read<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, ConfigError> {
        let mut fields = Map::new();
        for declaration in declare_options::<T>() {
            match self.convert_option(&declaration)? {
                Some(value) => {
                    fields.insert(declaration.key, value);
                }
                None if declaration.is_required => return Err(self.missing(&declaration.key)),
                None => {}
            }
        }
        serde_path_to_error::deserialize(Json::Object(fields))
            .map_err(|error| self.invalid(&error.path().to_string(), error.into_inner()))
    }

    /// Converts an option's text to the JSON value that its field deserializes from.
    fn convert_option(&self, declaration: &OptionDeclaration) -> Result<Option<Json>, ConfigError> {
        let key = declaration.key.as_str();
        if let Some(prefix) = declaration.family_prefix() {
            return Ok(Some(json!(self.find_by_prefix(prefix))));
        }
        if let Some(file_key) = declaration.file_variant_key()
            && let Some(path) = self.get_readable_path(&file_key)?
        {
            if self.get(key).is_some() {
                return Err(self.error(&file_key, ConfigErrorKind::Conflict { other_key: key.into() }));
            }
            return Ok(Some(json!({ "file": path })));
        }
        let Some(text) = self.get(key).or(declaration.default.as_deref()) else { return Ok(None) };
        let value = match &declaration.value_type {
            ValueType::Text { .. } | ValueType::Family => json!(text),
            ValueType::Boolean => json!(self.check(key, parse_boolean(text))?),
            ValueType::Integer { min, max } => json!(self.check(key, parse_integer(text, *min..=*max))?),
            ValueType::Choice(names) => {
                let choices: Vec<_> = names.iter().map(|name| (name.as_str(), name)).collect();
                json!(self.check(key, parse_choice(text, "a valid value", &choices))?)
            }
            ValueType::Secret => json!({ "inline": text }),
            ValueType::SecretFile => json!({ "file": self.get_readable_path(key)? }),
            ValueType::TextFile => json!(self.check(key, read_text_file(&self.home.join(text)))?),
            ValueType::Path => json!(self.home.join(text)),
        };
        Ok(Some(value))
    }

    /// An empty value counts as not set.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.entries.get(key)?;
        value.is_read.set(true);
        Some(value.text.as_str()).filter(|text| !text.is_empty())
    }

    pub fn require(&self, key: &str) -> Result<&str, ConfigError> {
        self.get(key).ok_or_else(|| self.missing(key))
    }

    pub fn parse<T, E: Error + Send + Sync + 'static>(
        &self,
        key: &str,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        self.check(key, self.get(key).map(parser).transpose())
    }

    /// The file that `key` names, which must be readable now.
    pub fn get_readable_path(&self, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        let Some(path) = self.get(key).map(Path::new) else { return Ok(None) };
        let path = self.home.join(path);
        self.check(key, Secret::File(path.clone()).read_bytes_blocking())?;
        Ok(Some(path))
    }

    pub fn find_by_prefix(&self, prefix: &str) -> Vec<FamilyMember> {
        let mut members = Vec::new();
        for (key, value) in &self.entries {
            if let Some(suffix) = key.strip_prefix(prefix)
                && let Some(text) = self.get(key)
            {
                // Normalizing a key keeps its length, so the suffix can be cut from the typed name.
                let name = &value.name[value.name.len() - suffix.len()..];
                members.push(FamilyMember { key: key.clone(), name: name.into(), value: text.into() });
            }
        }
        members
    }

    /// For options that are switched off as a whole.
    pub fn mark_all_read(&self) {
        for value in self.entries.values() {
            value.is_read.set(true);
        }
    }

    pub fn unread_keys(&self) -> impl Iterator<Item = &str> {
        let unread = self.entries.iter().filter(|(_, value)| !value.is_read.get() && !value.text.is_empty());
        unread.map(|(key, _)| key.as_str())
    }

    /// The whole key, as the operator typed it if it is set.
    pub fn format_key(&self, key: &str) -> String {
        match self.entries.get(key) {
            Some(value) => value.name.clone(),
            None => format!("{}{key}", self.prefix),
        }
    }

    /// Attributes an error to `key`.
    pub fn check<T, E: Error + Send + Sync + 'static>(
        &self,
        key: &str,
        result: Result<T, E>,
    ) -> Result<T, ConfigError> {
        result.map_err(|cause| self.invalid(key, cause))
    }

    pub fn error(&self, key: &str, kind: ConfigErrorKind) -> ConfigError {
        ConfigError { key: self.format_key(key), kind }
    }

    pub fn invalid(&self, key: &str, cause: impl Error + Send + Sync + 'static) -> ConfigError {
        ConfigError::invalid(self.format_key(key), cause)
    }

    pub fn missing(&self, key: &str) -> ConfigError {
        self.error(key, ConfigErrorKind::Missing)
    }
}
