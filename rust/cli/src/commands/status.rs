//! `keypulse status`.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;
use keypulse_engine::admin::{LockState, RouteState, RouteStatus, Status};
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::arguments::StatusArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{
    count_seconds_since, format_age, format_count, format_time, print_note, write_json, write_line, write_row,
};
use crate::spool_client::SpoolClient;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

/// The fields of a status that only the metrics and other commands use.
const INTERNAL_FIELDS: &[&str] = &["batchSizes", "deadLettersEnd", "delays", "fsyncDurations"];

pub fn run(context: &Context, arguments: &StatusArguments) -> Result<(), CommandError> {
    let client = SpoolClient::open(context)?;
    let is_json = context.options.json;
    if !arguments.watch {
        return Ok(write_statuses(&mut io::stdout().lock(), &client.fetch_statuses()?, is_json)?);
    }
    loop {
        // One write for each page avoids flicker.
        let mut page = Vec::new();
        if !is_json && io::stdout().is_terminal() {
            page.extend(CLEAR_SCREEN);
        }
        match client.fetch_statuses() {
            Ok(statuses) => write_statuses(&mut page, &statuses, is_json)?,
            Err(error @ CommandError::OverrideOfRunningServer { .. }) => return Err(error),
            // Keycloak may be restarting.
            Err(error) if is_json => print_note(error.to_string()),
            Err(error) => write_line(&mut page, error.to_string())?,
        }
        io::stdout().write_all(&page)?;
        thread::sleep(WATCH_INTERVAL);
    }
}

fn write_statuses(writer: &mut impl Write, statuses: &[Status], is_json: bool) -> io::Result<()> {
    if is_json {
        let slots: Vec<_> = statuses.iter().map(convert_slot_to_json).collect();
        return write_json(writer, &json!({ "slots": slots }));
    }
    if statuses.is_empty() {
        return write_line(writer, "The spool is empty, and no node uses it.");
    }
    for status in statuses {
        write_slot_summary(writer, status)?;
        write_route_table(writer, &status.routes)?;
        for route in &status.routes {
            write_route_problems(writer, route)?;
        }
    }
    Ok(())
}

fn convert_slot_to_json(status: &Status) -> Value {
    let mut json = json!(status);
    json["routes"] = status.routes.iter().map(convert_route_to_json).collect();
    remove_internal_fields(json)
}

fn convert_route_to_json(route: &RouteStatus) -> Value {
    let mut json = json!(route);
    json["backlog"]["ageSeconds"] = route.backlog.since.map_or(0, count_seconds_since).into();
    remove_internal_fields(json)
}

fn remove_internal_fields(mut json: Value) -> Value {
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|name, _| !INTERNAL_FIELDS.contains(&name.as_str()));
    }
    json
}

fn write_slot_summary(writer: &mut impl Write, status: &Status) -> io::Result<()> {
    let lock_state = match status.lock_state {
        LockState::Running => "running",
        LockState::Unlocked => "stopped",
        LockState::Unreachable => "locked by a process on another host, or by a command",
    };
    let host = status.owner.as_deref().and_then(|owner| owner.split(' ').next()).unwrap_or("an unknown host");
    write_line(writer, format!("{} of {host}: {lock_state}", status.slot.display()))?;

    let percent = (100.0 * status.used_bytes as f64 / status.capacity_bytes.max(1) as f64).min(100.0);
    let used = ByteSize(status.used_bytes);
    let capacity = ByteSize(status.capacity_bytes);
    write_line(writer, format!("The spool is {percent:.0}% full: {used} of {capacity}."))?;

    if let Some(oldest_time) = status.retained.since {
        let events = format_count(status.retained.events, "event");
        let size = ByteSize(status.retained.bytes);
        write_line(
            writer,
            format!("Retained for replay: {events} since {}, in {size}.", format_time(oldest_time)),
        )?;
    }
    if status.corrupt_segments > 0 {
        let segments = format_count(status.corrupt_segments, "segment");
        write_line(writer, format!("Corrupt or missing: {segments}. Keycloak's log has the details."))?;
    }
    if let Some(error) = &status.config_error {
        write_line(writer, format!("The last reload failed, and the previous routes are running: {error}"))?;
    }
    if !status.restart_required.is_empty() {
        write_line(writer, format!("Restart required for: {}", status.restart_required.join(", ")))?;
    }
    Ok(())
}

fn write_route_table(writer: &mut impl Write, routes: &[RouteStatus]) -> io::Result<()> {
    let mut table = TabWriter::new(writer);
    write_row(&mut table, &[&"ROUTE", &"STATE", &"BACKLOG", &"BYTES", &"AGE", &"RATE", &"DEAD LETTERS"])?;
    for route in routes {
        let state = match route.state {
            RouteState::Ok => "ok",
            RouteState::Failing => "failing",
            RouteState::Removed => "removed",
            RouteState::Stopped => "stopped",
            RouteState::Unknown => "unknown",
        };
        let events = HumanCount(route.backlog.events);
        let size = ByteSize(route.backlog.bytes);
        let age = route.backlog.since.map_or("-".into(), format_age);
        let rate = format!("{:.1}/s", route.events_per_second);
        let dead_letters = HumanCount(route.dead_letters);
        write_row(&mut table, &[&route.name, &state, &events, &size, &age, &rate, &dead_letters])?;
    }
    table.flush()
}

fn write_route_problems(writer: &mut impl Write, route: &RouteStatus) -> io::Result<()> {
    if let Some(error) = &route.last_error {
        write_line(
            writer,
            format!("{}: last error {} ago: {}", route.name, format_age(error.time), error.cause),
        )?;
    }
    for (event_count, description) in [
        (route.rejected, "rejected with their transactions"),
        (route.dropped, "dropped because the spool was full"),
        (route.write_failed, "never written to the spool"),
        (route.skipped, "skipped by an operator"),
    ] {
        if event_count > 0 {
            write_line(
                writer,
                format!("{}: {} {description}", route.name, format_count(event_count, "event")),
            )?;
        }
    }
    Ok(())
}
