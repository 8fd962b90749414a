//! Builds inputs and events for the tests.

use keypulse_event::filter::EventCatalog;
use keypulse_event::{Event, Field};
use keypulse_route::{ConfigSource, EngineConfig};

use crate::{ConfigLoader, Input, OPTION_PREFIX, Property};

pub const URL: &str = "url=pulsar://localhost\n";
pub const KETE_ROUTE: &str = "kete.routes.r.destination.kind=pulsar\n\
                              kete.routes.r.destination.service-url=pulsar://localhost\n\
                              kete.routes.r.destination.topic=t\n";

/// Takes `key=value` lines. KETE's keys go into the environment, a name that starts with `kc.` is a Keycloak
/// option as it is, and any other key gets our prefix.
pub fn create_input(lines: &str) -> Input {
    let to_strings = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    let mut input = Input {
        vocabulary: EventCatalog {
            event_types: to_strings(&["LOGIN", "LOGIN_ERROR", "LOGOUT"]),
            resource_types: to_strings(&["USER", "REALM"]),
            operations: to_strings(&["CREATE", "DELETE"]),
        },
        has_global_listeners: true,
        ..Input::default()
    };
    for (key, value) in lines.lines().filter_map(|line| line.split_once('=')) {
        if key.starts_with("kete.") {
            input.environment.insert(key.into(), value.into());
        } else {
            let name = if key.starts_with("kc.") { key.into() } else { format!("kc.{OPTION_PREFIX}{key}") };
            input.options.push(Property { name, value: Some(value.into()) });
        }
    }
    input
}

pub fn load_config(lines: &str) -> EngineConfig {
    ConfigLoader::new(create_input(lines)).load().unwrap_or_else(|error| panic!("{lines}: {error}"))
}

pub fn load_error(input: Input) -> String {
    ConfigLoader::new(input).load().err().expect("the configuration is invalid").to_string()
}

pub fn create_login(realm: &str) -> Event<'_> {
    Event::default().with(Field::Type, "LOGIN").with(Field::RealmName, realm).with(Field::UserId, "ada")
}
