//! Why a command has failed. No message quotes a secret.

use std::io;
use std::path::PathBuf;

use keypulse_config::ConfigError;
use keypulse_destination::DestinationError;
use keypulse_engine::admin::AdminError;

use keypulse_pulsar::{ServiceUrlError, TopicNameError};
use keypulse_settings::PropertiesError;

use crate::commands::sample::SampleError;
use crate::output::format_count;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error(transparent)]
    Destination(#[from] DestinationError),

    #[error("--kc-home {}: {source}", path.display())]
    InvalidHome { path: PathBuf, source: io::Error },
    #[error("cannot read {}: {source}", path.display())]
    UnreadableConfigFile { path: PathBuf, source: io::Error },
    #[error("{}: {source}", path.display())]
    InvalidConfigFile { path: PathBuf, source: PropertiesError },
    #[error(transparent)]
    Config(ConfigError),
    #[error("{0} If the expression names an environment variable of Keycloak, set it in this shell too.")]
    UnresolvedExpression(ConfigError),
    #[error("--set takes KEY=VALUE")]
    MalformedOverride,
    #[error("--set {key}: the value is empty. An override cannot unset an option")]
    EmptyOverride { key: String },
    #[error(
        "{key}: the server that is running on {} does not have this value, and a command cannot override it. \
         Omit the override, or change the server's configuration, or stop the server",
        slot.display()
    )]
    OverrideOfRunningServer { key: String, slot: PathBuf },
    #[error("the server on {} has rejected its config-file, so --set cannot be compared with its options. Omit --set, or correct the file", slot.display())]
    UnverifiableOverrides { slot: PathBuf },
    #[error(
        "no route is configured. Set spi-events-listener--keypulse--url in {}/conf/keycloak.conf, or pass --kc-home",
        home.display()
    )]
    NoRoute { home: PathBuf },

    #[error("--sample: {0}")]
    InvalidSample(SampleError),
    #[error("{} failed", format_count(*route_count, "route"))]
    CheckFailed { route_count: u64 },

    #[error("cannot open {}: {source}. Run the command as Keycloak's user", path.display())]
    InaccessibleSpool { path: PathBuf, source: io::Error },
    #[error(
        "{} is not a spool directory: it has no slot-0. Has Keycloak started? \
         If the spool is elsewhere, pass --kc-home or --spool-dir",
        directory.display()
    )]
    NoSpool { directory: PathBuf },
    #[error("{} has no slot-{number}", directory.display())]
    UnknownSlot { directory: PathBuf, number: u32 },
    #[error("every slot is in use. A running Keycloak delivers the events of its own slot")]
    AllSlotsInUse,
    #[error("{} has a newer format, and needs a newer version of this command", slot.display())]
    NewerSlotFormat { slot: PathBuf },
    /// The engine has stopped early, and has reported this cause with its counts.
    #[error("{cause}")]
    Incomplete { cause: String },
    #[error("the destination rejected {}. See: keypulse dead-letters list", format_count(*event_count, "event"))]
    EventsRejected { event_count: u64 },
    #[error(
        "no server on this host is using the spool, so there is nothing to reload. Keycloak reads its \
         configuration when it starts"
    )]
    NoRunningServer,
    #[error("{} was not reloaded, and keeps its previous routes: {source}", slot.display())]
    ReloadFailed { slot: PathBuf, source: Box<Self> },
    #[error("no dead letter has the id {id:?}")]
    UnknownDeadLetter { id: String },
    #[error("nothing was changed. Answer yes, or add --yes")]
    NotConfirmed,
    #[error("nothing was skipped, because the export to {} failed: {source}", path.display())]
    ExportFailed { path: PathBuf, source: Box<Self> },
    #[error("--since must be in the past, and before --until")]
    EmptyTimeRange,
    #[error("no events are retained. Set the option retention, as in retention=7d, to retain future events")]
    NoRetainedEvents,

    #[error("no route goes to Pulsar. Pass --url or --kc-home")]
    NoPulsarRoute,
    #[error("pass --url, or --route with one of: {}", names.join(", "))]
    PulsarRouteNotSelected { names: Vec<String> },
    #[error("--set {key} conflicts with --url, --admin-url and --broker-url. Pass only one of them")]
    UrlOverrideConflict { key: String },
    #[error("--admin-url must start with http:// or https://")]
    AdminUrlNotHttp,
    #[error(transparent)]
    InvalidServiceUrl(#[from] ServiceUrlError),
    #[error(transparent)]
    InvalidTopic(#[from] TopicNameError),
    #[error("{text:?} is not of the form tenant/namespace")]
    InvalidNamespace { text: String },

    #[error("{namespace}: {source}. If the admin API has another address, pass --admin-url")]
    AdminApiUnreachable { namespace: String, source: DestinationError },
    #[error("{namespace}: {source}")]
    ListTopicsFailed { namespace: String, source: DestinationError },
    #[error("line {line_number} and the following lines may not have been sent: {source}")]
    ProduceFailed { line_number: u64, source: DestinationError },
    #[error("a line is longer than 64 MiB. It and the following lines were not sent")]
    LineTooLong,
    #[error("the broker rejected {}", format_count(*line_count, "line"))]
    LinesRejected { line_count: u64 },
}

impl CommandError {
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}
