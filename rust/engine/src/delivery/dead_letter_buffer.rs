//! Events that have become dead letters, until they are written to the spool.

use std::io;

use keypulse_destination::DestinationError;
use keypulse_event::{Event, Field};
use keypulse_spool::Entry;

use super::context::{WorkerContext, WorkerRole};
use super::memory::{MemoryPermit, MemorySize};
use crate::route::RecordError;

#[derive(Debug, thiserror::Error)]
pub(super) enum DeadLetterCause {
    #[error("it cannot be encoded: {0}")]
    Encoding(#[from] RecordError),
    #[error("it has {bytes} bytes, and the destination accepts at most {max_bytes}")]
    TooLarge { bytes: usize, max_bytes: usize },
    #[error(transparent)]
    Rejected(DestinationError),
    #[error("it failed {attempt_count} times: {error}")]
    MaxAttempts { attempt_count: u32, error: DestinationError },
}

impl DeadLetterCause {
    /// A server's reason for a rejection may quote the event, so only the dead letter has it.
    fn format_for_log(&self) -> String {
        match self {
            Self::Rejected(error) => format!("rejected by the destination ({:?})", error.kind),
            other => other.to_string(),
        }
    }
}

struct DeadLetter {
    position: u64,
    in_doubt: bool,
    /// With the cause.
    snapshot: Vec<u8>,
}

pub(super) struct DeadLetterBuffer {
    dead_letters: Vec<DeadLetter>,
    last_cause: String,
    permit: MemoryPermit,
}

impl DeadLetterBuffer {
    pub fn new(permit: MemoryPermit) -> Self {
        Self { dead_letters: Vec::new(), last_cause: String::new(), permit }
    }

    pub fn push(&mut self, entry: Entry, cause: &DeadLetterCause) {
        let cause_text = cause.to_string();
        let snapshot = match Event::parse(entry.event) {
            Ok(event) => event.with(Field::Cause, &cause_text).to_snapshot(),
            Err(_) => entry.event.into(),
        };
        self.permit.grow(MemorySize { events: 1, bytes: snapshot.len() });
        self.dead_letters.push(DeadLetter { position: entry.position, in_doubt: entry.in_doubt, snapshot });
        self.last_cause = cause.format_for_log();
    }

    /// No cursor may pass this position.
    pub fn lowest_position(&self) -> Option<u64> {
        self.dead_letters.iter().map(|dead_letter| dead_letter.position).min()
    }

    pub fn flush(&mut self, context: &WorkerContext) -> io::Result<()> {
        if self.dead_letters.is_empty() {
            return Ok(());
        }
        // What the dead-letter topic rejects is a dead letter already.
        let is_dead_letter_topic = matches!(context.role, WorkerRole::DeadLetterTopic);
        if !is_dead_letter_topic {
            self.write_to_spool(context)?;
        }
        if context.health.may_log_dead_letters() {
            let route = context.route_name();
            let count = self.dead_letters.len();
            let cause = &self.last_cause;
            if is_dead_letter_topic {
                tracing::error!(%route, count, %cause, "Cannot publish dead letters to dead-letter-topic");
            } else {
                tracing::error!(%route, count, %cause, "Cannot deliver events, which are now dead letters");
            }
        }
        self.dead_letters = Vec::new();
        self.permit.release();
        Ok(())
    }

    fn write_to_spool(&self, context: &WorkerContext) -> io::Result<()> {
        let entries = self.dead_letters.iter().map(|dead_letter| Entry {
            position: dead_letter.position,
            in_doubt: dead_letter.in_doubt,
            event: &dead_letter.snapshot,
        });
        context.store.dead_letters.append(entries)?;
        if let Some(job) = context.replay_job() {
            for dead_letter in &self.dead_letters {
                job.mark_settled(dead_letter.position);
            }
        }
        context.metrics.dead_lettered.add(self.dead_letters.len());
        context.new_dead_letters.notify_one();
        Ok(())
    }
}
