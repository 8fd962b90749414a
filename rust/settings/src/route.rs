//! Parses the values of one route. An option that has no effect on the route is an error.

use keypulse_config::{ConfigError, ExposeSecret};
use keypulse_destination::{DestinationRequest, LoadContext};
use keypulse_event::filter::EventCatalog;
use keypulse_route::{Conventions, RouteConfig};

use crate::catalog::{CATALOG, Scope};
use crate::options::{FilterOptions, InheritedOptions, RouteOptions, find_destination};
use crate::route_values::RouteValues;

#[derive(Debug, thiserror::Error)]
enum UnusedOption {
    #[error("this option has no effect on route {route:?} ({actual}). It applies to {}", expected.join(" and "))]
    OtherPlugin { route: String, actual: String, expected: Vec<String> },
    #[error("this option has no effect on route {route:?} (kind={kind}), whose routing key replaces it")]
    ReplacedByRoutingKey { route: String, kind: &'static str },
    #[error(
        "this option has no effect on route {route:?} (kind={kind}). It depends on another option, on the method \
         of authentication, or on a URL with TLS"
    )]
    MissingPrerequisite { route: String, kind: &'static str },
}

pub fn parse_route(
    route: RouteValues,
    event_catalog: &EventCatalog,
    context: &mut LoadContext,
) -> Result<RouteConfig, ConfigError> {
    let RouteValues { name, values } = route;
    let options: RouteOptions = values.read()?;
    let format = options.format.factory;
    let encoder = (format.parse)(&values, context)?;

    let url = values.check("url", options.url.read_text_blocking())?;
    let destination = match options.kind {
        Some(kind) => kind.factory,
        None => values.check("url", find_destination(url.expose_secret()))?,
    };
    let request = DestinationRequest {
        url: url.expose_secret(),
        values: &values,
        content_type: encoder.content_type(),
        avro_schema: encoder.avro_schema(),
    };
    let targets = (destination.parse)(&request, context)?;
    if targets.events.routing_key.is_some() && options.key.is_some() {
        return Err(
            values.invalid("key", UnusedOption::ReplacedByRoutingKey { route: name, kind: destination.kind })
        );
    }

    let inherited: InheritedOptions = values.read()?;
    let config = RouteConfig {
        name,
        conventions: Conventions::NATIVE,
        filter: values.read::<FilterOptions>()?.build_filter(&values, event_catalog)?,
        targets,
        key: options.parse_key(&values)?,
        headers: options.parse_headers(&values)?,
        encoder,
        include: options.parse_include(&values)?,
        privacy: inherited.build_privacy(&values)?,
        when_full: inherited.when_full(),
        max_rate: options.max_rate,
        max_attempts: options.max_attempts,
    };
    if let Some(key) = values.unread_keys().next() {
        return Err(values.invalid(key, explain_unused(key, config.name, destination.kind, format.name)));
    }
    Ok(config)
}

fn explain_unused(key: &str, route: String, kind: &'static str, format: &'static str) -> UnusedOption {
    let mut expected = Vec::new();
    for scope in CATALOG.find_scopes(key) {
        match scope {
            Scope::Destination(other_kind) if other_kind != kind => {
                expected.push(format!("kind={other_kind}"))
            }
            Scope::Format(other_format) if other_format != format => {
                expected.push(format!("format={other_format}"))
            }
            _ => return UnusedOption::MissingPrerequisite { route, kind },
        }
    }
    UnusedOption::OtherPlugin { route, actual: format!("kind={kind}, format={format}"), expected }
}
