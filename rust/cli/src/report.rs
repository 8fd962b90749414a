//! Adds up the outcomes of a request over several slots, and prints the total.

use std::io;

use keypulse_engine::admin::{Outcome, Reply, ReplyHandler};

use crate::context::Context;
use crate::error::CommandError;
use crate::output::{create_progress_bar, format_count, write_json, write_line};

#[derive(Default)]
pub struct Report {
    total: Outcome,
    first_error: Option<CommandError>,
    /// A request has failed without returning its counts, so `total` may be too low.
    has_unknown_counts: bool,
}

impl Report {
    /// Runs one slot's request with a progress bar. An error is recorded, so that the next slot still runs.
    pub fn track_request(&mut self, send_request: impl FnOnce(ReplyHandler) -> Result<(), CommandError>) {
        let mut progress_bar = None;
        let mut outcome = Outcome::default();
        let result = send_request(&mut |reply| {
            match reply {
                Reply::Progress { done, total } => {
                    progress_bar.get_or_insert_with(|| create_progress_bar(Some(total))).set_position(done);
                }
                Reply::Done(final_outcome) => outcome = final_outcome,
                _ => {}
            }
            Ok(())
        });
        if let Err(error) = result {
            self.has_unknown_counts = true;
            self.record_error(error);
        }
        if let Some(cause) = outcome.error.take() {
            self.record_error(CommandError::Incomplete { cause });
        }
        self.total.merge(outcome);
    }

    pub fn record_error(&mut self, error: CommandError) {
        self.first_error.get_or_insert(error);
    }

    /// Prints a line such as "Skipped 3 events.", and fails unless every event was processed.
    pub fn finish(mut self, context: &Context, verb: &str, noun: &str) -> Result<(), CommandError> {
        let stdout = &mut io::stdout();
        let count = format_count(self.total.events, noun);
        if context.options.json {
            self.total.error = self.first_error.as_ref().map(ToString::to_string);
            write_json(stdout, &self.total)?;
        } else if !self.has_unknown_counts {
            write_line(stdout, format!("{verb} {count}."))?;
        } else if self.total.events > 0 {
            write_line(stdout, format!("{verb} at least {count}."))?;
        }
        match self.first_error {
            Some(error) => Err(error),
            None if self.total.dead_lettered > 0 => {
                Err(CommandError::EventsRejected { event_count: self.total.dead_lettered })
            }
            None => Ok(()),
        }
    }
}
