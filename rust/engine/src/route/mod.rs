//! A running route, and the record that it makes of an event.

mod rate_limiter;
mod record;
mod running;

pub use record::RecordError;
pub(crate) use record::{RecordKind, ResolveBuffers, RoutedEvent};
pub(crate) use running::{ActiveTarget, Route};
