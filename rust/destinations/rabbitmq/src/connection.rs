//! One connection to the broker: its heartbeats, and the channels that share it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::connection::TuneOk;
use amq_protocol::protocol::constants::REPLY_SUCCESS;
use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::ChannelId;
use keypulse_destination::socket::{WriteBuffer, create_closed_error};
use keypulse_destination::{DestinationError, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::error::{ChannelError, convert_channel_close, convert_connection_close};
use crate::frame::{FrameReader, method, write_frame, write_method};
use crate::handshake::Transport;

/// How long the socket stays open, so that the last method reaches the broker.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub limits: TuneOk,
    state: Mutex<ConnectionState>,
    write_buffer: WriteBuffer,
    close_started: Notify,
}

struct ConnectionState {
    channels: HashMap<ChannelId, ChannelState>,
    last_channel_id: ChannelId,
    last_frame_at: Instant,
    is_blocked: bool,
    close_reason: Option<DestinationError>,
}

enum ChannelState {
    Open(UnboundedSender<AMQPClass>),
    /// The id stays reserved until the broker answers `channel.close`.
    Closing,
}

impl Connection {
    pub fn start(transport: Transport, limits: TuneOk) -> Arc<Self> {
        let state = ConnectionState {
            channels: HashMap::new(),
            last_channel_id: 0,
            last_frame_at: Instant::now(),
            is_blocked: false,
            close_reason: None,
        };
        let connection = Arc::new(Self {
            limits,
            state: Mutex::new(state),
            write_buffer: WriteBuffer::default(),
            close_started: Notify::new(),
        });
        tokio::spawn(connection.clone().run(transport));
        connection
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().close_reason.is_none()
    }

    pub fn is_blocked(&self) -> bool {
        self.state.lock().is_blocked
    }

    /// Sends `connection.close`, so that the broker logs no warning.
    pub fn close(&self) {
        let mut state = self.state.lock();
        if state.close_reason.is_some() {
            return;
        }
        let reason = "the route has closed the connection";
        state.mark_closed(DestinationError::for_destination(ErrorKind::Disconnected, reason));
        let close = connection::Close { reply_code: REPLY_SUCCESS, ..Default::default() };
        self.send_method(0, method!(Connection, connection, Close(close)));
        self.close_started.notify_one();
    }

    pub async fn open_channel(self: &Arc<Self>) -> Result<Channel, DestinationError> {
        let (sender, methods) = unbounded_channel();
        let id = self.state.lock().add_channel(sender, self.limits.channel_max)?;
        let mut channel = Channel { connection: self.clone(), id, methods };
        channel.send_request(method!(Channel, channel, Open(channel::Open {}))).await?;
        Ok(channel)
    }

    fn send_method(&self, channel_id: ChannelId, method: AMQPClass) {
        self.write_buffer.append(|buffer| write_method(buffer, channel_id, method));
    }

    async fn run(self: Arc<Self>, transport: Transport) {
        let error = tokio::select! {
            biased;
            error = self.write_buffer.run_writer(transport.writer) => error,
            error = self.run_reader(transport.reader) => error,
            error = self.send_heartbeats(), if self.limits.heartbeat > 0 => error,
            () = self.wait_for_close() => return,
        };
        debug!(%error, "RabbitMQ connection has ended");
        self.state.lock().mark_closed(error);
    }

    async fn wait_for_close(&self) {
        self.close_started.notified().await;
        sleep(CLOSE_TIMEOUT).await;
    }

    async fn run_reader(&self, mut reader: FrameReader) -> DestinationError {
        loop {
            let frame = match reader.read_frame().await {
                Ok(frame) => frame,
                Err(error) => return error,
            };
            let mut state = self.state.lock();
            state.last_frame_at = Instant::now();
            // Content frames belong to returned messages, and are not needed.
            if let AMQPFrame::Method(channel_id, method) = frame {
                self.handle_method(&mut state, channel_id, method);
            }
        }
    }

    fn handle_method(&self, state: &mut ConnectionState, channel_id: ChannelId, method: AMQPClass) {
        match method {
            method!(Connection, connection, Blocked(_)) => state.is_blocked = true,
            method!(Connection, connection, Unblocked(_)) => state.is_blocked = false,
            method!(Connection, connection, Close(close)) => {
                state.mark_closed(convert_connection_close(&close));
                self.send_method(0, method!(Connection, connection, CloseOk(connection::CloseOk {})));
                self.close_started.notify_one();
            }
            method!(Channel, channel, CloseOk(_)) => {
                state.channels.remove(&channel_id);
            }
            method!(Channel, channel, Close(_)) => {
                self.send_method(channel_id, method!(Channel, channel, CloseOk(channel::CloseOk {})));
                // If both sides have closed the channel, the broker's `close-ok` is still to come.
                if let Some(ChannelState::Open(_)) = state.channels.get(&channel_id) {
                    state.forward_method(channel_id, method);
                    state.channels.remove(&channel_id);
                }
            }
            _ => state.forward_method(channel_id, method),
        }
    }

    /// Runs until the broker has sent nothing for two heartbeat timeouts.
    async fn send_heartbeats(&self) -> DestinationError {
        let timeout = Duration::from_secs(self.limits.heartbeat.into());
        while self.state.lock().last_frame_at.elapsed() < 2 * timeout {
            sleep(timeout / 2).await;
            self.write_buffer.append(|buffer| write_frame(buffer, &AMQPFrame::Heartbeat));
        }
        DestinationError::for_destination(ErrorKind::Timeout, "timeout: the broker's heartbeats have stopped")
    }
}

impl ConnectionState {
    /// Also closes every channel. The first reason is kept.
    fn mark_closed(&mut self, reason: DestinationError) {
        self.close_reason.get_or_insert(reason);
        self.channels.clear();
    }

    fn forward_method(&self, channel_id: ChannelId, method: AMQPClass) {
        if let Some(ChannelState::Open(sender)) = self.channels.get(&channel_id)
            && sender.send(method).is_err()
        {
            debug!(channel_id, "RabbitMQ channel was dropped before a reply arrived");
        }
    }

    fn add_channel(
        &mut self,
        sender: UnboundedSender<AMQPClass>,
        max_channel_id: ChannelId,
    ) -> Result<ChannelId, DestinationError> {
        if let Some(reason) = &self.close_reason {
            return Err(reason.clone());
        }
        // Channel ids start at 1, and are used round-robin.
        let indexes = (self.last_channel_id..max_channel_id).chain(0..self.last_channel_id);
        let Some(id) = indexes.map(|index| index + 1).find(|id| !self.channels.contains_key(id)) else {
            let message = format!("all channels are in use (channel_max={max_channel_id})");
            return Err(DestinationError::for_partition(ErrorKind::Throttled, message));
        };
        self.last_channel_id = id;
        self.channels.insert(id, ChannelState::Open(sender));
        Ok(id)
    }
}

/// Dropping it closes the channel.
pub(crate) struct Channel {
    connection: Arc<Connection>,
    pub id: ChannelId,
    methods: UnboundedReceiver<AMQPClass>,
}

impl Channel {
    pub fn is_open(&self) -> bool {
        !self.methods.is_closed()
    }

    /// Does nothing if the channel is closed, because another channel may have its id.
    pub fn send_frames(&self, write_frames: impl FnOnce(&mut Vec<u8>)) {
        // The lock keeps the channel from being closed between the check and the write.
        let _state = self.connection.state.lock();
        if self.is_open() {
            self.connection.write_buffer.append(write_frames);
        }
    }

    pub async fn receive_method(&mut self) -> Result<AMQPClass, ChannelError> {
        match self.methods.recv().await {
            Some(method!(Channel, channel, Close(close))) => Err(convert_channel_close(&close)),
            Some(method) => Ok(method),
            None => {
                let reason = self.connection.state.lock().close_reason.clone();
                Err(reason.unwrap_or_else(create_closed_error).into())
            }
        }
    }

    /// Sends a method, and waits for its reply.
    pub async fn send_request(&mut self, method: AMQPClass) -> Result<(), DestinationError> {
        self.send_frames(|buffer| write_method(buffer, self.id, method));
        self.receive_method().await?;
        Ok(())
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let mut state = self.connection.state.lock();
        if self.is_open() {
            state.channels.insert(self.id, ChannelState::Closing);
            let close = channel::Close { reply_code: REPLY_SUCCESS, ..Default::default() };
            self.connection.send_method(self.id, method!(Channel, channel, Close(close)));
        }
    }
}
