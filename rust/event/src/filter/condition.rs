//! A pattern on one field of an event, and the parsers of the filter options.

use std::collections::BTreeMap;

use super::catalog::EventCatalog;
use super::error::FilterError;
use super::field::{FILTER_FIELDS, FilterField};
use crate::event::Event;
use crate::field::Field;
use crate::pattern::{Pattern, split_negation};
use crate::spelling::{parse_choice, split_list};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub field: FilterField,
    pub pattern: Pattern,
}

impl Condition {
    /// Parses a comma-separated list of globs and presets, where `!` excludes.
    pub fn parse(field: FilterField, list: &str, catalog: &EventCatalog) -> Result<Self, FilterError> {
        let mut items = Vec::new();
        for (is_negated, item) in split_list(list).map(split_negation) {
            for glob in catalog.expand_item(&field, unquote_item(&field, item)?)? {
                items.push((is_negated, glob));
            }
        }
        let pattern =
            Pattern::from_items(items.iter().map(|(is_negated, glob)| (*is_negated, glob.as_str())))?;
        Ok(Self { field, pattern })
    }

    /// Parses `name=glob` items into one condition per name.
    pub fn parse_details(list: &str) -> Result<Vec<Self>, FilterError> {
        let mut items_by_name = BTreeMap::<&str, Vec<(bool, &str)>>::new();
        for (is_item_negated, item) in split_list(list).map(split_negation) {
            let (name, glob) =
                item.split_once('=').ok_or_else(|| FilterError::InvalidDetail { item: item.into() })?;
            let (is_glob_negated, glob) = split_negation(glob.trim());
            let name = name.trim();
            let is_operator_negated = name.ends_with('!');
            let name = name.strip_suffix('!').unwrap_or(name).trim();
            let is_negated = is_item_negated ^ is_glob_negated ^ is_operator_negated;
            items_by_name.entry(name).or_default().push((is_negated, glob));
        }
        let mut conditions = Vec::new();
        for (name, items) in items_by_name {
            conditions
                .push(Self { field: FilterField::Detail(name.into()), pattern: Pattern::from_items(items)? });
        }
        Ok(conditions)
    }

    /// Parses rules separated by `;`, each made of `option=list` conditions joined by `&`.
    pub fn parse_exclusions(text: &str, catalog: &EventCatalog) -> Result<Vec<Vec<Self>>, FilterError> {
        text.split(';')
            .filter(|rule| !rule.trim().is_empty())
            .map(|rule| {
                rule.split('&').map(|condition| Self::parse_named(condition.trim(), catalog)).collect()
            })
            .collect()
    }

    fn parse_named(condition: &str, catalog: &EventCatalog) -> Result<Self, FilterError> {
        let (name, list) = condition
            .split_once('=')
            .filter(|(_, list)| split_list(list).next().is_some())
            .ok_or_else(|| FilterError::InvalidCondition { condition: condition.into() })?;
        let field = match name.trim().strip_prefix("details.") {
            Some(detail) => FilterField::Detail(detail.into()),
            None if list.contains('=') => {
                return Err(FilterError::MissingSeparator { condition: condition.into() });
            }
            None => parse_choice(name.trim(), "a condition", FILTER_FIELDS)?,
        };
        Self::parse(field, list, catalog)
    }

    /// `realm` is the event's realm as the route resolves it.
    pub(super) fn matches(&self, event: &Event, realm: Option<&[u8]>) -> bool {
        self.pattern.matches(match &self.field {
            FilterField::Realm => realm,
            FilterField::Type => event.get(Field::Type),
            FilterField::Kind => Some(event.kind().as_bytes()),
            FilterField::Client => event.client(),
            FilterField::Result => Some(event.result().as_bytes()),
            FilterField::ResourceType => event.resource_type(),
            FilterField::Operation => event.operation(),
            FilterField::ResourcePath => event.get(Field::ResourcePath),
            FilterField::Detail(name) => event.detail(name.as_bytes()),
        })
    }
}

/// Removes the double quotes around an item. A space outside quotes is taken for a missing comma, except in
/// the fields whose values often contain spaces.
fn unquote_item<'a>(field: &FilterField, item: &'a str) -> Result<&'a str, FilterError> {
    if matches!(field, FilterField::Detail(_)) {
        return Ok(item);
    }
    if let Some(quoted) = item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
        && !quoted.contains('"')
    {
        return Ok(quoted);
    }
    match field {
        FilterField::Client | FilterField::ResourcePath => Ok(item),
        _ if !item.contains(char::is_whitespace) => Ok(item),
        FilterField::Realm => Err(FilterError::SpaceInRealm { item: item.into() }),
        _ => Err(FilterError::MissingComma { item: item.into() }),
    }
}
