//! Opens a socket to the broker, authenticates, and negotiates the connection's limits.

use amq_protocol::auth::Credentials;
use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{Open, StartOk, Tune, TuneOk};
use amq_protocol::types::{AMQPValue, FieldTable};
use amq_protocol::uri::{AMQPQueryString, AMQPScheme, AMQPUri};
use keypulse_config::ExposeSecret;
use keypulse_destination::auth::{Authenticator, Credential};
use keypulse_destination::socket::{self, SocketWriter, write_and_flush};
use keypulse_destination::tls::TlsProvider;
use keypulse_destination::{DestinationError, ErrorKind};

use crate::error::{ACCESS_REFUSED, convert_connection_close, create_protocol_error};
use crate::frame::{FrameReader, MAX_FRAME_BYTES, method, truncate_to_short_string, write_frame};

/// The lowest `frame_max` that AMQP allows.
const MIN_FRAME_BYTES: u32 = 4096;

/// Without these, the broker would not report a failed authentication or a blocked connection.
const CAPABILITIES: [&str; 4] =
    ["authentication_failure_close", "connection.blocked", "publisher_confirms", "basic.nack"];

pub(crate) struct Transport {
    pub reader: FrameReader,
    pub writer: SocketWriter,
}

pub(crate) async fn perform_handshake(
    uri: &AMQPUri,
    tls: &TlsProvider,
    authenticator: &Authenticator,
    credential: &Credential,
) -> Result<(Transport, TuneOk), DestinationError> {
    let tls = (uri.scheme == AMQPScheme::AMQPS).then_some(tls);
    let (reader, writer) = socket::connect(&uri.authority.host, uri.authority.port, tls).await?;
    let mut transport = Transport { reader: FrameReader::new(reader), writer };

    transport.send_frame(AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1())).await?;
    match transport.receive_method().await? {
        method!(Connection, connection, Start(_)) => {}
        other => return Err(convert_unexpected_reply(&other)),
    }

    transport.send_method(method!(Connection, connection, StartOk(build_start_ok(uri, credential)?))).await?;
    let limits = match transport.receive_method().await? {
        method!(Connection, connection, Tune(offer)) => negotiate_limits(&uri.query, &offer),
        method!(Connection, connection, Close(close)) if close.reply_code == ACCESS_REFUSED => {
            return Err(authenticator.handle_rejection(credential));
        }
        other => return Err(convert_unexpected_reply(&other)),
    };

    transport.send_method(method!(Connection, connection, TuneOk(limits.clone()))).await?;
    let open = Open { virtual_host: truncate_to_short_string(uri.vhost.as_bytes()).into() };
    transport.send_method(method!(Connection, connection, Open(open))).await?;
    match transport.receive_method().await? {
        method!(Connection, connection, OpenOk(_)) => Ok((transport, limits)),
        other => Err(convert_unexpected_reply(&other)),
    }
}

impl Transport {
    async fn send_frame(&mut self, frame: AMQPFrame) -> Result<(), DestinationError> {
        let mut buffer = Vec::new();
        write_frame(&mut buffer, &frame);
        write_and_flush(&mut self.writer, &buffer).await
    }

    async fn send_method(&mut self, method: AMQPClass) -> Result<(), DestinationError> {
        self.send_frame(AMQPFrame::Method(0, method)).await
    }

    async fn receive_method(&mut self) -> Result<AMQPClass, DestinationError> {
        loop {
            if let AMQPFrame::Method(_, method) = self.reader.read_frame().await? {
                return Ok(method);
            }
        }
    }
}

fn convert_unexpected_reply(reply: &AMQPClass) -> DestinationError {
    match reply {
        method!(Connection, connection, Close(close)) => convert_connection_close(close),
        _ => create_protocol_error(),
    }
}

fn build_start_ok(uri: &AMQPUri, credential: &Credential) -> Result<StartOk, DestinationError> {
    let mut user = uri.authority.userinfo.clone();
    match credential {
        Credential::Basic { username, password } => {
            user.username = username.clone();
            user.password = password.expose_secret().into();
        }
        Credential::Token(token) => user.password = token.expose_secret().into(),
        Credential::None => {}
    }
    let mechanism = uri.query.auth_mechanism.unwrap_or_default();
    let response = Credentials::from(user)
        .try_sasl_auth_string(mechanism)
        .map_err(|error| DestinationError::for_destination(ErrorKind::InvalidSecret, error.to_string()))?;
    Ok(StartOk {
        client_properties: build_client_properties(),
        mechanism: mechanism.name().into(),
        response,
        locale: "en_US".into(),
    })
}

fn build_client_properties() -> FieldTable {
    let mut capabilities = FieldTable::default();
    for name in CAPABILITIES {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    let mut properties = FieldTable::default();
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    properties.insert("connection_name".into(), AMQPValue::LongString("keypulse".into()));
    properties.insert("product".into(), AMQPValue::LongString("Keypulse".into()));
    properties.insert("version".into(), AMQPValue::LongString(env!("CARGO_PKG_VERSION").into()));
    properties
}

fn negotiate_limits(requested: &AMQPQueryString, offer: &Tune) -> TuneOk {
    let frame_max = select_lower_limit(requested.frame_max, offer.frame_max).unwrap_or(MAX_FRAME_BYTES);
    TuneOk {
        channel_max: select_lower_limit(requested.channel_max, offer.channel_max).unwrap_or(u16::MAX),
        frame_max: frame_max.clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES),
        heartbeat: select_lower_limit(requested.heartbeat, offer.heartbeat).unwrap_or(0),
    }
}

/// Zero means that there is no limit.
fn select_lower_limit<T: Ord + Default>(requested: Option<T>, offered: T) -> Option<T> {
    [requested.unwrap_or_default(), offered].into_iter().filter(|limit| *limit != T::default()).min()
}
