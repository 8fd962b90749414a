//! One connection to a broker: its requests, its keep-alive, and the traffic of its producers and consumers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use keypulse_destination::auth::Credential;
use keypulse_destination::socket::{SocketWriter, WriteBuffer};
use keypulse_destination::{DestinationError, ErrorKind, ErrorScope};
use parking_lot::Mutex;
use pulsar::proto::base_command::Type;
use pulsar::proto::{self, BaseCommand, ServerError};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use crate::error::convert_server_error;
use crate::frame::Frame;
use crate::handshake::{BrokerEndpoint, Connector};
use crate::pipeline::{CloseReason, Pipeline};
use crate::service_url::Address;
use crate::wire::{Packet, PacketReader, SendCommand, command, find_request_id, write_packet};

/// An entry as a broker sends it to a consumer.
pub(crate) struct EncodedEntry {
    pub id: proto::MessageIdData,
    pub payload: Bytes,
}

pub(crate) struct Connection {
    connector: Connector,
    address: Address,
    pub max_message_bytes: usize,
    pub supports_topic_validation: bool,
    next_id: AtomicU64,
    state: Mutex<State>,
    write_buffer: WriteBuffer,
    closed: Notify,
}

struct State {
    requests: HashMap<u64, oneshot::Sender<Box<BaseCommand>>>,
    producers: HashMap<u64, Pipeline>,
    /// The permits that a consumer grants bound its channel.
    consumers: HashMap<u64, mpsc::UnboundedSender<EncodedEntry>>,
    /// The one that was last sent to the broker.
    credential: Credential,
    last_received_at: Instant,
    close_error: Option<DestinationError>,
}

impl State {
    fn is_unused(&self) -> bool {
        self.requests.is_empty() && self.producers.is_empty() && self.consumers.is_empty()
    }
}

impl Connection {
    pub async fn open(
        connector: &Connector,
        endpoint: &BrokerEndpoint,
    ) -> Result<Arc<Self>, DestinationError> {
        let handshake = connector.connect(endpoint).await?;
        debug!(address = %endpoint.address, "Connected to a Pulsar broker");
        let connection = Arc::new(Self {
            connector: connector.clone(),
            address: endpoint.address.clone(),
            max_message_bytes: handshake.max_message_bytes,
            supports_topic_validation: handshake.supports_topic_validation,
            next_id: AtomicU64::new(0),
            state: Mutex::new(State {
                requests: HashMap::new(),
                producers: HashMap::new(),
                consumers: HashMap::new(),
                credential: handshake.credential,
                last_received_at: Instant::now(),
                close_error: None,
            }),
            write_buffer: WriteBuffer::default(),
            closed: Notify::new(),
        });
        tokio::spawn(connection.clone().run(handshake.reader, handshake.writer));
        Ok(connection)
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().close_error.is_none()
    }

    /// For a request, a producer or a consumer.
    pub fn allocate_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn send_command(&self, command: &impl prost::Message) {
        self.write_buffer.append(|buffer| write_packet(buffer, command, &[]));
    }

    /// Sends `command`, and waits for the response to `request_id`.
    pub async fn send_request(
        &self,
        request_id: u64,
        command: &impl prost::Message,
    ) -> Result<Box<BaseCommand>, DestinationError> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if let Some(error) = &state.close_error {
                return Err(error.clone());
            }
            state.requests.insert(request_id, sender);
        }
        self.send_command(command);
        let sent_at = Instant::now();
        match timeout(self.connector.config.operation_timeout, receiver).await {
            Ok(Ok(response)) => match &response.error {
                Some(error) => Err(self.handle_server_error(error.error, &error.message)),
                None => Ok(response),
            },
            Ok(Err(_)) => Err(self.state.lock().close_error.clone().expect("only close drops a request")),
            Err(_) => {
                self.state.lock().requests.remove(&request_id);
                Err(self.handle_timeout(sent_at, "operation-timeout-seconds"))
            }
        }
    }

    /// Closes the connection if nothing at all has arrived since `started_at`, or if it is unused.
    pub fn handle_timeout(&self, started_at: Instant, option_key: &str) -> DestinationError {
        let message = format!("{} did not respond within {option_key}", self.address);
        let error = DestinationError::for_partition(ErrorKind::Timeout, message);
        let should_close = {
            let state = self.state.lock();
            state.last_received_at < started_at || state.is_unused()
        };
        if should_close {
            self.close(error.clone());
        }
        error
    }

    /// Closes an unused connection to an unhealthy broker: behind a load balancer, the next connection may
    /// reach another one.
    pub fn handle_server_error(&self, code: i32, reason: &str) -> DestinationError {
        let error = convert_server_error(code, reason);
        let is_unhealthy = matches!(
            ServerError::try_from(code),
            Ok(ServerError::ServiceNotReady | ServerError::MetadataError)
        );
        if is_unhealthy && self.state.lock().is_unused() {
            self.close(error.clone());
        }
        error
    }

    /// Returns the producer's id. The caller registers it with the broker.
    pub fn add_producer(&self) -> u64 {
        let producer_id = self.allocate_id();
        let mut state = self.state.lock();
        let mut pipeline = Pipeline::default();
        if let Some(error) = &state.close_error {
            pipeline.close(error.clone().into());
        }
        state.producers.insert(producer_id, pipeline);
        producer_id
    }

    pub fn remove_producer(&self, producer_id: u64) {
        let pipeline = self.state.lock().producers.remove(&producer_id);
        if let Some(mut pipeline) = pipeline {
            pipeline.close(
                DestinationError::for_partition(ErrorKind::Disconnected, "the producer was closed").into(),
            );
        }
        let close = proto::CommandCloseProducer { producer_id, request_id: self.allocate_id() };
        self.send_command(&command!(CloseProducer, close_producer: close));
    }

    /// Fails the producer's pending frames, and all later ones.
    pub fn fail_producer(&self, producer_id: u64, error: DestinationError) {
        self.update_pipeline(producer_id, |pipeline| pipeline.close(error.into()));
    }

    /// `None` while the producer is open.
    pub fn close_reason(&self, producer_id: u64) -> Option<CloseReason> {
        self.state.lock().producers.get(&producer_id)?.close_reason().cloned()
    }

    pub fn last_acknowledged_at(&self, producer_id: u64) -> Option<Instant> {
        self.state.lock().producers.get(&producer_id)?.last_acknowledged_at()
    }

    pub fn send_frame(&self, producer_id: u64, frame: Arc<Frame>) {
        self.update_pipeline(producer_id, |pipeline| pipeline.push(frame));
    }

    /// The channel ends when the broker closes the consumer, or when the connection closes.
    pub fn add_consumer(&self, consumer_id: u64) -> mpsc::UnboundedReceiver<EncodedEntry> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.state.lock().consumers.insert(consumer_id, sender);
        receiver
    }

    pub fn remove_consumer(&self, consumer_id: u64) {
        self.state.lock().consumers.remove(&consumer_id);
    }

    /// Everything that is pending fails with the error of the first call.
    pub fn close(&self, error: DestinationError) {
        let mut state = self.state.lock();
        if state.close_error.is_some() {
            return;
        }
        debug!(address = %self.address, %error, "Closing the connection to a Pulsar broker");
        state.requests.clear();
        state.consumers.clear();
        for pipeline in state.producers.values_mut() {
            pipeline.close(error.clone().into());
        }
        state.close_error = Some(error);
        self.closed.notify_one();
    }

    async fn run(self: Arc<Self>, reader: PacketReader, writer: SocketWriter) {
        let error = tokio::select! {
            biased;
            () = self.closed.notified() => return,
            error = self.write_buffer.run_writer(writer) => error,
            Err(error) = self.run_reader(reader) => error,
            error = self.run_keep_alive() => error,
        };
        let error = error.with_context(format_args!("the connection to {} was lost", self.address));
        self.close(error.with_scope(ErrorScope::Partition));
    }

    async fn run_reader(self: &Arc<Self>, mut reader: PacketReader) -> Result<Infallible, DestinationError> {
        loop {
            let packet = reader.read_packet().await?;
            self.state.lock().last_received_at = Instant::now();
            match packet.decode_command::<SendCommand>()?.receipt {
                Some(receipt) => self.update_pipeline(receipt.producer_id, |pipeline| {
                    pipeline.handle_acknowledgement(receipt.sequence_id);
                }),
                None => self.handle_packet(packet)?,
            }
        }
    }

    fn handle_packet(self: &Arc<Self>, packet: Packet) -> Result<(), DestinationError> {
        let command: BaseCommand = packet.decode_command()?;
        if let Some(error) = &command.send_error {
            self.update_pipeline(error.producer_id, |pipeline| pipeline.handle_rejection(error));
        } else if let Some(close) = &command.close_producer {
            let message = "the broker has unloaded the topic or closed its producers";
            self.fail_producer(
                close.producer_id,
                DestinationError::for_partition(ErrorKind::Unavailable, message),
            );
        } else if let Some(message) = command.message {
            let entry = EncodedEntry { id: message.message_id, payload: packet.payload.freeze() };
            if let Some(consumer) = self.state.lock().consumers.get(&message.consumer_id)
                && consumer.send(entry).is_err()
            {
                debug!(address = %self.address, "Discarding an entry for a consumer that has stopped");
            }
        } else if let Some(close) = &command.close_consumer {
            self.remove_consumer(close.consumer_id);
        } else if command.r#type() == Type::Ping {
            self.send_command(&command!(Pong, pong: proto::CommandPong {}));
        } else if command.r#type() == Type::AuthChallenge {
            tokio::spawn(self.clone().refresh_authentication());
        } else {
            self.handle_response(command);
        }
        Ok(())
    }

    fn handle_response(&self, response: BaseCommand) {
        let requester = find_request_id(&response).and_then(|id| self.state.lock().requests.remove(&id));
        if let Some(requester) = requester {
            if requester.send(Box::new(response)).is_err() {
                debug!(address = %self.address, "Discarding the response to a cancelled request");
            }
        } else if let Some(error) = response.error
            && error.error() == ServerError::AuthenticationError
        {
            let credential = self.state.lock().credential.clone();
            let rejection = self.connector.authenticator.handle_rejection(&credential);
            let message = format!("{rejection}: {:.300}", error.message);
            self.close(DestinationError { message, ..rejection });
        }
    }

    /// The broker requests a new credential when the previous one has expired.
    async fn refresh_authentication(self: Arc<Self>) {
        match self.connector.fetch_credential().await {
            Ok(credential) => {
                let response = self.connector.build_auth_response(&credential);
                self.state.lock().credential = credential;
                self.send_command(&response);
            }
            Err(error) => self.close(error),
        }
    }

    async fn run_keep_alive(&self) -> DestinationError {
        loop {
            let pinged_at = Instant::now();
            self.send_command(&command!(Ping, ping: proto::CommandPing {}));
            sleep(self.connector.config.keep_alive_interval).await;
            if self.state.lock().last_received_at < pinged_at {
                let message = "the broker did not respond to a ping within keep-alive-interval-seconds";
                return DestinationError::for_partition(ErrorKind::Timeout, message);
            }
        }
    }

    /// Applies `update` to a producer's pipeline, and then writes the frames that the pipeline releases.
    fn update_pipeline(&self, producer_id: u64, update: impl FnOnce(&mut Pipeline)) {
        let mut state = self.state.lock();
        let Some(pipeline) = state.producers.get_mut(&producer_id) else { return };
        update(pipeline);
        while let Some(frame) = pipeline.release_next() {
            let send = proto::CommandSend {
                producer_id,
                sequence_id: frame.sequence_id,
                num_messages: Some(frame.record_indexes.len() as i32),
                highest_sequence_id: Some(frame.last_sequence_id()),
                ..Default::default()
            };
            let command = SendCommand { command_type: Type::Send.into(), send: Some(send), receipt: None };
            self.write_buffer.append(|buffer| write_packet(buffer, &command, &frame.payload));
        }
    }
}
