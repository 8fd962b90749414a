//! `include=`: the fields about the subject that a route adds to its records.
//!
//! A snapshot holds what any route asked Java to look up. Each route shows only its own selection.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::event::Event;
use crate::field::Field;
use crate::spelling::{UnknownChoice, parse_choice, split_list};

const ATTRIBUTE_PREFIX: &str = "attributes.";

/// Each choice, with the user fields that it selects.
const CHOICES: &[(&str, &[&str])] = &[
    ("username", &["username"]),
    ("email", &["email"]),
    ("name", &["firstName", "lastName"]),
    ("roles", &["roles"]),
    ("groups", &["groups"]),
    ("attributes.<name>", &[]),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IncludeError {
    #[error(transparent)]
    UnknownChoice(#[from] UnknownChoice),
    #[error("{item:?} has a wildcard before its end. Use attributes.* or attributes.<prefix>*")]
    UnsupportedWildcard { item: String },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Include {
    field_names: BTreeSet<String>,
}

impl Include {
    pub fn parse(list: &str) -> Result<Self, IncludeError> {
        let mut field_names = BTreeSet::new();
        for item in split_list(list) {
            if item.strip_prefix(ATTRIBUTE_PREFIX).is_some_and(|name| !name.is_empty()) {
                if item.strip_suffix('*').unwrap_or(item).contains('*') {
                    return Err(IncludeError::UnsupportedWildcard { item: item.into() });
                }
                field_names.insert(item.into());
            } else {
                let selected = parse_choice(item, "something to include", CHOICES)?;
                field_names.extend(selected.iter().map(ToString::to_string));
            }
        }
        Ok(Self { field_names })
    }

    pub fn is_empty(&self) -> bool {
        self.field_names.is_empty()
    }

    /// The fields that Java must look up: `username`, `roles`, `attributes.<name>` and so on. A name that ends
    /// in `*` selects every attribute with that prefix.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.field_names.iter().map(String::as_str)
    }

    /// Builds the `user` object, unless this route includes nothing or the look-up found no user.
    pub fn build_user(&self, event: &Event) -> Option<Map<String, Value>> {
        if self.is_empty() || event.get(Field::User).is_none() {
            return None;
        }
        let mut user = Map::new();
        let mut attributes = Map::new();
        for (name, value) in event.pairs(Field::User) {
            let name = String::from_utf8_lossy(name);
            // A null value marks a field that some route names and the user lacks. A wildcard skips it.
            let is_selected =
                self.field_names.contains(name.as_ref()) || (value.is_some() && self.matches_wildcard(&name));
            if !is_selected {
                continue;
            }
            let value = value.map(|value| Value::from(String::from_utf8_lossy(value)));
            if let Some(attribute) = name.strip_prefix(ATTRIBUTE_PREFIX) {
                append_to_list(&mut attributes, attribute, value);
            } else if name == "roles" || name == "groups" {
                append_to_list(&mut user, &name, value);
            } else {
                user.insert(name.into_owned(), value.unwrap_or_default());
            }
        }
        if !attributes.is_empty() {
            user.insert("attributes".into(), attributes.into());
        }
        Some(user)
    }

    fn matches_wildcard(&self, name: &str) -> bool {
        let mut prefixes = self.field_names().filter_map(|selected| selected.strip_suffix('*'));
        prefixes.any(|prefix| name.starts_with(prefix))
    }
}

/// A null `value` only creates the list: that is how a snapshot says that it is empty.
fn append_to_list(object: &mut Map<String, Value>, name: &str, value: Option<Value>) {
    let list = object.entry(name).or_insert_with(|| Value::Array(Vec::new()));
    if let (Value::Array(list), Some(value)) = (list, value) {
        list.push(value);
    }
}
