//! Serves requests on a slot's control socket.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::error::AdminError;
use super::protocol::Reply;
use super::service::AdminService;
use super::socket::{BUFFER_BYTES, IO_TIMEOUT, SOCKET_FILE, with_socket_path};

const MAX_REQUEST_BYTES: u64 = 16 << 20;
const MAX_CLIENTS: usize = 16;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct AdminServer {
    shutdown: CancellationToken,
    task: Option<JoinHandle<()>>,
}

impl AdminServer {
    /// Must be called inside the runtime. Delivery does not depend on the socket, so a failure is only logged.
    pub fn spawn(service: Arc<AdminService>) -> Self {
        let shutdown = CancellationToken::new();
        let task = match bind_socket(&service.slot_path) {
            Ok(listener) => Some(tokio::spawn(accept_clients(listener, service, shutdown.clone()))),
            Err(error) => {
                tracing::warn!(
                    slot = %service.slot_path.display(),
                    %error,
                    "Cannot listen on the control socket, so the keypulse command works only while this node is stopped"
                );
                None
            }
        };
        Self { shutdown, task }
    }

    /// Waits for the requests that are in progress.
    pub async fn stop(self) {
        self.shutdown.cancel();
        if let Some(task) = self.task
            && let Err(error) = task.await
        {
            tracing::debug!(%error, "Admin server did not stop cleanly");
        }
    }
}

fn bind_socket(slot: &Path) -> io::Result<UnixListener> {
    remove_socket_file(slot);
    let listener = with_socket_path(slot, UnixListener::bind)?;
    fs::set_permissions(slot.join(SOCKET_FILE), Permissions::from_mode(0o600))?;
    Ok(listener)
}

fn remove_socket_file(slot: &Path) {
    if let Err(error) = fs::remove_file(slot.join(SOCKET_FILE))
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::debug!(%error, "Cannot remove the control socket");
    }
}

async fn accept_clients(listener: UnixListener, service: Arc<AdminService>, shutdown: CancellationToken) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((client, _)) => {
                    let service = service.clone();
                    let shutdown = shutdown.clone();
                    clients.spawn_blocking(move || serve_client(client.into_std()?, &service, &shutdown));
                }
                Err(error) => {
                    tracing::debug!(%error, "Cannot accept a client on the control socket");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(_) = clients.join_next() => {}
            () = shutdown.cancelled() => break,
        }
    }
    remove_socket_file(&service.slot_path);
    while clients.join_next().await.is_some() {}
}

fn serve_client(client: UnixStream, service: &AdminService, shutdown: &CancellationToken) -> io::Result<()> {
    client.set_nonblocking(false)?;
    client.set_read_timeout(Some(IO_TIMEOUT))?;
    client.set_write_timeout(Some(IO_TIMEOUT))?;
    let mut request_line = String::new();
    BufReader::new((&client).take(MAX_REQUEST_BYTES)).read_line(&mut request_line)?;

    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, &client);
    let mut send_reply = |reply: Reply| {
        // The final reply always goes out: the work is done, and the operator must learn its result.
        if shutdown.is_cancelled() && !reply.is_final() {
            return Err(io::Error::other(AdminError::ServerStopping));
        }
        write_response(&mut writer, &Ok(reply))
    };
    let result = match serde_json::from_str(&request_line) {
        Ok(request) => service.execute(
            &request,
            service.count_new_corrupt_segments(),
            &Handle::current(),
            &mut send_reply,
        ),
        Err(_) => Err(AdminError::VersionMismatch),
    };
    result.or_else(|error| write_response(&mut writer, &Err(error.to_string())))
}

fn write_response(writer: &mut impl Write, response: &Result<Reply, String>) -> io::Result<()> {
    serde_json::to_writer(&mut *writer, response)?;
    writer.write_all(b"\n")?;
    let is_part_of_a_list = matches!(response, Ok(Reply::Event(_) | Reply::DeadLetter(_)));
    if is_part_of_a_list { Ok(()) } else { writer.flush() }
}
