//! How a destination's options become plain data, and how that data becomes a running destination.

use std::any::Any;
use std::sync::Arc;

use keypulse_config::{ConfigError, DynEq, OptionDeclaration, Values};
use keypulse_event::template::Template;

use crate::destination::Destination;
use crate::host::LoadContext;

/// A destination's entry in the registry.
pub struct DestinationFactory {
    /// The value of the option `kind`.
    pub kind: &'static str,
    /// The heading of its section in the option reference.
    pub title: &'static str,
    /// The URL schemes that select it.
    pub schemes: &'static [&'static str],
    /// Its own options, without those for TLS and authentication.
    pub declare_options: fn() -> Vec<OptionDeclaration>,
    /// Validates the options without using the network. An option that it does not read is rejected.
    pub parse: fn(&DestinationRequest, &mut LoadContext) -> Result<Targets, ConfigError>,
}

/// What a destination may know about its route.
pub struct DestinationRequest<'a> {
    /// It may hold a secret. Attribute an error in it to the key `url`.
    pub url: &'a str,
    pub values: &'a Values,
    pub content_type: &'a str,
    /// The Avro schema of the route's format, if that has one.
    pub avro_schema: Option<&'a str>,
}

/// A destination's validated options. Derive `PartialEq`: a reload restarts a route only if they differ.
pub trait DestinationConfig: DynEq + Send + Sync {
    /// Does no I/O and starts no thread.
    fn build(&self) -> Arc<dyn Destination>;
}

impl PartialEq for dyn DestinationConfig {
    fn eq(&self, other: &Self) -> bool {
        self.is_equal_to(other as &dyn Any)
    }
}

/// Where a route sends its records.
#[derive(Clone)]
pub struct Target {
    pub destination: Arc<dyn DestinationConfig>,
    /// A topic, an exchange, or the variable parts of a URL.
    pub address: Template,
    /// Replaces the route's `key`, and is escaped like an address.
    pub routing_key: Option<Template>,
    /// For the log and for Provider info. It holds no secret.
    pub summary: String,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        *self.destination == *other.destination
            && self.address == other.address
            && self.routing_key == other.routing_key
    }
}

#[derive(Clone, PartialEq)]
pub struct Targets {
    pub events: Target,
    /// Gets a record for each dead letter.
    pub dead_letters: Option<Target>,
}
