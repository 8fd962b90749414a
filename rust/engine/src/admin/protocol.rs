//! Requests and replies. On the control socket, each is one line of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::AdminError;
use super::status::Status;
use crate::reload::ReloadReport;

/// Takes each reply as it comes. An error ends the request.
pub type ReplyHandler<'a> = &'a mut dyn FnMut(Reply) -> io::Result<()>;

/// An `idle_timeout` is how long the destination may accept nothing before the request ends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Reload,
    /// Lets the command tell an override from a repetition of the server's own options.
    OptionDigests,
    ListDeadLetters(DeadLetterFilter),
    /// `before` has each route's `dead_letters_end`, so that nothing is dropped that the operator has not seen.
    DropDeadLetters {
        filter: DeadLetterFilter,
        before: BTreeMap<String, u64>,
    },
    RetryDeadLetters {
        filter: DeadLetterFilter,
        idle_timeout: Duration,
    },
    /// `before` is a [`Status::end`], so that the same events are exported, confirmed and skipped.
    Export {
        route: String,
        before: u64,
    },
    Skip {
        route: String,
        before: u64,
    },
    /// `times` is in milliseconds since the epoch.
    Replay {
        route: String,
        times: Range<i64>,
        idle_timeout: Duration,
    },
}

impl Request {
    pub(super) fn is_read_only(&self) -> bool {
        !matches!(
            self,
            Self::DropDeadLetters { .. }
                | Self::RetryDeadLetters { .. }
                | Self::Skip { .. }
                | Self::Replay { .. }
        )
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeadLetterFilter {
    /// `None` for all routes.
    pub route: Option<String>,
    /// Event ids. An empty set selects every dead letter.
    pub ids: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    DeadLetter(DeadLetter),
    /// An exported event, as JSON.
    Event(String),
    Progress {
        done: u64,
        total: u64,
    },
    // Each of the following ends its request.
    Status(Box<Status>),
    Reloaded(ReloadReport),
    OptionDigests(BTreeMap<String, String>),
    Done(Outcome),
}

impl Reply {
    pub(super) fn is_final(&self) -> bool {
        !matches!(self, Self::DeadLetter(_) | Self::Event(_) | Self::Progress { .. })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    pub route: String,
    pub id: String,
    pub time: i64,
    pub realm: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub cause: String,
    /// As JSON, if the dead letter was selected by its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The events that the request has processed.
    pub events: u64,
    /// The events that a destination has rejected, which are dead letters now.
    pub dead_lettered: u64,
    /// Why the request is incomplete.
    #[serde(rename = "trouble")]
    pub error: Option<String>,
}

impl Outcome {
    pub(super) fn from_count(events: u64) -> Self {
        Self { events, ..Self::default() }
    }

    /// Only the first error is kept.
    pub(super) fn add_error(&mut self, error: &AdminError) {
        self.error.get_or_insert_with(|| error.to_string());
    }

    pub fn merge(&mut self, other: Self) {
        self.events += other.events;
        self.dead_lettered += other.dead_lettered;
        self.error = self.error.take().or(other.error);
    }
}
