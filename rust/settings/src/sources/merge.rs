//! Merges the sources into two sets of values: Keypulse's and KETE's.
//!
//! Keycloak's options and the environment take precedence over `config-file`. An empty value of one of our own
//! options counts as not set, so it hides no other.

use std::collections::{BTreeMap, BTreeSet};

use keypulse_config::{ConfigError, Value, Values, read_text_file};

use super::option_name::{OPTION_PREFIX, OptionName, normalize_key};
use super::properties::parse_strict_properties;
use crate::input::{Input, Property};

const CONFIG_FILE_KEY: &str = "config-file";
const KETE_PREFIX: &str = "kete.";

#[derive(Debug, thiserror::Error)]
#[error(
    "Keycloak has blanked this value, because it holds a ${{...}} that names nothing. Templates take {{realm}}, \
     with no dollar sign. For a secret, use the key's -file variant."
)]
pub struct BlankedValue;

#[derive(Debug, thiserror::Error)]
#[error("the prefix is misspelt, so nothing reads this option. Write it as \"{OPTION_PREFIX}{key}\"")]
struct MisspeltPrefix {
    key: String,
}

pub struct Sources {
    pub keypulse: Values,
    pub kete: Values,
    pub warnings: BTreeSet<String>,
}

impl Sources {
    pub fn merge(input: &Input) -> Result<Self, ConfigError> {
        let mut sources = Self {
            keypulse: Values { home: input.home.clone(), ..Values::default() },
            kete: Values { prefix: KETE_PREFIX.into(), home: input.home.clone(), ..Values::default() },
            warnings: BTreeSet::new(),
        };
        sources.add_keycloak_options(&input.options)?;
        sources.add_environment(&input.environment);
        sources.add_config_file()?;
        Ok(sources)
    }

    fn add_keycloak_options(&mut self, options: &[Property]) -> Result<(), ConfigError> {
        let mut strongest_by_key = BTreeMap::new();
        for option in options {
            if option.value.as_ref().is_some_and(|value| value.trim().is_empty()) {
                continue;
            }
            if let OptionName::Accepted { key } = OptionName::classify(&option.name) {
                strongest_by_key.insert(normalize_key(key), (key, &option.value));
            }
        }
        for (key, (typed_key, text)) in strongest_by_key {
            let text = text.as_ref().ok_or_else(|| ConfigError::invalid(typed_key, BlankedValue))?;
            self.keypulse.entries.insert(key, Value::new(typed_key, text));
        }
        self.check_unread_options(options)
    }

    fn check_unread_options(&mut self, options: &[Property]) -> Result<(), ConfigError> {
        for Property { name, value } in options {
            let text = value.as_deref().map(str::trim);
            if text == Some("") {
                continue;
            }
            let may_be_variable = text.is_some_and(|text| self.may_be_variable(name, text));
            let typed_name = name.strip_prefix("kc.").unwrap_or(name);
            match OptionName::classify(name) {
                OptionName::Misspelt { key } if !may_be_variable => {
                    return Err(ConfigError::invalid(typed_name, MisspeltPrefix { key }));
                }
                OptionName::Misspelt { .. } | OptionName::Unrecognized => {
                    self.warnings.insert(format!(
                        "Keypulse does not read the option {}. Its own options start with {OPTION_PREFIX}.",
                        normalize_key(typed_name)
                    ));
                }
                OptionName::Accepted { .. } | OptionName::Foreign => {}
            }
        }
        Ok(())
    }

    /// Whether an option may only be there for a `${...}` in one of ours, as `KC_KEYPULSE_TOKEN` may be.
    /// Keycloak has expanded those already, so only the value suggests it, and it still gets a warning.
    fn may_be_variable(&self, name: &str, text: &str) -> bool {
        let name = normalize_key(name.strip_prefix("kc.").unwrap_or(name));
        let is_spi_option = name.starts_with("spi") || name.contains("listener");
        !is_spi_option && self.keypulse.entries.values().any(|value| value.text.contains(text))
    }

    fn add_environment(&mut self, environment: &BTreeMap<String, String>) {
        for (name, text) in environment {
            let name = name.trim();
            if let Some(key) = name.strip_prefix(KETE_PREFIX) {
                self.kete.entries.insert(key.into(), Value::new(name, text));
            }
        }
    }

    fn add_config_file(&mut self) -> Result<(), ConfigError> {
        let Some(path) = self.keypulse.get(CONFIG_FILE_KEY) else { return Ok(()) };
        let content = self.keypulse.check(CONFIG_FILE_KEY, read_text_file(&self.keypulse.home.join(path)))?;
        for (name, text) in self.keypulse.check(CONFIG_FILE_KEY, parse_strict_properties(&content))? {
            if let Some(key) = name.strip_prefix(KETE_PREFIX) {
                self.kete.entries.entry(key.into()).or_insert(Value::new(&name, &text));
            } else if !text.trim().is_empty() {
                self.add_file_option(&name, &text)?;
            }
        }
        Ok(())
    }

    /// In `config-file` the prefix is optional.
    fn add_file_option(&mut self, name: &str, text: &str) -> Result<(), ConfigError> {
        let typed_key = match OptionName::classify(name) {
            OptionName::Accepted { key } => key,
            // Any other key may mention Keypulse in the name of a route or a header.
            OptionName::Misspelt { key } if normalize_key(name).starts_with("spi") => {
                return Err(ConfigError::invalid(name, MisspeltPrefix { key }));
            }
            _ => name,
        };
        self.keypulse.entries.entry(normalize_key(typed_key)).or_insert(Value::new(typed_key, text));
        Ok(())
    }
}
