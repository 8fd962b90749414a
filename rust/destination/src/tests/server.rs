//! An HTTP server on the loopback interface, with or without TLS. It serves one request on each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use crate::socket::Socket;

#[derive(Default)]
struct State {
    /// With `None`, the server never responds.
    response: Option<String>,
    requests: Vec<String>,
}

pub struct MockServer {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl MockServer {
    pub async fn start(tls: Option<ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        server.set_response(200, "");
        let state = server.state.clone();
        let acceptor = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve_connection(socket, acceptor.clone(), state.clone()));
            }
        });
        server
    }

    pub fn set_response(&self, status: u16, body: &str) {
        let headers = format!("Location: /other\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
        self.state.lock().response = Some(format!("HTTP/1.1 {status} X\r\n{headers}\r\n{body}"));
    }

    pub fn stop_responding(&self) {
        self.state.lock().response = None;
    }

    /// Each as it was on the wire.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }
}

async fn serve_connection(
    socket: impl Socket + 'static,
    acceptor: Option<TlsAcceptor>,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let socket: Box<dyn Socket> = match acceptor {
        Some(acceptor) => match acceptor.accept(socket).into_fallible().await {
            Ok(socket) => Box::new(socket),
            Err((_error, socket)) => return wait_for_close(socket).await,
        },
        None => Box::new(socket),
    };
    let mut socket = BufReader::new(socket);
    let first_bytes = socket.fill_buf().await?;
    if !first_bytes.first().is_some_and(u8::is_ascii_uppercase) {
        socket.write_all(b"HTTP/1.1 400 Not HTTP\r\n\r\n").await?;
        return wait_for_close(socket).await;
    }
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && socket.read_line(&mut request).await? > 0 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    (&mut socket).take(length.unwrap_or(0)).read_to_string(&mut request).await?;
    state.lock().requests.push(request);
    let response = state.lock().response.clone();
    if let Some(response) = response {
        socket.write_all(response.as_bytes()).await?;
        socket.shutdown().await?;
    }
    wait_for_close(socket).await
}

/// Closing a socket with unread data resets the connection, and the client may then miss what it was sent.
async fn wait_for_close(mut socket: impl Socket) -> io::Result<()> {
    socket.read_to_end(&mut Vec::new()).await?;
    Ok(())
}

/// Holds a port on which connections are refused.
pub fn bind_without_listening() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

/// The clock runs again afterwards: while it is paused, Tokio fires timeouts instead of waiting for a socket.
pub async fn advance_clock(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}
