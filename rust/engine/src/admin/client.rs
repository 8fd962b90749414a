//! Executes a request for the command: on the running server if there is one, and otherwise in this process.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use keypulse_route::EngineConfig;
use keypulse_spool::{Slot, Spool};
use tokio::runtime::Handle;

use super::error::AdminError;
use super::protocol::{Reply, ReplyHandler, Request};
use super::service::AdminService;
use super::socket::{BUFFER_BYTES, IO_TIMEOUT, with_socket_path};
use super::status::LockState;
use crate::route::Route;
use crate::slot_runtime::create_spool_options;
use crate::topology::Topology;

/// Blocks, so it must not be called on a Tokio worker. A running server uses its own configuration, not `config`.
pub fn execute_request(
    slot: &Path,
    config: &EngineConfig,
    request: &Request,
    runtime: &Handle,
    reply: ReplyHandler,
) -> Result<(), AdminError> {
    if let Ok(server) = with_socket_path(slot, UnixStream::connect) {
        return send_request(server, request, reply);
    }
    let routes = Route::build_all(&config.routes, &[]);
    let options = create_spool_options(&config.spool, &routes);
    // A read-only request takes no lock, since a Keycloak that starts meanwhile must get its slot.
    let lock = if request.is_read_only() { None } else { Some(lock_slot(slot)?) };
    let is_locked_elsewhere = lock.is_none() && matches!(Slot::try_lock(slot), Ok(None));
    let lock_state = if is_locked_elsewhere { LockState::Unreachable } else { LockState::Unlocked };
    let spool = Arc::new(match &lock {
        Some(locked_slot) => Spool::open(locked_slot, &options)?,
        None => Spool::open_read_only(slot, &options)?,
    });
    let topology = Arc::new(Topology::new(spool.clone(), &routes));
    // What opening has found counts too, since nobody else has reported it.
    AdminService::new(slot, spool, topology, lock_state).execute(request, 0, runtime, reply)
}

/// Whether a process takes requests on the slot's control socket.
pub fn is_served(slot: &Path) -> bool {
    with_socket_path(slot, UnixStream::connect).is_ok()
}

pub(super) fn lock_slot(slot: &Path) -> Result<Slot, AdminError> {
    Slot::try_lock(slot)?.ok_or_else(|| AdminError::SlotLocked {
        slot: slot.into(),
        owner: Slot::read_owner(slot).unwrap_or_default(),
    })
}

fn send_request(
    mut server: UnixStream,
    request: &Request,
    handle_reply: ReplyHandler,
) -> Result<(), AdminError> {
    let request_line = serde_json::to_string(request).expect("a request has only plain data") + "\n";
    server.write_all(request_line.as_bytes())?;
    server.set_read_timeout(Some(IO_TIMEOUT))?;
    for line in BufReader::with_capacity(BUFFER_BYTES, server).lines() {
        let line = line.map_err(AdminError::ServerUnresponsive)?;
        let response: Result<Reply, String> =
            serde_json::from_str(&line).map_err(|_| AdminError::VersionMismatch)?;
        let reply = response.map_err(AdminError::Remote)?;
        let is_final = reply.is_final();
        handle_reply(reply)?;
        if is_final {
            return Ok(());
        }
    }
    Err(AdminError::ServerStopped)
}
