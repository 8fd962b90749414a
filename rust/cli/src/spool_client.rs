//! Sends requests to the slots of a spool: to the server that holds a slot, or else to the slot's files.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keypulse_engine::admin::{self, AdminError, LockState, Reply, ReplyHandler, Request, Status};
use keypulse_route::EngineConfig;
use keypulse_spool::Slots;

use crate::context::Context;
use crate::error::CommandError;
use crate::keycloak::{Installation, OptionDigests, OverrideScope};
use crate::output::print_note;
use crate::privileges::run_as_owner;

type ListSlots = fn(&Slots) -> io::Result<Vec<PathBuf>>;

pub struct SpoolClient<'a> {
    context: &'a Context,
    installation: Installation,
    pub config: EngineConfig,
}

impl<'a> SpoolClient<'a> {
    pub fn open(context: &'a Context) -> Result<Self, CommandError> {
        let installation = Installation::read(&context.options)?;
        let config = match installation.load_config() {
            Ok(config) => config,
            // Continuing without the routes would ignore the overrides.
            Err(error) if installation.has_engine_overrides() => return Err(error),
            // A running server has its own configuration, and an invalid route must not block a repair.
            Err(error) => {
                let config = load_config_without_routes(&installation)?;
                print_note(format!("Continuing without the routes' configuration: {error}"));
                config
            }
        };
        let client = Self { context, installation, config };
        for slot in client.list_slots(Slots::list_newer)? {
            print_note(format!("Skipping {}: a newer version of Keypulse has written it.", slot.display()));
        }
        Ok(client)
    }

    /// The slots that `list` returns and `--slot` selects. A directory without any slot is the wrong
    /// directory, and not an empty spool.
    pub fn list_slots(&self, list: ListSlots) -> Result<Vec<PathBuf>, CommandError> {
        if !self.list_selected_slots(Slots::list_all)?.is_empty() {
            return self.list_selected_slots(list);
        }
        let directory = self.config.spool.directory.clone();
        Err(match self.context.options.slot {
            Some(number) => CommandError::UnknownSlot { directory, number },
            None => CommandError::NoSpool { directory },
        })
    }

    fn list_selected_slots(&self, list: ListSlots) -> Result<Vec<PathBuf>, CommandError> {
        let directory = &self.config.spool.directory;
        let mut slots = list(&Slots::new(directory.clone()))
            .map_err(|source| CommandError::InaccessibleSpool { path: directory.clone(), source })?;
        if let Some(number) = self.context.options.slot {
            slots.retain(|slot| slot.ends_with(format!("slot-{number}")));
        }
        for slot in &slots {
            // An unreadable slot would look like an empty one.
            slot.read_dir()
                .map_err(|source| CommandError::InaccessibleSpool { path: slot.clone(), source })?;
        }
        Ok(slots)
    }

    /// Fails if a running server would ignore a value of `--set`.
    pub fn fetch_statuses(&self) -> Result<Vec<Status>, CommandError> {
        let statuses = self.fetch_statuses_unchecked()?;
        for status in &statuses {
            self.verify_arguments(&status.slot)?;
        }
        Ok(statuses)
    }

    /// For a command that leaves the slots of running servers alone.
    pub fn fetch_statuses_unchecked(&self) -> Result<Vec<Status>, CommandError> {
        let mut statuses = Vec::new();
        for slot in self.list_slots(Slots::list_readable)? {
            self.execute_request(&slot, &Request::Status, &mut |reply| {
                if let Reply::Status(status) = reply {
                    statuses.push(*status);
                }
                Ok(())
            })?;
        }
        Ok(statuses)
    }

    /// The statuses of the slots that have the route, each with only that route.
    pub fn fetch_route_statuses(&self, route_name: &str) -> Result<Vec<Status>, CommandError> {
        let mut statuses = self.fetch_statuses()?;
        let mut known_names = Vec::new();
        for status in &mut statuses {
            known_names.extend(status.routes.iter().map(|route| route.name.clone()));
            status.routes.retain(|route| route.name == route_name);
        }
        statuses.retain(|status| !status.routes.is_empty());
        if statuses.is_empty() {
            return Err(AdminError::unknown_route(route_name, known_names).into());
        }
        Ok(statuses)
    }

    pub fn send_request(
        &self,
        status: &Status,
        request: &Request,
        on_reply: ReplyHandler,
    ) -> Result<(), CommandError> {
        if depends_on_route_options(request) {
            self.verify_all_overrides(status)?;
        }
        self.execute_request(&status.slot, request, on_reply)
    }

    /// Sends a read-only request, and fails unless the slot has returned every item.
    pub fn read_all(
        &self,
        status: &Status,
        request: &Request,
        on_reply: ReplyHandler,
    ) -> Result<(), CommandError> {
        let mut error = None;
        self.send_request(status, request, &mut |reply| match reply {
            Reply::Done(outcome) => {
                error = outcome.error;
                Ok(())
            }
            reply => on_reply(reply),
        })?;
        error.map_or(Ok(()), |cause| Err(CommandError::Incomplete { cause }))
    }

    pub fn drain_slot(
        &self,
        slot: &Path,
        idle_timeout: Duration,
        on_reply: ReplyHandler,
    ) -> Result<(), CommandError> {
        // Unlike the other requests, this one cannot continue without the routes.
        let config = self.installation.load_config()?;
        let runtime = self.context.runtime.handle();
        access_slot(slot, || admin::drain_slot(slot, &config, idle_timeout, runtime, on_reply))
    }

    /// False for a slot that a server has adopted or that `drain` holds. Such a slot reports no options.
    pub fn is_own_slot_of_server(&self, status: &Status) -> bool {
        status.lock_state == LockState::Running
            && !self.fetch_option_digests(&status.slot).is_ok_and(|digests| digests.is_empty())
    }

    fn execute_request(
        &self,
        slot: &Path,
        request: &Request,
        on_reply: ReplyHandler,
    ) -> Result<(), CommandError> {
        let runtime = self.context.runtime.handle();
        access_slot(slot, || admin::execute_request(slot, &self.config, request, runtime, on_reply))
    }

    fn fetch_option_digests(&self, slot: &Path) -> Result<OptionDigests, CommandError> {
        let mut digests = OptionDigests::new();
        self.execute_request(slot, &Request::OptionDigests, &mut |reply| {
            if let Reply::OptionDigests(server_digests) = reply {
                digests = server_digests;
            }
            Ok(())
        })?;
        Ok(digests)
    }

    fn verify_arguments(&self, slot: &Path) -> Result<(), CommandError> {
        let overrides = self.installation.digest_overrides(OverrideScope::Arguments);
        if overrides.is_empty() || !admin::is_served(slot) {
            return Ok(());
        }
        require_equal_options(slot, &overrides, &self.fetch_option_digests(slot)?)
    }

    /// It also covers a server that has started since `status` was fetched.
    fn verify_all_overrides(&self, status: &Status) -> Result<(), CommandError> {
        let slot = &status.slot;
        if !admin::is_served(slot) {
            return Ok(());
        }
        if status.config_error.is_some() && self.installation.has_engine_overrides() {
            // The server's digests describe the rejected file, and not the running routes.
            return Err(CommandError::UnverifiableOverrides { slot: slot.clone() });
        }
        self.verify_arguments(slot)?;
        match self.fetch_option_digests(slot) {
            Ok(server_digests) if !server_digests.is_empty() => {
                let overrides = self.installation.digest_overrides(OverrideScope::ArgumentsAndEnvironment);
                require_equal_options(slot, &overrides, &server_digests)
            }
            // In a container the environment is the server's own, so it blocks a repair only if it is known to differ.
            _ => Ok(()),
        }
    }
}

/// If even `config-file` is invalid, the spool directory is a guess, which only a running server confirms.
fn load_config_without_routes(installation: &Installation) -> Result<EngineConfig, CommandError> {
    installation.load_spool_config().or_else(|error| match installation.load_spool_location() {
        Ok(config) if has_running_server(&config.spool.directory) => Ok(config),
        _ => Err(error),
    })
}

fn has_running_server(spool_directory: &Path) -> bool {
    let slots = Slots::new(spool_directory.into()).list_readable().unwrap_or_default();
    slots.iter().any(|slot| admin::is_served(slot))
}

fn depends_on_route_options(request: &Request) -> bool {
    match request {
        Request::Replay { .. } | Request::RetryDeadLetters { .. } | Request::Export { .. } => true,
        // Dead letters that are selected by id include their events, with the route's privacy options applied.
        Request::ListDeadLetters(filter) => !filter.ids.is_empty(),
        Request::Status
        | Request::Reload
        | Request::OptionDigests
        | Request::DropDeadLetters { .. }
        | Request::Skip { .. } => false,
    }
}

fn require_equal_options(
    slot: &Path,
    overrides: &OptionDigests,
    server: &OptionDigests,
) -> Result<(), CommandError> {
    for (key, digest) in overrides {
        if server.get(key) != Some(digest) {
            return Err(CommandError::OverrideOfRunningServer { key: key.clone(), slot: slot.into() });
        }
    }
    Ok(())
}

fn access_slot(slot: &Path, operation: impl FnOnce() -> Result<(), AdminError>) -> Result<(), CommandError> {
    run_as_owner(slot, operation)?.map_err(|error| match error {
        AdminError::Io(source) if source.kind() == io::ErrorKind::PermissionDenied => {
            CommandError::InaccessibleSpool { path: slot.into(), source }
        }
        AdminError::Io(source) => CommandError::Io(source),
        error => CommandError::Admin(error),
    })
}
