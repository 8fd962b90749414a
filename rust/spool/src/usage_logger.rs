//! Logs the spool's usage and its dropped events when they change.

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::quota::FULL_PERCENT;
use crate::route::drop_stats::{DropStats, format_timestamp};
use crate::route::store::RouteStore;
use crate::spool::Spool;

/// A lasting problem is logged at most this often.
pub(crate) const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// A rejected transaction leaves the spool just short of full.
const FULL_THRESHOLD: u64 = FULL_PERCENT - 1;
/// Usage must fall this far below a threshold before it is logged again.
const HYSTERESIS_PERCENT: u64 = 10;
const ADVICE: &str = "restore the route's destination, raise spool-max-size, free the volume, \
                      set when-full=drop-oldest for the route, or discard its backlog with 'keypulse skip'";

#[derive(Default)]
pub(crate) struct UsageLogger {
    logged_threshold: u64,
    /// Indexed by route id.
    logged_drops: Vec<LoggedDrops>,
}

#[derive(Default)]
struct LoggedDrops {
    stats: DropStats,
    logged_at: Option<Instant>,
}

impl UsageLogger {
    pub fn log_changes(&mut self, spool: &Spool) {
        self.log_usage(spool);
        let routes = spool.context.all_routes();
        self.logged_drops.resize_with(routes.len(), LoggedDrops::default);
        for (route, logged) in routes.iter().zip(&mut self.logged_drops) {
            log_drops(route, logged);
        }
    }

    fn log_usage(&mut self, spool: &Spool) {
        let used_bytes = spool.used_bytes();
        let limit_bytes = spool.context.quota.limit();
        let percent =
            (u128::from(used_bytes) * 100).checked_div(limit_bytes.into()).unwrap_or(100).min(100) as u64;
        let threshold = find_passed_threshold(percent);
        let used = ByteSize(used_bytes);
        let limit = ByteSize(limit_bytes);
        if threshold > self.logged_threshold
            && let Some(largest) = spool.routes().into_iter().max_by_key(|route| route.bytes())
        {
            let extent =
                if threshold == FULL_THRESHOLD { "full".into() } else { format!("{threshold}% full") };
            tracing::warn!(
                %used,
                %limit,
                largest_route = %largest.name,
                route_size = %ByteSize(largest.bytes()),
                advice = %ADVICE,
                "The spool is {extent}"
            );
            self.logged_threshold = threshold;
        } else if percent + HYSTERESIS_PERCENT < self.logged_threshold {
            tracing::info!(percent, %used, %limit, "Spool usage has decreased");
            self.logged_threshold = threshold;
        }
    }
}

fn log_drops(route: &RouteStore, logged: &mut LoggedDrops) {
    // The operator who skips events is told directly.
    let stats = DropStats { skipped: 0, ..route.drop_stats() };
    if stats == logged.stats || logged.logged_at.is_some_and(|time| time.elapsed() < LOG_INTERVAL) {
        return;
    }
    if stats.dropped.events > 0 {
        tracing::error!(
            route = %route.name,
            events = stats.dropped.events,
            from = %format_timestamp(stats.dropped.from),
            until = %format_timestamp(stats.dropped.until),
            "Route has dropped its oldest events for lack of space"
        );
    }
    if stats.write_failed.events > 0 {
        let cause = route.write_failure_cause.lock().clone();
        tracing::error!(
            route = %route.name,
            events = stats.write_failed.events,
            from = %format_timestamp(stats.write_failed.from),
            until = %format_timestamp(stats.write_failed.until),
            cause = %cause.as_deref().unwrap_or("logged before the last restart"),
            "Route has been unable to store events"
        );
    }
    *logged = LoggedDrops { stats, logged_at: Some(Instant::now()) };
}

fn find_passed_threshold(percent: u64) -> u64 {
    [FULL_THRESHOLD, 80, 50].into_iter().find(|&threshold| percent >= threshold).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_are_50_80_and_89_percent() {
        assert_eq!([49, 50, 79, 80, 88, 89, 100].map(find_passed_threshold), [0, 50, 50, 80, 80, 89, 89]);
    }
}
