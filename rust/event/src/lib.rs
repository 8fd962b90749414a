//! Keycloak's events: the binary snapshot that Java writes, and the filters, templates, secret
//! redaction and privacy rules that apply to it.

mod clock;
mod event;
pub mod field;
mod field_name;
pub mod filter;
mod flags;
pub mod include;
pub mod json;
mod pairs;
pub mod pattern;
mod percent;
pub mod privacy;
mod resource_path;
mod rewrite;
pub mod secrets;
pub mod snapshot;
pub mod spelling;
pub mod template;
mod type_naming;
mod varint;

#[cfg(test)]
mod tests;

pub use clock::current_time_millis;
pub use event::{Actor, Event, MalformedSnapshot};
pub use field::Field;
pub use flags::Flags;
pub use pairs::Pairs;
pub use percent::NOT_UNRESERVED;
pub use type_naming::TypeNaming;
