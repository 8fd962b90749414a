//! The options that belong to no destination and no format. A field's doc comment is its help text.

mod filter;
mod global;
mod inherited;
mod plugins;
mod route;

pub use filter::FilterOptions;
pub use global::{GlobalOptions, SourceOptions, SpoolOptions};
pub use inherited::InheritedOptions;
pub use plugins::find_destination;
pub use route::RouteOptions;
