//! Expands the `${...}` that KETE's configuration library expands at start-up.
//!
//! A placeholder that has no value stays in the text, because it may be a variable of a template.

use std::collections::BTreeMap;

use keypulse_config::{Value, Values, read_text_file};

use crate::kind::DestinationKind;
use crate::placeholder::{Segment, split_segments};

/// Stops a value that refers to itself.
const MAX_DEPTH: u8 = 8;

/// What `${env:...}` and `${sys:...}` refer to.
pub struct ProcessEnvironment<'a> {
    pub variables: &'a BTreeMap<String, String>,
    pub system_properties: &'a BTreeMap<String, String>,
}

pub fn expand_values(raw_values: &Values, environment: &ProcessEnvironment) -> Values {
    let mut expanded_values = raw_values.clone();
    for (key, value) in &mut expanded_values.entries {
        if !is_passed_unexpanded(raw_values, key) {
            let expander = Expander { key, raw_values, environment };
            *value = Value::new(&value.name, &expander.expand_text(&value.text, 0));
        }
    }
    expanded_values
}

/// KETE expands nothing in a Kafka destination's topic and properties.
fn is_passed_unexpanded(raw_values: &Values, key: &str) -> bool {
    let Some((route, destination_key)) = key.split_once(".destination.") else { return false };
    let kind = raw_values.entries.get(&format!("{route}.destination.kind"));
    let is_kafka = kind.is_some_and(|kind| DestinationKind::parse(&kind.text) == Ok(DestinationKind::Kafka));
    is_kafka && !destination_key.starts_with("tls.") && !destination_key.starts_with("headers.")
}

/// Expands the value of `key`.
struct Expander<'a> {
    key: &'a str,
    raw_values: &'a Values,
    environment: &'a ProcessEnvironment<'a>,
}

impl Expander<'_> {
    fn expand_text(&self, text: &str, depth: u8) -> String {
        let mut expanded = String::new();
        for Segment { literal, placeholder } in split_segments(text) {
            expanded.push_str(literal);
            let Some(placeholder) = placeholder else { continue };
            // `$${name}` is the escape for `${name}`.
            if literal.ends_with('$') {
                expanded.push_str(&placeholder.source[1..]);
                continue;
            }
            let expression = placeholder.expression;
            let (name, fallback) = expression.split_once(":-").unwrap_or((expression, placeholder.source));
            expanded.push_str(self.resolve_name(name, depth).as_deref().unwrap_or(fallback));
        }
        expanded
    }

    fn resolve_name(&self, name: &str, depth: u8) -> Option<String> {
        match name.split_once(':') {
            Some(("env", variable)) => self.environment.variables.get(variable).cloned(),
            Some(("sys", property)) => self.environment.system_properties.get(property).cloned(),
            Some(("file", argument)) => {
                let (_charset, path) = argument.split_once(':')?;
                read_text_file(&self.raw_values.home.join(path)).ok()
            }
            _ if depth < MAX_DEPTH => Some(self.expand_text(self.find_sibling(name)?, depth + 1)),
            _ => None,
        }
    }

    /// Looks for the key `name` next to this key, then next to each of its parents.
    fn find_sibling(&self, name: &str) -> Option<&str> {
        let relative_keys =
            self.key.rmatch_indices('.').map(|(index, _)| format!("{}{name}", &self.key[..=index]));
        let absolute_key = name.strip_prefix("kete.").unwrap_or(name).to_owned();
        let value = relative_keys.chain([absolute_key]).find_map(|key| self.raw_values.entries.get(&key))?;
        Some(&value.text)
    }
}
