//! `keypulse reload`.

use std::io::{self, Write};
use std::path::PathBuf;

use keypulse_engine::admin::{LockState, ReloadReport, Reply, Request, Status};
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::error::CommandError;
use crate::output::{print_note, write_json, write_line};
use crate::spool_client::SpoolClient;

const RESTART_NOTE: &str = "Only config-file, and the files that options name, were read again. A change in \
                            keycloak.conf, the environment or Keycloak's command line needs a restart.";

#[derive(Serialize)]
struct ReloadedSlot {
    slot: PathBuf,
    #[serde(flatten)]
    report: ReloadReport,
}

pub fn run(context: &Context) -> Result<(), CommandError> {
    let mut reloaded_slots = Vec::new();
    let result = reload_servers(context, &mut reloaded_slots);
    let stdout = &mut io::stdout().lock();
    if context.options.json {
        let error = result.as_ref().err().map(ToString::to_string);
        write_json(stdout, &json!({ "ok": result.is_ok(), "error": error, "slots": reloaded_slots }))?;
    } else {
        for reloaded_slot in &reloaded_slots {
            write_report(stdout, reloaded_slot)?;
        }
    }
    if !reloaded_slots.is_empty() {
        print_note(RESTART_NOTE);
    }
    result
}

/// A server that fails does not keep the others from reloading. The first error is returned.
fn reload_servers(context: &Context, reloaded_slots: &mut Vec<ReloadedSlot>) -> Result<(), CommandError> {
    let client = SpoolClient::open(context)?;
    let mut first_error = None;
    for status in client.fetch_statuses()? {
        if status.lock_state == LockState::Unreachable {
            print_note(format!("Skipping {}: reload it on the host that uses it.", status.slot.display()));
        } else if client.is_own_slot_of_server(&status)
            && let Err(error) = reload_server(&client, &status, reloaded_slots)
        {
            first_error.get_or_insert(CommandError::ReloadFailed { slot: status.slot, source: error.into() });
        }
    }
    match first_error {
        Some(error) => Err(error),
        None if reloaded_slots.is_empty() => Err(CommandError::NoRunningServer),
        None => Ok(()),
    }
}

fn reload_server(
    client: &SpoolClient,
    status: &Status,
    reloaded_slots: &mut Vec<ReloadedSlot>,
) -> Result<(), CommandError> {
    client.send_request(status, &Request::Reload, &mut |reply| {
        if let Reply::Reloaded(report) = reply {
            reloaded_slots.push(ReloadedSlot { slot: status.slot.clone(), report });
        }
        Ok(())
    })
}

fn write_report(writer: &mut impl Write, ReloadedSlot { slot, report }: &ReloadedSlot) -> io::Result<()> {
    write_line(writer, format!("Reloaded {}.", slot.display()))?;
    let routes = &report.routes;
    if routes.added.is_empty() && routes.changed.is_empty() && routes.removed.is_empty() {
        write_line(writer, "  No route has changed since the last reload.")?;
    }
    for (label, names) in [
        ("Added", &routes.added),
        ("Changed", &routes.changed),
        ("Removed", &routes.removed),
        ("Restart required for", &report.restart_required),
    ] {
        if !names.is_empty() {
            write_line(writer, format!("  {label}: {}", names.join(", ")))?;
        }
    }
    for warning in &report.warnings {
        write_line(writer, format!("  Note: {warning}"))?;
    }
    Ok(())
}
