//! `keypulse skip`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use keypulse_engine::admin::{LockState, Reply, Request, RouteState, Status};
use keypulse_spool::BacklogStats;

use crate::arguments::SkipArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::export_file::ExportFile;
use crate::output::{create_progress_bar, format_count, format_time, print_note, write_line};
use crate::prompt;
use crate::report::Report;
use crate::spool_client::SpoolClient;

pub fn run(context: &Context, arguments: &SkipArguments) -> Result<(), CommandError> {
    let route_name = &arguments.route;
    let client = SpoolClient::open(context)?;
    let mut statuses = client.fetch_route_statuses(route_name)?;
    statuses.retain(|status| status.routes[0].backlog.events > 0);
    let backlog = sum_backlogs(&statuses);

    let mut export_path = arguments.export.clone();
    if let Some(oldest_time) = backlog.since
        && !arguments.yes
    {
        prompt::require_confirmation(&format!(
            "Route {route_name:?} has a backlog of {}, the oldest from {}. Discard them permanently?",
            format_count(backlog.events, "event"),
            format_time(oldest_time)
        ))?;
        if export_path.is_none() && io::stdin().is_terminal() {
            let answer =
                prompt::read_answer("To export them first, enter a new file name, or else press Enter:")?;
            export_path = (!answer.is_empty()).then(|| PathBuf::from(answer));
        }
    }
    if let Some(path) = export_path {
        if !statuses.iter().all(|status| is_route_configured(&client, status)) {
            print_note("The route is not configured, so the export contains all personal data in the spool.");
        }
        match export_backlog(context, &client, &statuses, &path) {
            Ok(event_count) => {
                print_note(format!("Exported {} to {}.", format_count(event_count, "event"), path.display()));
            }
            Err(error) => return Err(CommandError::ExportFailed { path, source: error.into() }),
        }
    }

    let mut report = Report::default();
    for status in &statuses {
        // `status.end` makes the confirmed, the exported and the skipped events the same.
        let request = Request::Skip { route: route_name.clone(), before: status.end };
        report.track_request(|on_reply| client.send_request(status, &request, on_reply));
    }
    report.finish(context, "Skipped", "event")
}

fn sum_backlogs(statuses: &[Status]) -> BacklogStats {
    let mut total = BacklogStats::default();
    for status in statuses {
        total.merge(status.routes[0].backlog);
    }
    total
}

fn is_route_configured(client: &SpoolClient, status: &Status) -> bool {
    let route = &status.routes[0];
    match status.lock_state {
        LockState::Running => route.state != RouteState::Removed,
        LockState::Unlocked | LockState::Unreachable => client.config.find_route(&route.name).is_some(),
    }
}

/// Returns the number of exported events, once the file is fsynced.
fn export_backlog(
    context: &Context,
    client: &SpoolClient,
    statuses: &[Status],
    path: &Path,
) -> Result<u64, CommandError> {
    let mut file = ExportFile::create(path, context.runtime.handle())?;
    let progress_bar = create_progress_bar(Some(sum_backlogs(statuses).events));
    for status in statuses {
        let request = Request::Export { route: status.routes[0].name.clone(), before: status.end };
        client.read_all(status, &request, &mut |reply| {
            if let Reply::Event(event) = reply {
                write_line(file.writer(), event)?;
                progress_bar.inc(1);
            }
            Ok(())
        })?;
    }
    file.persist()?;
    Ok(progress_bar.position())
}
