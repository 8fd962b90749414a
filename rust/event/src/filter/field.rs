//! The values of an event that a filter can test.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterField {
    Realm,
    Type,
    Kind,
    Client,
    Result,
    ResourceType,
    Operation,
    ResourcePath,
    Detail(String),
}

/// The options that filter on one field each. `exclude` uses the same names.
pub const FILTER_FIELDS: &[(&str, FilterField)] = &[
    ("realms", FilterField::Realm),
    ("events", FilterField::Type),
    ("kinds", FilterField::Kind),
    ("clients", FilterField::Client),
    ("results", FilterField::Result),
    ("resource-types", FilterField::ResourceType),
    ("operations", FilterField::Operation),
    ("resource-paths", FilterField::ResourcePath),
];
