//! Evaluates a route's conditions, on a whole event or on its realm, kind and type alone.

use super::condition::Condition;
use super::field::FilterField;
use crate::event::Event;
use crate::type_naming::TypeNaming;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// An event must match all of these.
    pub conditions: Vec<Condition>,
    /// An event is excluded if it matches all conditions of one rule.
    pub exclusions: Vec<Vec<Condition>>,
    /// Whether a realm's creation and deletion count as events of that realm.
    pub use_subject_realm: bool,
    pub type_naming: TypeNaming,
}

/// What realm, kind and stored type alone say about an event. It can be cached by those three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefilterResult {
    NoMatch,
    Match,
    /// [`Filter::matches`] must decide for each event.
    DependsOnEvent,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty() && self.exclusions.is_empty()
    }

    /// Reads only the event's realm, kind and stored type.
    pub fn prefilter(&self, event: &Event) -> PrefilterResult {
        let is_undecided = |condition: &Condition| match condition.field {
            FilterField::Kind => false,
            FilterField::Realm => self.use_subject_realm && event.may_have_subject_realm(),
            FilterField::Type => {
                let matches_stored_type = condition.matches(event, None);
                let mut alternatives = self.type_naming.list_alternative_types(event);
                alternatives
                    .any(|name| condition.pattern.matches(Some(name.as_bytes())) != matches_stored_type)
            }
            _ => true,
        };
        let may_match =
            |condition: &Condition| is_undecided(condition) || condition.matches(event, event.realm());
        let must_match =
            |condition: &Condition| !is_undecided(condition) && condition.matches(event, event.realm());
        if !self.conditions.iter().all(may_match)
            || self.exclusions.iter().any(|rule| rule.iter().all(must_match))
        {
            PrefilterResult::NoMatch
        } else if self.conditions.iter().all(must_match)
            && !self.exclusions.iter().any(|rule| rule.iter().all(may_match))
        {
            PrefilterResult::Match
        } else {
            PrefilterResult::DependsOnEvent
        }
    }

    /// Takes the event as it is stored, and applies `type_naming` itself.
    pub fn matches(&self, event: &Event) -> bool {
        let mut event = event.clone();
        self.type_naming.apply(&mut event);
        let realm = self.resolve_realm(&event);
        let matches = |condition: &Condition| condition.matches(&event, realm);
        self.conditions.iter().all(matches) && !self.exclusions.iter().any(|rule| rule.iter().all(matches))
    }

    pub fn matches_realm(&self, realm: &[u8]) -> bool {
        self.conditions
            .iter()
            .filter(|condition| condition.field == FilterField::Realm)
            .all(|condition| condition.pattern.matches(Some(realm)))
    }

    /// The event's realm for this route: the `{realm}` of its templates.
    pub fn resolve_realm<'a>(&self, event: &Event<'a>) -> Option<&'a [u8]> {
        event
            .subject_realm()
            .filter(|realm| self.use_subject_realm && self.matches_realm(realm))
            .or(event.realm())
    }

    pub fn uses_client(&self) -> bool {
        let mut conditions = self.conditions.iter().chain(self.exclusions.iter().flatten());
        conditions.any(|condition| condition.field == FilterField::Client)
    }
}
