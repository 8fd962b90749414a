//! `keypulse dead-letters`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use keypulse_engine::admin::{DeadLetter, DeadLetterFilter, Reply, Request, Status};
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::arguments::DeadLettersCommand;
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{format_count, format_time, print_note, write_json, write_line, write_row};
use crate::prompt;
use crate::report::Report;
use crate::spool_client::SpoolClient;

/// A `TabWriter` buffers its rows until it is flushed.
const MAX_BUFFERED_ROWS: u64 = 1000;

pub fn run(context: &Context, command: &DeadLettersCommand) -> Result<(), CommandError> {
    match command {
        DeadLettersCommand::List { route } => Selection::new(context, route, &[])?.print_table(),
        DeadLettersCommand::Show { route, ids } => Selection::new(context, route, ids)?.print_events(),
        DeadLettersCommand::Retry { selection, delivery } => {
            Selection::new(context, &selection.route, &selection.ids)?.retry_delivery(delivery.idle_timeout)
        }
        DeadLettersCommand::Drop { selection, yes } => {
            Selection::new(context, &selection.route, &selection.ids)?.delete_from_spool(*yes)
        }
    }
}

/// The dead letters that the arguments select.
struct Selection<'a> {
    context: &'a Context,
    client: SpoolClient<'a>,
    filter: DeadLetterFilter,
    /// The slots in which a selected route has dead letters.
    statuses: Vec<Status>,
}

impl<'a> Selection<'a> {
    /// With no `ids`, it selects all.
    fn new(context: &'a Context, route: &Option<String>, ids: &[String]) -> Result<Self, CommandError> {
        let client = SpoolClient::open(context)?;
        let mut statuses = match route {
            Some(name) => client.fetch_route_statuses(name)?,
            None => client.fetch_statuses()?,
        };
        statuses.retain(|status| count_dead_letters(status) > 0);
        let filter =
            DeadLetterFilter { route: route.clone(), ids: ids.iter().map(|id| id.trim().into()).collect() };
        Ok(Self { context, client, filter, statuses })
    }

    fn print_table(&self) -> Result<(), CommandError> {
        if self.context.options.json {
            return self.print_json();
        }
        if self.statuses.is_empty() {
            print_note("There are no dead letters.");
            return Ok(());
        }
        let mut table = TabWriter::new(BufWriter::new(io::stdout().lock()));
        write_row(&mut table, &[&"ROUTE", &"ID", &"TIME", &"REALM", &"TYPE", &"CAUSE"])?;
        let mut row_count = 0;
        self.visit_dead_letters(|DeadLetter { route, id, time, realm, event_type, cause, .. }| {
            write_row(&mut table, &[&route, &id, &format_time(time), &realm, &event_type, &cause])?;
            row_count += 1;
            if row_count % MAX_BUFFERED_ROWS == 0 {
                table.flush()?;
            }
            Ok(())
        })?;
        Ok(table.flush()?)
    }

    fn print_events(&self) -> Result<(), CommandError> {
        if self.context.options.json {
            return self.print_json();
        }
        let stdout = &mut io::stdout().lock();
        self.visit_dead_letters(|dead_letter| {
            write_line(stdout, format!("Route {}: {}", dead_letter.route, dead_letter.cause))?;
            write_line(stdout, dead_letter.event.unwrap_or_default())
        })
    }

    fn print_json(&self) -> Result<(), CommandError> {
        let mut stdout = BufWriter::new(io::stdout().lock());
        self.visit_dead_letters(|dead_letter| write_json(&mut stdout, &convert_to_json(&dead_letter)))?;
        Ok(stdout.flush()?)
    }

    fn retry_delivery(&self, idle_timeout: Duration) -> Result<(), CommandError> {
        self.validate_ids()?;
        let request = Request::RetryDeadLetters { filter: self.filter.clone(), idle_timeout };
        let mut report = Report::default();
        for status in &self.statuses {
            report.track_request(|on_reply| self.client.send_request(status, &request, on_reply));
        }
        report.finish(self.context, "Delivered", "dead letter")
    }

    fn delete_from_spool(&self, is_confirmed: bool) -> Result<(), CommandError> {
        self.validate_ids()?;
        if self.filter.ids.is_empty() && !is_confirmed && !self.statuses.is_empty() {
            let total = format_count(self.statuses.iter().map(count_dead_letters).sum(), "dead letter");
            prompt::require_confirmation(&format!("Delete {total} permanently?"))?;
        }
        let mut report = Report::default();
        for status in &self.statuses {
            // Dead letters that arrive during the prompt remain.
            let before =
                status.routes.iter().map(|route| (route.name.clone(), route.dead_letters_end)).collect();
            let request = Request::DropDeadLetters { filter: self.filter.clone(), before };
            report.track_request(|on_reply| self.client.send_request(status, &request, on_reply));
        }
        report.finish(self.context, "Dropped", "dead letter")
    }

    fn validate_ids(&self) -> Result<(), CommandError> {
        if self.filter.ids.is_empty() {
            return Ok(());
        }
        self.visit_dead_letters(|_| Ok(()))
    }

    /// Fails at the end if an id matches no dead letter.
    fn visit_dead_letters(
        &self,
        mut visit: impl FnMut(DeadLetter) -> io::Result<()>,
    ) -> Result<(), CommandError> {
        let request = Request::ListDeadLetters(self.filter.clone());
        let mut missing_ids = self.filter.ids.clone();
        for status in &self.statuses {
            self.client.read_all(status, &request, &mut |reply| {
                let Reply::DeadLetter(dead_letter) = reply else { return Ok(()) };
                missing_ids.remove(&dead_letter.id);
                visit(dead_letter)
            })?;
        }
        match missing_ids.pop_first() {
            Some(id) => Err(CommandError::UnknownDeadLetter { id }),
            None => Ok(()),
        }
    }
}

fn count_dead_letters(status: &Status) -> u64 {
    status.routes.iter().map(|route| route.dead_letters).sum()
}

/// The event becomes a nested object, in place of a string.
fn convert_to_json(dead_letter: &DeadLetter) -> Value {
    let mut json = json!(dead_letter);
    if let Some(text) = &dead_letter.event
        && let Ok(event) = serde_json::from_str(text)
    {
        json["event"] = event;
    }
    json
}
