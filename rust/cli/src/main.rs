//! The `keypulse` command. It reads Keycloak's configuration, and leaves the work on a spool to the engine.

mod arguments;
mod commands;
mod context;
mod error;
mod export_file;
mod keycloak;
mod output;
mod privileges;
mod prompt;
mod report;
mod signals;
mod spool_client;
mod time_argument;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::commands::{check, completions, dead_letters, drain, pulsar, reload, replay, skip, status};
use crate::context::Context;
use crate::error::CommandError;

fn main() -> ExitCode {
    match run_command(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_note(format!("keypulse: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run_command(Arguments { options, command }: Arguments) -> Result<(), CommandError> {
    let context = Context::new(options)?;
    let is_read_only = command.is_read_only();
    let result = match command {
        Command::Check(arguments) => check::run(&context, &arguments),
        Command::Status(arguments) => status::run(&context, &arguments),
        Command::Reload => reload::run(&context),
        Command::DeadLetters(command) => dead_letters::run(&context, &command),
        Command::Skip(arguments) => skip::run(&context, &arguments),
        Command::Drain(arguments) => drain::run(&context, &arguments),
        Command::Replay(arguments) => replay::run(&context, &arguments),
        Command::Topics(arguments) => pulsar::topics::run(&context, &arguments),
        Command::Tail(arguments) => pulsar::tail::run(&context, &arguments),
        Command::Produce(arguments) => pulsar::produce::run(&context, &arguments),
        Command::Completions { shell } => completions::run(shell),
    };
    // A DNS lookup that hangs must not keep the process alive.
    context.runtime.shutdown_background();
    match result {
        // As in `keypulse tail events | head`.
        Err(error) if is_read_only && error.is_broken_pipe() => Ok(()),
        result => result,
    }
}
