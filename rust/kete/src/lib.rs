//! Translates KETE's `kete.routes.<name>.*` settings into route configurations.
//!
//! A translated route sends the same messages as KETE. A setting that Keypulse cannot honour is an error, and one
//! that has no effect is a warning. `docs/migration.md` lists the differences.

mod address;
mod destinations;
mod expansion;
mod kind;
mod matchers;
mod oauth;
mod placeholder;
mod route;
mod serializer;
mod superseded;
#[cfg(test)]
mod tests;
mod tls;
mod translate;
mod values;

pub use expansion::ProcessEnvironment;
pub use route::CONVENTIONS;
pub use translate::{is_enabled, translate_routes};
