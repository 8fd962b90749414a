//! Why a request has failed, or has ended early.

use std::io;
use std::path::PathBuf;

use keypulse_event::spelling::format_suggestion;

use crate::reload::ReloadError;
use crate::route::RecordError;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Reload(#[from] ReloadError),
    #[error("there is no route {name:?}.{suggestion}")]
    UnknownRoute { name: String, suggestion: String },
    #[error("route {name:?} is not in the configuration")]
    RemovedRoute { name: String },
    #[error("route {name:?} has {event_count} events, and is not in the configuration")]
    RemovedRouteHasEvents { name: String, event_count: u64 },
    #[error("route {name:?} is failing: {cause}")]
    RouteFailing { name: String, cause: String },
    #[error("the destination does not respond")]
    NoProgress,
    #[error("the oldest events left the spool meanwhile, and some may not have been sent")]
    EventsExpired,
    #[error("some events could not be read: a segment of the spool is corrupt or missing")]
    CorruptSegments,
    #[error("{} is locked by {owner}, and its control socket is unreachable; run the command on that host", slot.display())]
    SlotLocked { slot: PathBuf, owner: String },
    #[error("no running Keycloak has this slot as its own")]
    NoServer,
    #[error("the process that holds the slot is stopping")]
    ServerStopping,
    #[error("Keycloak does not respond: {0}")]
    ServerUnresponsive(io::Error),
    #[error("Keycloak has stopped before the request was complete")]
    ServerStopped,
    #[error("the command and the jar have different versions. Use the command that came with the jar")]
    VersionMismatch,
    /// An error of the running server, which only the operator needs to understand.
    #[error("{0}")]
    Remote(String),
}

impl AdminError {
    pub fn unknown_route<S: AsRef<str>>(name: &str, known_names: impl IntoIterator<Item = S>) -> Self {
        Self::UnknownRoute { name: name.into(), suggestion: format_suggestion(name, known_names) }
    }
}
