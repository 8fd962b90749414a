//! A broker on the loopback interface. The body of a message selects the reply to it:
//!
//! | Body | Reply |
//! | --- | --- |
//! | `nack` | `basic.nack` |
//! | `return` | `basic.return`, then `basic.ack` |
//! | `ignore` | none |
//! | `forbidden` | `channel.close` with `ACCESS_REFUSED` |
//! | over [`MAX_BODY_BYTES`] | `channel.close` with `PRECONDITION_FAILED` |
//! | any other | `basic.ack` |

use std::collections::HashMap;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection};
use amq_protocol::types::{ChannelId, ShortString};
use keypulse_destination::socket::{Socket, write_and_flush};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use super::confirms::create_confirm;
use crate::confirms::Confirm;
use crate::frame::{FrameReader, method, write_method};

pub const MAX_BODY_BYTES: usize = 20;

#[derive(Default)]
struct MockBroker {
    /// The last delivery tag of each open channel.
    delivery_tags: HashMap<ChannelId, u64>,
    routing_key: ShortString,
}

/// Returns the broker's URL. It accepts only the password `guest`.
pub async fn start_mock_broker() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve_connection(socket));
        }
    });
    url
}

async fn serve_connection(mut socket: TcpStream) {
    let mut protocol_header = [0; 8];
    socket.set_nodelay(true).unwrap();
    socket.read_exact(&mut protocol_header).await.unwrap();
    let (reader, mut writer) = tokio::io::split(Box::new(socket) as Box<dyn Socket>);
    let mut reader = FrameReader::new(reader);
    let mut broker = MockBroker::default();
    let mut buffer = Vec::new();
    write_method(&mut buffer, 0, method!(Connection, connection, Start(connection::Start::default())));
    while write_and_flush(&mut writer, &buffer).await.is_ok() {
        let Ok(frame) = reader.read_frame().await else { return };
        let channel_id = frame.channel_id();
        let replies = match frame {
            AMQPFrame::Method(_, method) => Vec::from_iter(broker.handle_method(channel_id, method)),
            AMQPFrame::Body(_, body) => broker.handle_body(channel_id, &body),
            _ => Vec::new(),
        };
        buffer.clear();
        for reply in replies {
            write_method(&mut buffer, channel_id, reply);
        }
    }
}

impl MockBroker {
    fn handle_method(&mut self, channel_id: ChannelId, method: AMQPClass) -> Option<AMQPClass> {
        let reply = match method {
            method!(Connection, connection, StartOk(start))
                if start.response.as_bytes().ends_with(b"\0guest") =>
            {
                method!(Connection, connection, Tune(connection::Tune::default()))
            }
            method!(Connection, connection, StartOk(_)) => {
                method!(
                    Connection,
                    connection,
                    Close(connection::Close { reply_code: 403, ..Default::default() })
                )
            }
            method!(Connection, connection, Open(_)) => {
                method!(Connection, connection, OpenOk(connection::OpenOk {}))
            }
            method!(Channel, channel, Open(_)) => {
                self.delivery_tags.insert(channel_id, 0);
                method!(Channel, channel, OpenOk(channel::OpenOk {}))
            }
            method!(Channel, channel, Close(_)) => method!(Channel, channel, CloseOk(channel::CloseOk {})),
            method!(Confirm, confirm, Select(_)) => method!(Confirm, confirm, SelectOk(confirm::SelectOk {})),
            method!(Basic, basic, Publish(publish)) => {
                self.routing_key = publish.routing_key;
                return None;
            }
            _ => return None,
        };
        Some(reply)
    }

    fn handle_body(&mut self, channel_id: ChannelId, body: &[u8]) -> Vec<AMQPClass> {
        let Some(delivery_tag) = self.delivery_tags.get_mut(&channel_id) else { return Vec::new() };
        *delivery_tag += 1;
        let ack = create_confirm(Confirm::Ack, *delivery_tag, false);
        match body {
            b"nack" => vec![create_confirm(Confirm::Nack, *delivery_tag, false)],
            b"return" => {
                let message = basic::Return { routing_key: self.routing_key.clone(), ..Default::default() };
                vec![method!(Basic, basic, Return(message)), ack]
            }
            b"ignore" => Vec::new(),
            b"forbidden" => self.close_channel(channel_id, 403, "ACCESS_REFUSED"),
            _ if body.len() > MAX_BODY_BYTES => {
                let text = format!(
                    "message size {} is larger than configured max size {MAX_BODY_BYTES}",
                    body.len()
                );
                self.close_channel(channel_id, 406, &text)
            }
            _ => vec![ack],
        }
    }

    fn close_channel(&mut self, channel_id: ChannelId, reply_code: u16, text: &str) -> Vec<AMQPClass> {
        self.delivery_tags.remove(&channel_id);
        let close = channel::Close { reply_code, reply_text: text.into(), ..Default::default() };
        vec![method!(Channel, channel, Close(close))]
    }
}
