//! Assigns each key to its route, and rejects keys that no option has.
//!
//! A key belongs to the listed route with the longest matching prefix `route-<name>-`, or else to the top level.
//! The top level is the route `default` if it has a key that is neither global nor inherited.

use keypulse_config::{ConfigError, Values};
use keypulse_event::spelling::{format_suggestion, split_list};

use crate::catalog::{CATALOG, Scope};

const DEFAULT_ROUTE_NAME: &str = "default";
const MAX_ROUTE_NAME_LENGTH: usize = 64;

pub struct RouteValues {
    pub name: String,
    /// Includes the inherited values.
    pub values: Values,
}

#[derive(Debug, thiserror::Error)]
enum RouteNameError {
    #[error(
        "{name:?} is not a name of up to {MAX_ROUTE_NAME_LENGTH} ASCII letters, digits and dashes. Commas separate the names"
    )]
    Invalid { name: String },
    #[error("{name:?} is listed twice")]
    Duplicate { name: String },
    #[error("{DEFAULT_ROUTE_NAME:?} is the name of the top-level route")]
    Reserved,
}

#[derive(Debug, thiserror::Error)]
enum KeyError {
    #[error("there is no such option.{suggestion}")]
    Unknown { suggestion: String },
    #[error("no such route is listed in \"routes\".{suggestion}")]
    UnlistedRoute { suggestion: String },
    #[error("this option applies to all routes. Write it as {key:?}")]
    Global { key: String },
}

/// Shell syntax, which a properties file takes as part of the value.
#[derive(Debug, thiserror::Error)]
enum SyntaxError {
    #[error("the value is in quotation marks. Remove them")]
    Quoted,
    #[error("a comment follows the value. Move it to a line of its own")]
    TrailingComment,
}

/// Rejects quotation marks and comments in the global options, before any of them is parsed.
pub fn check_global_syntax(all_values: &Values) -> Result<(), ConfigError> {
    for (key, value) in &all_values.entries {
        if CATALOG.has_key_in(Scope::Global, key) {
            all_values.check(key, check_syntax(key, &value.text))?;
        }
    }
    Ok(())
}

/// `route_list` is the value of the option `routes`.
pub fn split_by_route(all_values: &Values, route_list: &str) -> Result<Vec<RouteValues>, ConfigError> {
    let names = all_values.check("routes", parse_route_names(route_list))?;
    let create_values =
        |prefix: String| Values { prefix, home: all_values.home.clone(), ..Values::default() };
    let mut top_level = create_values(String::new());
    let mut routes = Vec::new();
    for name in &names {
        routes.push(RouteValues { name: name.clone(), values: create_values(format!("route-{name}-")) });
    }

    for (full_key, value) in &all_values.entries {
        if CATALOG.has_key_in(Scope::Global, full_key) {
            continue;
        }
        let candidates = routes.iter_mut().map(|route| &mut route.values);
        let owner = candidates
            .filter(|values| full_key.starts_with(&values.prefix))
            .max_by_key(|values| values.prefix.len())
            .unwrap_or(&mut top_level);
        let key = &full_key[owner.prefix.len()..];
        all_values.check(full_key, check_key(&owner.prefix, key, &names))?;
        all_values.check(full_key, check_syntax(key, &value.text))?;
        owner.entries.insert(key.into(), value.clone());
    }

    for route in &mut routes {
        inherit_values(&mut route.values, &top_level);
    }
    if top_level.entries.keys().any(|key| !CATALOG.has_key_in(Scope::Inherited, key)) {
        if names.iter().any(|name| name == DEFAULT_ROUTE_NAME) {
            return Err(all_values.invalid("routes", RouteNameError::Reserved));
        }
        routes.insert(0, RouteValues { name: DEFAULT_ROUTE_NAME.into(), values: top_level });
    }
    Ok(routes)
}

/// A route's own secret also overrides the `-file` variant at the top level, and the other way round.
fn inherit_values(route: &mut Values, top_level: &Values) {
    let overridden_keys: Vec<_> =
        route.entries.keys().map(|key| key.trim_end_matches("-file").to_owned()).collect();
    for (key, value) in &top_level.entries {
        let is_overridden =
            overridden_keys.iter().any(|overridden| overridden == key.trim_end_matches("-file"));
        if CATALOG.has_key_in(Scope::Inherited, key) && !is_overridden {
            route.entries.insert(key.clone(), value.clone());
        }
    }
}

fn parse_route_names(list: &str) -> Result<Vec<String>, RouteNameError> {
    let mut names = Vec::new();
    for typed_name in split_list(list) {
        // This is the only spelling that every source of options can express.
        let name = typed_name.to_lowercase().replace('_', "-");
        let has_valid_chars = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if name.len() > MAX_ROUTE_NAME_LENGTH || !has_valid_chars {
            return Err(RouteNameError::Invalid { name });
        }
        if names.contains(&name) {
            return Err(RouteNameError::Duplicate { name });
        }
        names.push(name);
    }
    Ok(names)
}

/// `key` follows `prefix`, which is empty at the top level.
fn check_key(prefix: &str, key: &str, route_names: &[String]) -> Result<(), KeyError> {
    match CATALOG.find_scopes(key).first() {
        Some(Scope::Global) => return Err(KeyError::Global { key: key.into() }),
        Some(_) => return Ok(()),
        None => {}
    }
    if prefix.is_empty() && key.starts_with("route-") {
        let route_keys = CATALOG.list_keys(|scope| scope != Scope::Global);
        let mut candidates = Vec::new();
        for name in route_names {
            candidates.extend(route_keys.iter().map(|route_key| format!("route-{name}-{route_key}")));
        }
        return Err(KeyError::UnlistedRoute { suggestion: format_suggestion(key, candidates) });
    }
    let valid_keys = CATALOG.list_keys(|scope| prefix.is_empty() || scope != Scope::Global);
    let candidates = valid_keys.iter().map(|valid_key| format!("{prefix}{valid_key}"));
    Err(KeyError::Unknown { suggestion: format_suggestion(&format!("{prefix}{key}"), candidates) })
}

fn check_syntax(key: &str, text: &str) -> Result<(), SyntaxError> {
    const QUOTATION_MARKS: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
    if CATALOG.is_free_text(key) {
        Ok(())
    } else if text.starts_with(QUOTATION_MARKS) && text.ends_with(QUOTATION_MARKS) {
        Err(SyntaxError::Quoted)
    } else if text.contains(" #") {
        Err(SyntaxError::TrailingComment)
    } else {
        Ok(())
    }
}
