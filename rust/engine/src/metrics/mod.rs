//! Counters since the start of the process. `Status` exposes them, and Java publishes that as meters.

mod counter;
mod event_counts;
mod histogram;
mod route_metrics;

pub use event_counts::EventCount;
pub(crate) use event_counts::{EventCounts, SeriesIndex};
pub use histogram::Bucket;
pub(crate) use route_metrics::RouteMetrics;
