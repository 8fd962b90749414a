//! A TCP or TLS connection to a broker, and the buffer of bytes that wait to be written to it.

use std::io;

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Notify;
use tokio_rustls::TlsConnector;

use crate::error::{DestinationError, ErrorKind};
use crate::tls::TlsProvider;

/// The write buffer shrinks to this capacity after each write.
const RETAINED_BUFFER_BYTES: usize = 512 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub type SocketReader = ReadHalf<Box<dyn Socket>>;
pub type SocketWriter = WriteHalf<Box<dyn Socket>>;

/// `host` may be an IPv6 address in brackets.
pub async fn connect(
    host: &str,
    port: u16,
    tls: Option<&TlsProvider>,
) -> Result<(SocketReader, SocketWriter), DestinationError> {
    let host = host.trim_matches(['[', ']']);
    let addresses: Vec<_> = lookup_host((host, port))
        .await
        .map_err(|error| DestinationError::from_transport(&error, ErrorKind::NameResolution))?
        .collect();
    let socket = TcpStream::connect(&addresses[..])
        .await
        .map_err(|error| DestinationError::from_transport(&error, ErrorKind::Connect))?;
    socket.set_nodelay(true).map_err(convert_io_error)?;
    let Some(tls) = tls else { return Ok(tokio::io::split(Box::new(socket))) };
    let server_name = ServerName::try_from(host.to_owned())
        .map_err(|error| DestinationError::from_transport(&error, ErrorKind::NameResolution))?;
    let connector = TlsConnector::from(tls.load().await?.client_config.clone());
    let socket = connector.connect(server_name, socket).await.map_err(convert_io_error)?;
    Ok(tokio::io::split(Box::new(socket)))
}

pub async fn write_and_flush(writer: &mut SocketWriter, bytes: &[u8]) -> Result<(), DestinationError> {
    writer.write_all(bytes).await.map_err(convert_io_error)?;
    writer.flush().await.map_err(convert_io_error)
}

/// For an error on an established connection.
pub fn convert_io_error(error: io::Error) -> DestinationError {
    DestinationError::from_transport(&error, ErrorKind::Disconnected)
}

pub fn create_closed_error() -> DestinationError {
    DestinationError::for_destination(ErrorKind::Disconnected, "the server closed the connection")
}

/// Everything that is appended during one write shares the next write.
#[derive(Default)]
pub struct WriteBuffer {
    bytes: Mutex<Vec<u8>>,
    has_bytes: Notify,
}

impl WriteBuffer {
    pub fn append(&self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes.lock());
        self.has_bytes.notify_one();
    }

    /// Runs until a write fails.
    pub async fn run_writer(&self, mut writer: SocketWriter) -> DestinationError {
        let mut bytes = Vec::new();
        loop {
            self.has_bytes.notified().await;
            std::mem::swap(&mut bytes, &mut self.bytes.lock());
            if let Err(error) = write_and_flush(&mut writer, &bytes).await {
                return error;
            }
            bytes.clear();
            bytes.shrink_to(RETAINED_BUFFER_BYTES);
        }
    }
}
