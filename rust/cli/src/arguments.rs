//! The command line. The doc comments in this file are the text of `--help`.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

use crate::time_argument::parse_time;

const EXAMPLES: &str = "Examples:
  keypulse check --sample LOGIN --realm shop
  keypulse status --watch
  keypulse dead-letters retry --all
  keypulse skip --route siem --export siem.ndjson
  keypulse replay --route siem --since 2h
  keypulse tail keycloak-events --from earliest";

/// Checks, monitors and repairs Keypulse, with or without a running Keycloak.
///
/// It reads the configuration that Keycloak would read: conf/keycloak.conf and the environment.
#[derive(Parser)]
#[command(name = "keypulse", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: GlobalOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// Keycloak's home directory
    #[arg(long, global = true, env = "KC_HOME", default_value = ".", value_name = "DIRECTORY")]
    pub kc_home: PathBuf,
    /// Adds or overrides an option, such as one from Keycloak's command line. It cannot change a running server
    #[arg(long = "set", global = true, value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// The spool directory, if it differs from the option spool-dir
    #[arg(long, global = true, value_name = "DIRECTORY", value_hint = ValueHint::DirPath)]
    pub spool_dir: Option<PathBuf>,
    /// Selects one slot of a spool that several nodes share
    #[arg(long, global = true, value_name = "NUMBER")]
    pub slot: Option<u32>,
    /// Prints JSON: one object, or one object per line
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Validates the configuration, and tests each route's destination without publishing
    Check(CheckArguments),
    /// Shows each route's state, backlog and dead letters, and the spool's disk usage
    Status(StatusArguments),
    /// Makes the running server apply the changes in config-file
    Reload,
    /// Lists, shows, retries or deletes the events that a destination has rejected
    #[command(subcommand)]
    DeadLetters(DeadLettersCommand),
    /// Discards a route's backlog, to free space in a full spool
    Skip(SkipArguments),
    /// Delivers a retired node's spool without Keycloak
    Drain(DeliveryArguments),
    /// Sends retained events again, with the same ids and replayed=true
    Replay(ReplayArguments),
    /// Lists Pulsar's topics, through its admin API
    Topics(TopicsArguments),
    /// Follows a Pulsar topic, and prints one message per line
    Tail(TailArguments),
    /// Sends each line of standard input to a Pulsar topic
    Produce(ProduceArguments),
    /// Prints a shell completion script, as in: source <(keypulse completions bash)
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// A read-only command succeeds when the reader of its output closes the pipe.
    pub fn is_read_only(&self) -> bool {
        matches!(
            self,
            Self::Status(_)
                | Self::DeadLetters(DeadLettersCommand::List { .. } | DeadLettersCommand::Show { .. })
                | Self::Topics(_)
                | Self::Tail(_)
                | Self::Completions { .. }
        )
    }
}

#[derive(Args)]
pub struct CheckArguments {
    /// Tests only this route
    #[arg(long)]
    pub route: Option<String>,
    /// Shows the message that each route makes of an event: a type such as LOGIN, or a file with Keycloak's JSON
    #[arg(long, value_name = "TYPE|FILE", value_hint = ValueHint::FilePath)]
    pub sample: Option<String>,
    /// The sample's realm [default: the realm in the file, or master]
    #[arg(long, requires = "sample")]
    pub realm: Option<String>,
    /// Opens no network connection
    #[arg(long)]
    pub offline: bool,
}

#[derive(Args)]
pub struct StatusArguments {
    /// Refreshes the output every second
    #[arg(long, short)]
    pub watch: bool,
}

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// Lists dead letters with their causes
    List {
        /// Selects only this route's dead letters
        #[arg(long)]
        route: Option<String>,
    },
    /// Prints the cause and the event of each dead letter
    Show {
        /// Event ids
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Selects only this route's dead letters
        #[arg(long)]
        route: Option<String>,
    },
    /// Sends dead letters again. One that is rejected again remains, with its new cause
    Retry {
        #[command(flatten)]
        selection: DeadLetterSelection,
        #[command(flatten)]
        delivery: DeliveryArguments,
    },
    /// Deletes dead letters
    Drop {
        #[command(flatten)]
        selection: DeadLetterSelection,
        /// Does not ask for confirmation of --all
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct DeadLetterSelection {
    /// Event ids
    #[arg(required_unless_present = "all", value_name = "ID")]
    pub ids: Vec<String>,
    /// Selects every dead letter
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    /// Selects only this route's dead letters
    #[arg(long)]
    pub route: Option<String>,
}

#[derive(Args)]
pub struct DeliveryArguments {
    /// Stops when the destination has accepted no event for this long. Undelivered events stay in the spool
    #[arg(long = "timeout", default_value = "30s", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub idle_timeout: Duration,
}

#[derive(Args)]
pub struct SkipArguments {
    /// The route whose backlog is discarded
    #[arg(long)]
    pub route: String,
    /// First writes the events to this new file, as one JSON object per line
    #[arg(long, value_name = "FILE")]
    pub export: Option<PathBuf>,
    /// Does not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct ReplayArguments {
    /// The route that sends the events. Its current filters apply
    #[arg(long)]
    pub route: String,
    /// A duration before now, such as 90m, or a timestamp, such as 2027-01-04T08:00:00+01:00 (by default in UTC)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: i64,
    /// Selects only events before this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<i64>,
    #[command(flatten)]
    pub delivery: DeliveryArguments,
}

#[derive(Args)]
pub struct BrokerArguments {
    /// Uses this route's URL, TLS and authentication options [default: the only Pulsar route]
    #[arg(long, conflicts_with = "url")]
    pub route: Option<String>,
    /// pulsar://, pulsar+ssl://, an http(s):// admin URL, or host[:port]. Pass credentials with --set
    #[arg(long)]
    pub url: Option<String>,
    /// The admin URL, if its port is not 8080, or 8443 with TLS
    #[arg(long, value_name = "URL")]
    pub admin_url: Option<String>,
    /// The broker's URL, if --url is an admin URL and the broker's port is not 6650 or 6651
    #[arg(long, value_name = "URL")]
    pub broker_url: Option<String>,
}

#[derive(Args)]
pub struct TopicsArguments {
    /// Namespaces, each as tenant/namespace
    #[arg(default_value = "public/default", value_name = "NAMESPACE", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    #[command(flatten)]
    pub broker: BrokerArguments,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum InitialPosition {
    Latest,
    Earliest,
}

#[derive(Args)]
pub struct TailArguments {
    /// A short name, tenant/namespace/topic, or a full name
    pub topic: String,
    /// The initial position. An existing subscription resumes from its own position
    #[arg(long, value_enum, default_value = "latest", ignore_case = true)]
    pub from: InitialPosition,
    /// Stores the position in this subscription. Without one, no state remains on the broker
    #[arg(long, value_name = "NAME")]
    pub subscription: Option<String>,
    /// Stops after this many messages. With a subscription, it prints the rest of the last batch
    #[arg(long, short = 'n')]
    pub count: Option<NonZeroU64>,
    #[command(flatten)]
    pub broker: BrokerArguments,
}

#[derive(Args)]
pub struct ProduceArguments {
    /// A short name, tenant/namespace/topic, or a full name
    pub topic: String,
    /// The key of every message. With or without a key, all messages go to one partition, in order
    #[arg(long)]
    pub key: Option<String>,
    #[command(flatten)]
    pub broker: BrokerArguments,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn declarations_are_consistent() {
        Arguments::command().debug_assert();
    }
}
