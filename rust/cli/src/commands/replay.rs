//! `keypulse replay`.

use keypulse_engine::admin::Request;
use keypulse_event::current_time_millis;

use crate::arguments::ReplayArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{format_time, print_note};
use crate::report::Report;
use crate::spool_client::SpoolClient;

pub fn run(context: &Context, arguments: &ReplayArguments) -> Result<(), CommandError> {
    if arguments.since >= arguments.until.unwrap_or_else(current_time_millis) {
        return Err(CommandError::EmptyTimeRange);
    }
    let client = SpoolClient::open(context)?;
    let mut statuses = client.fetch_route_statuses(&arguments.route)?;
    statuses.retain(|status| status.retained.events > 0);
    let oldest_time = statuses.iter().filter_map(|status| status.retained.since).min();
    let oldest_time = oldest_time.ok_or(CommandError::NoRetainedEvents)?;
    if arguments.since < oldest_time {
        print_note(format!("The oldest retained event is from {}.", format_time(oldest_time)));
    }
    let request = Request::Replay {
        route: arguments.route.clone(),
        times: arguments.since..arguments.until.unwrap_or(i64::MAX),
        idle_timeout: arguments.delivery.idle_timeout,
    };
    let mut report = Report::default();
    for status in &statuses {
        report.track_request(|on_reply| client.send_request(status, &request, on_reply));
    }
    report.finish(context, "Replayed", "event")
}
