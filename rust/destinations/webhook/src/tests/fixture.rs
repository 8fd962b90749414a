//! Parses options, and serves HTTP on the loopback interface.

use std::any::Any;
use std::sync::Arc;

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{
    Batch, Destination, DestinationConfig, DestinationRequest, LoadContext, Records, Target,
};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{FACTORY, WebhookConfig};

pub fn parse_target(url: &str, values: &Values, content_type: &str) -> Result<Target, ConfigError> {
    let request = DestinationRequest { url, values, content_type, avro_schema: None };
    Ok((FACTORY.parse)(&request, &mut LoadContext::default())?.events)
}

pub fn parse_config(url: &str, options: &str) -> WebhookConfig {
    let target = parse_target(url, &Values::from_lines(options), "application/json").unwrap();
    let config: &dyn Any = &*target.destination;
    let mut config = config.downcast_ref::<WebhookConfig>().unwrap().clone();
    config.security.uses_proxy = false;
    config
}

pub fn build_destination(url: &str, options: &str) -> Arc<dyn Destination> {
    parse_config(url, options).build()
}

/// One record with these properties and `{}` as its body.
pub fn create_record(properties: &[(&str, &str)]) -> Records {
    let mut batch = Batch::default();
    batch.push_encoded(None, properties, b"{}");
    Records::all(Arc::new(batch))
}

#[derive(Clone)]
pub struct ReceivedRequest {
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub client_port: u16,
}

type Handler = dyn Fn(&ReceivedRequest) -> String + Send + Sync;

pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<ReceivedRequest>>>,
}

impl MockServer {
    /// `handler` returns the response as it goes on the wire.
    pub async fn start(handler: impl Fn(&ReceivedRequest) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let handler: Arc<Handler> = Arc::new(handler);
        let requests = server.requests.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve_connection(socket, handler.clone(), requests.clone()));
            }
        });
        server
    }

    pub async fn with_status(status: u16) -> Self {
        Self::start(move |_| format_response(status, "", "")).await
    }

    pub fn requests(&self) -> Vec<ReceivedRequest> {
        self.requests.lock().clone()
    }
}

/// Each line of `headers` must end in CRLF.
pub fn format_response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

async fn serve_connection(
    socket: TcpStream,
    handler: Arc<Handler>,
    requests: Arc<Mutex<Vec<ReceivedRequest>>>,
) {
    let mut socket = BufReader::new(socket);
    while let Some(request) = read_request(&mut socket).await {
        let response = handler(&request);
        requests.lock().push(request);
        if socket.write_all(response.as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> Option<ReceivedRequest> {
    let client_port = socket.get_ref().peer_addr().ok()?.port();
    let mut lines = socket.lines();
    let request_line = lines.next_line().await.ok()??;
    let mut words = request_line.split(' ').map(String::from);
    let mut headers = HeaderMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    }
    let length = headers.get("content-length").map_or(0, |value| value.to_str().unwrap().parse().unwrap());
    let mut body = vec![0; length];
    socket.read_exact(&mut body).await.ok()?;
    Some(ReceivedRequest { method: words.next()?, target: words.next()?, headers, body, client_port })
}
