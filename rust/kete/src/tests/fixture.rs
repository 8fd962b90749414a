//! Translates settings that a test writes as `key=value` lines, without `kete.`.

use std::collections::BTreeMap;

use keypulse_config::{ConfigError, Value, Values};
use keypulse_destination::LoadContext;
use keypulse_event::{Event, Field};
use keypulse_route::RouteConfig;

use crate::{ProcessEnvironment, translate_routes};

/// The `destination.*` keys of a minimal route.
pub const PULSAR: &str = "kind=pulsar\nservice-url=pulsar://localhost\ntopic=t\n";

pub struct Translation {
    pub routes: Vec<RouteConfig>,
    pub context: LoadContext,
}

/// The environment has `VARIABLE=env`, and the system properties have `a=property`.
pub fn translate(lines: &str) -> Result<Translation, ConfigError> {
    let mut values = Values { prefix: "kete.".into(), ..Values::default() };
    for (key, text) in lines.lines().filter_map(|line| line.split_once('=')) {
        values.entries.insert(key.into(), Value::new(&format!("kete.{key}"), text));
    }
    let environment = ProcessEnvironment {
        variables: &BTreeMap::from([("VARIABLE".into(), "env".into()), ("NUMBER".into(), "5".into())]),
        system_properties: &BTreeMap::from([("a".into(), "property".into())]),
    };
    let mut context = LoadContext::default();
    let routes = translate_routes(&values, &environment, &mut context)?;
    Ok(Translation { routes, context })
}

pub fn add_prefix(prefix: &str, lines: &str) -> String {
    lines.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

/// Translates the route `r`, which has only these `destination.*` keys.
pub fn translate_destination(lines: &str) -> Result<Translation, ConfigError> {
    translate(&add_prefix("routes.r.destination.", lines))
}

/// Translates the Pulsar route `r`, with these additional keys.
pub fn translate_pulsar_route(lines: &str) -> Result<Translation, ConfigError> {
    translate(&(add_prefix("routes.r.destination.", PULSAR) + &add_prefix("routes.r.", lines)))
}

pub fn create_login(realm: &str) -> Event<'_> {
    Event::default().with(Field::Type, "LOGIN").with(Field::RealmName, realm).with(Field::UserId, "ada")
}
