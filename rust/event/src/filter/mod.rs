//! Decides which events a route matches.

mod catalog;
mod condition;
mod error;
mod field;
mod matching;

pub use catalog::{EventCatalog, PRESETS};
pub use condition::Condition;
pub use error::FilterError;
pub use field::{FILTER_FIELDS, FilterField};
pub use matching::{Filter, PrefilterResult};
