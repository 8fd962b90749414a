//! Why a filter option is invalid.

use crate::pattern::PatternError;
use crate::spelling::UnknownChoice;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    UnknownChoice(#[from] UnknownChoice),
    #[error("{item:?} matches nothing in this Keycloak.{suggestion}")]
    UnknownName { item: String, suggestion: String },
    #[error("{item:?} contains a space. Separate the items of a list with commas")]
    MissingComma { item: String },
    #[error(
        "{item:?} contains a space. Separate realms with commas, or put double quotes around a name that has a space"
    )]
    SpaceInRealm { item: String },
    #[error("{item:?} must read name=value")]
    InvalidDetail { item: String },
    #[error("{condition:?} must read like \"clients=admin-cli\"")]
    InvalidCondition { condition: String },
    #[error("{condition:?} holds several conditions. Join them with \"&\", or separate them with \";\"")]
    MissingSeparator { condition: String },
}
