//! Keycloak's options from `keycloak.conf` and the environment, with Keycloak's precedence and expressions.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use keypulse_settings::{Property, parse_properties};
use regex::{Captures, Regex};

use crate::error::CommandError;

/// An escaped dollar sign, `${name}` or `${name:default}`.
static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[$\\]\$|\$\{(?<name>[^}:]*)(?::(?<default>(?:[^{}]|\{[^{}]*\})*))?\}")
        .expect("the pattern is valid")
});

/// Ends the expansion of options that refer to each other in a cycle.
const MAX_EXPANSION_DEPTH: u8 = 8;

struct RawOption {
    name: String,
    value: String,
    /// Keycloak does not expand the value of a `KCRAW_` variable.
    is_literal: bool,
    is_from_environment: bool,
}

pub(super) struct KeycloakOptions<'a> {
    home: &'a Path,
    environment: &'a BTreeMap<String, String>,
    /// In ascending order of precedence.
    options: Vec<RawOption>,
}

impl<'a> KeycloakOptions<'a> {
    pub fn read(home: &'a Path, environment: &'a BTreeMap<String, String>) -> Result<Self, CommandError> {
        let path = match environment.get("KC_CONFIG_FILE") {
            Some(path) => path.into(),
            None => home.join("conf/keycloak.conf"),
        };
        if !environment.contains_key("KC_CONFIG_FILE") && !path.exists() {
            return Ok(Self::new(home, BTreeMap::new(), environment));
        }
        let bytes = fs::read(&path)
            .map_err(|source| CommandError::UnreadableConfigFile { path: path.clone(), source })?;
        // Keycloak too tolerates invalid UTF-8, for example in a comment.
        let text = String::from_utf8_lossy(&bytes);
        let properties = parse_properties(text.trim_start_matches('\u{feff}'))
            .map_err(|source| CommandError::InvalidConfigFile { path, source })?;
        Ok(Self::new(home, properties, environment))
    }

    fn new(
        home: &'a Path,
        file_properties: BTreeMap<String, String>,
        environment: &'a BTreeMap<String, String>,
    ) -> Self {
        let file_options = file_properties.into_iter().map(|(name, value)| RawOption {
            name,
            value,
            is_literal: false,
            is_from_environment: false,
        });
        let mut options = Vec::new();
        for mut source in [file_options.collect(), list_environment_options(environment)] {
            // Within a source, the spelling with double dashes takes precedence.
            source.sort_by_key(|option| option.name.contains("--"));
            options.extend(source);
        }
        Self { home, environment, options }
    }

    /// Includes the options of other listeners, so that the loader can reject a misspelt prefix.
    pub fn list_listener_options(&self) -> Vec<Property> {
        self.expand_listener_options(self.options.iter())
    }

    pub fn list_environment_listener_options(&self) -> Vec<Property> {
        self.expand_listener_options(self.options.iter().filter(|option| option.is_from_environment))
    }

    fn expand_listener_options<'b>(&self, options: impl Iterator<Item = &'b RawOption>) -> Vec<Property> {
        options
            .filter(|option| is_listener_option(&option.name))
            .map(|option| Property { name: option.name.clone(), value: self.expand_option(option) })
            .collect()
    }

    pub fn get_value(&self, name: &str) -> Option<String> {
        self.expand_option(self.find_option(name)?)
    }

    fn find_option(&self, name: &str) -> Option<&RawOption> {
        self.options.iter().rfind(|option| option.name == name)
    }

    fn expand_option(&self, option: &RawOption) -> Option<String> {
        if option.is_literal {
            return Some(option.value.clone());
        }
        self.expand_text(&option.value, MAX_EXPANSION_DEPTH)
    }

    /// Returns `None` if an expression has no value and no default.
    fn expand_text(&self, text: &str, max_depth: u8) -> Option<String> {
        let max_depth = max_depth.checked_sub(1)?;
        let mut is_resolved = true;
        let expanded = EXPRESSION.replace_all(text, |captures: &Captures| {
            let Some(name) = captures.name("name") else { return "$".into() };
            let value = self
                .resolve_name(name.as_str(), max_depth)
                .or_else(|| self.expand_text(captures.name("default")?.as_str(), max_depth));
            is_resolved &= value.is_some();
            value.unwrap_or_default()
        });
        is_resolved.then(|| expanded.into())
    }

    fn resolve_name(&self, name: &str, max_depth: u8) -> Option<String> {
        if name == "kc.home.dir" {
            return Some(self.home.to_string_lossy().into());
        }
        let variable = name.strip_prefix("env.").unwrap_or(name);
        let uppercase_variable = variable.to_uppercase().replace(['.', '-'], "_");
        if let Some(value) = self.environment.get(variable).or(self.environment.get(&uppercase_variable)) {
            return Some(value.clone());
        }
        let option = self.find_option(name.strip_prefix("kc.")?)?;
        self.expand_text(&option.value, max_depth)
    }
}

/// The provider's `Input` selects the same names.
fn is_listener_option(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("keypulse") || name.contains("listener")
}

fn list_environment_options(environment: &BTreeMap<String, String>) -> Vec<RawOption> {
    let mut options = Vec::new();
    for (variable, value) in environment {
        let Some((prefix @ ("KC" | "KCRAW"), suffix)) = variable.split_once('_') else { continue };
        let name = match environment.get(&format!("KCKEY_{suffix}")) {
            Some(exact_name) => exact_name.clone(),
            None => suffix.to_lowercase().replace('_', "-"),
        };
        options.push(RawOption {
            name,
            value: value.clone(),
            is_literal: prefix == "KCRAW",
            is_from_environment: true,
        });
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn applies_keycloak_precedence_and_expressions() {
        let file = "keypulse--a=file\nkeypulse--b=${HOST}:${PORT:6650}/${kc.db}\nkeypulse--c=kc-${realm}\n\
                    keypulse--d=pa$$word\\\\${x}\nkeypulse--e=${kc.home.dir}/spool\ndb=${DB:${OTHER:postgres}}";
        let environment =
            "HOST=broker\nKC_KEYPULSE__A=environment\nKCRAW_KEYPULSE__F=${raw}\nKC_X=1\nKCKEY_X=keypulse--G";
        let environment = parse_properties(environment).unwrap();
        let options = KeycloakOptions::new(Path::new("/home"), parse_properties(file).unwrap(), &environment);
        let values =
            ["a", "b", "c", "d", "e", "f", "G"].map(|key| options.get_value(&format!("keypulse--{key}")));
        assert_eq!(
            values.map(|value| value.unwrap_or("unresolved".into())),
            [
                "environment",
                "broker:6650/postgres",
                "unresolved",
                "pa$word${x}",
                "/home/spool",
                "${raw}",
                "1"
            ]
        );
    }

    #[test]
    fn lists_options_with_misspelt_prefix() {
        let file = parse_properties("spi-events-listener--keypluse--a=1\ndb=postgres").unwrap();
        let environment = parse_properties("KC_SPI_EVENTS_LISTNER__KEYPULSE__B=2\nKC_DB=mysql").unwrap();
        let options = KeycloakOptions::new(Path::new("/home"), file, &environment).list_listener_options();
        let names: Vec<_> = options.iter().map(|option| option.name.as_str()).collect();
        assert_eq!(names, ["spi-events-listener--keypluse--a", "spi-events-listner--keypulse--b"]);
    }
}
