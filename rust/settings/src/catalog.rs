//! Every option, in the sections of the option reference. The check of keys and Keycloak's metadata use it too.

use std::collections::HashSet;

use keypulse_config::{OptionDeclaration, ValueType, declare_options};
use keypulse_destination::SecurityConfig;
use keypulse_registry::{DESTINATIONS, FORMATS};
use once_cell::sync::Lazy;
use serde_json::json;

use crate::options::{
    FilterOptions, GlobalOptions, InheritedOptions, RouteOptions, SourceOptions, SpoolOptions,
};

pub static CATALOG: Lazy<OptionCatalog> = Lazy::new(OptionCatalog::build);

pub struct OptionCatalog {
    pub sections: Vec<Section>,
}

pub struct Section {
    #[cfg_attr(not(test), expect(dead_code, reason = "a test generates the option reference"))]
    pub title: String,
    pub scope: Scope,
    pub options: Vec<OptionDeclaration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Valid only at the top level.
    Global,
    /// Valid on a route, whose default is the top-level value.
    Inherited,
    /// Valid on any route.
    Route,
    /// Valid on a route that has this format.
    Format(&'static str),
    /// Valid on a route that has this kind of destination.
    Destination(&'static str),
}

impl Section {
    fn new(title: impl Into<String>, scope: Scope, options: Vec<OptionDeclaration>) -> Self {
        Self { title: title.into(), scope, options }
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.options.iter().any(|option| match option.family_prefix() {
            Some(prefix) => key.starts_with(prefix),
            None => option.keys().any(|known_key| known_key == key),
        })
    }
}

impl OptionCatalog {
    fn build() -> Self {
        let mut restart_options =
            [declare_options::<SourceOptions>(), declare_options::<SpoolOptions>()].concat();
        for option in &mut restart_options {
            option.help.push_str(" Changing this option needs a restart.");
        }
        let mut sections = vec![
            Section::new(
                "Global",
                Scope::Global,
                [declare_options::<GlobalOptions>(), restart_options].concat(),
            ),
            Section::new("Inherited by every route", Scope::Inherited, declare_options::<InheritedOptions>()),
            Section::new("Route", Scope::Route, declare_options::<RouteOptions>()),
            Section::new("Filters", Scope::Route, declare_options::<FilterOptions>()),
        ];
        for format in FORMATS {
            let title = format!("Format `{}`", format.name);
            sections.push(Section::new(title, Scope::Format(format.name), (format.declare_options)()));
        }
        sections.push(Section::new("TLS", Scope::Route, SecurityConfig::declare_tls_options()));
        sections.push(Section::new("Authentication", Scope::Route, SecurityConfig::declare_auth_options()));
        for destination in DESTINATIONS {
            let options = (destination.declare_options)();
            sections.push(Section::new(destination.title, Scope::Destination(destination.kind), options));
        }
        sections.retain(|section| !section.options.is_empty());
        Self { sections }
    }

    /// The scopes in which `key` is an option. There is none for an unknown key.
    pub fn find_scopes(&self, key: &str) -> Vec<Scope> {
        self.sections.iter().filter(|section| section.has_key(key)).map(|section| section.scope).collect()
    }

    pub fn has_key_in(&self, scope: Scope, key: &str) -> bool {
        self.find_scopes(key).contains(&scope)
    }

    /// Whether `key` is an option, or has the prefix of a named route.
    pub fn resembles_key(&self, key: &str) -> bool {
        key.starts_with("route-") || !self.find_scopes(key).is_empty()
    }

    pub fn list_keys(&self, is_selected: impl Fn(Scope) -> bool) -> Vec<String> {
        let sections = self.sections.iter().filter(|section| is_selected(section.scope));
        sections.flat_map(|section| &section.options).flat_map(OptionDeclaration::keys).collect()
    }

    /// Whether the value of `key` may be any text, as that of a password or a header may.
    pub fn is_free_text(&self, key: &str) -> bool {
        self.options().any(|option| match option.family_prefix() {
            Some(prefix) => key.starts_with(prefix),
            None => option.key == key && option.value_type == ValueType::Secret && key != "url",
        })
    }

    fn options(&self) -> impl Iterator<Item = &OptionDeclaration> {
        self.sections.iter().flat_map(|section| &section.options)
    }
}

/// Describes the options for Keycloak's `getConfigMetadata()`. A key that several destinations have occurs once.
pub fn describe_options() -> serde_json::Value {
    let mut described_keys = HashSet::new();
    let mut descriptions = Vec::new();
    for option in CATALOG.options() {
        if described_keys.insert(&option.key) {
            descriptions.push(json!({
                "key": option.key,
                "default": option.default.as_deref().unwrap_or_default(),
                "secret": option.value_type == ValueType::Secret,
                "help": option.help,
            }));
        }
    }
    descriptions.into()
}
