//! Translates one of KETE's routes.

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{LoadContext, Targets};
use keypulse_event::filter::{Condition, EventCatalog, FilterField};
use keypulse_event::include::Include;
use keypulse_event::privacy::Privacy;
use keypulse_event::template::{Part, Template, Variable};
use keypulse_route::{Conventions, KeyConfig, RouteConfig};
use keypulse_spool::WhenFull;

use crate::address::find_admin_only_suffix;
use crate::destinations::{amqp, http, kafka, pulsar};
use crate::kind::DestinationKind;
use crate::matchers::translate_filter;
use crate::serializer::translate_serializer;
use crate::superseded::{validate_retry, warn_of_superseded_keys};
use crate::values::KeteValues;

pub const CONVENTIONS: Conventions = Conventions {
    name: "Kete",
    listens_in_every_realm: true,
    always_includes_representation: true,
    sends_event_metadata: false,
};

/// KETE ignores a custom header with one of these names.
const RESERVED_HEADERS: [&str; 3] = ["eventkind", "eventtype", "contenttype"];

pub fn translate_route(
    name: &str,
    route: &Values,
    context: &mut LoadContext,
) -> Result<RouteConfig, ConfigError> {
    let destination = route.with_prefix("destination.");
    let kind = destination.check("kind", DestinationKind::parse(destination.require("kind")?))?;
    let mut filter = translate_filter(route)?;
    let target = match kind {
        DestinationKind::Pulsar => pulsar::translate_target(&destination, context)?,
        DestinationKind::Kafka => kafka::translate_target(&destination, context)?,
        DestinationKind::Http => http::translate_target(&destination, context)?,
        DestinationKind::Amqp => amqp::translate_target(&destination, context)?,
    };
    if let Some(suffix) = find_admin_only_suffix(&target.address) {
        if is_invalid_for_user_events(kind, suffix) {
            let admin_only = Condition::parse(FilterField::Kind, "admin", &EventCatalog::default());
            filter.conditions.push(admin_only.expect("admin is a kind of event"));
        } else if kind == DestinationKind::Amqp {
            let risk = "in a user event its variable stays as text, and the event waits for that exchange.";
            destination.add_warning("exchange", risk, context);
        }
    }
    let config = RouteConfig {
        // The same spelling as a native route's name, so that one can take over the backlog.
        name: name.to_lowercase().replace('_', "-"),
        conventions: CONVENTIONS,
        filter,
        targets: Targets { events: target, dead_letters: None },
        key: select_key(kind),
        headers: translate_headers(&destination),
        encoder: translate_serializer(&route.with_prefix("serializer."))?,
        include: Include::default(),
        privacy: Privacy::default(),
        when_full: WhenFull::Reject,
        max_rate: None,
        max_attempts: None,
    };
    validate_retry(&route.with_prefix("retry."))?;
    warn_of_superseded_keys(name, route, context);
    Ok(config)
}

/// Whether an address is invalid with a literal `${...}` at the start of `suffix`, so that KETE drops the event.
fn is_invalid_for_user_events(kind: DestinationKind, suffix: &[Part]) -> bool {
    match kind {
        DestinationKind::Kafka | DestinationKind::Http => true,
        // A topic's local name may hold any text, but its tenant and namespace may not.
        DestinationKind::Pulsar => {
            suffix.iter().any(|part| matches!(part, Part::Text(text) if text.contains('/')))
        }
        DestinationKind::Amqp => false,
    }
}

fn select_key(kind: DestinationKind) -> KeyConfig {
    // A webhook's key is not sent, and only determines which events may be sent in parallel.
    if kind == DestinationKind::Http {
        return KeyConfig::Default;
    }
    KeyConfig::Template(Template {
        parts: vec![Part::Value { variable: Variable::Type, case: None, fallback: None }],
    })
}

fn translate_headers(destination: &Values) -> Vec<(String, Template)> {
    let mut headers = Vec::new();
    for header in destination.find_by_prefix("headers.") {
        if !RESERVED_HEADERS.contains(&header.name.as_str()) {
            headers.push((header.name, Template::from_literal(&header.value)));
        }
    }
    headers
}
