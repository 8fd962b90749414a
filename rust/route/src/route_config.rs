//! Which events a route takes, the records that it makes of them, and where it sends those.

use std::sync::Arc;

use keypulse_destination::{Target, Targets};
use keypulse_event::filter::Filter;
use keypulse_event::include::Include;
use keypulse_event::privacy::Privacy;
use keypulse_event::template::Template;
use keypulse_event::{Event, Flags};
use keypulse_formats::Encoder;
use keypulse_spool::WhenFull;

/// The headers that Keypulse sets itself.
pub const RESERVED_HEADERS: &[&str] =
    &["eventkind", "eventtype", "contenttype", "eventid", "indoubt", "replayed", "traceparent"];

#[derive(Clone)]
pub struct RouteConfig {
    /// Identifies the route's backlog in the spool.
    pub name: String,
    pub conventions: Conventions,
    pub filter: Filter,
    pub targets: Targets,
    pub key: KeyConfig,
    pub headers: Vec<(String, Template)>,
    pub encoder: Arc<dyn Encoder>,
    pub include: Include,
    pub privacy: Privacy,
    pub when_full: WhenFull,
    /// Events per second.
    pub max_rate: Option<u32>,
    pub max_attempts: Option<u32>,
}

/// The derive macro cannot compare an `Arc<dyn Encoder>` (rust-lang/rust#31740). The pattern has no `..`, so
/// a new field cannot be forgotten.
impl PartialEq for RouteConfig {
    fn eq(&self, other: &Self) -> bool {
        let Self {
            name,
            conventions,
            filter,
            targets,
            key,
            headers,
            encoder,
            include,
            privacy,
            when_full,
            max_rate,
            max_attempts,
        } = self;
        *name == other.name
            && *conventions == other.conventions
            && *filter == other.filter
            && *targets == other.targets
            && *key == other.key
            && *headers == other.headers
            && **encoder == *other.encoder
            && *include == other.include
            && *privacy == other.privacy
            && *when_full == other.when_full
            && *max_rate == other.max_rate
            && *max_attempts == other.max_attempts
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyConfig {
    /// The event's subject, which is usually a user.
    Default,
    /// Falls back to the default key if a variable has no value.
    Template(Template),
    None,
}

/// Behaviour that no option sets, in which a route translated from another listener's settings may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conventions {
    /// Part of the stored labels of spill queues, so it must never change.
    pub name: &'static str,
    /// Whether the route also takes events from realms that do not list the listener.
    pub listens_in_every_realm: bool,
    /// Whether the route ignores the realm's "Include representation" switch.
    pub always_includes_representation: bool,
    /// Whether a record has the event's id, time and trace context outside its body.
    pub sends_event_metadata: bool,
}

impl Conventions {
    pub const NATIVE: Self = Self {
        name: "Keypulse",
        listens_in_every_realm: false,
        always_includes_representation: false,
        sends_event_metadata: true,
    };
}

impl RouteConfig {
    /// Whether the route may take events from this event's realm, given the realm's list of listeners.
    #[inline]
    pub fn listens_to(&self, event: &Event) -> bool {
        self.conventions.listens_in_every_realm || !event.has_flag(Flags::REALM_NOT_ENABLED)
    }

    pub fn matches(&self, event: &Event) -> bool {
        self.listens_to(event) && self.filter.matches(event)
    }

    /// Every template in an address, a key or a header.
    pub fn list_templates(&self) -> Vec<&Template> {
        let mut templates = Vec::new();
        for Target { address, routing_key, .. } in
            self.targets.dead_letters.iter().chain([&self.targets.events])
        {
            templates.push(address);
            templates.extend(routing_key);
        }
        if let KeyConfig::Template(template) = &self.key {
            templates.push(template);
        }
        templates.extend(self.headers.iter().map(|(_, value)| value));
        templates
    }
}
