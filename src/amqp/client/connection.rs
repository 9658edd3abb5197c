//! One connection with one channel.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::confirms::ConfirmWindow;
use super::content::{Content, ContentAssembler};
use super::handshake::open_connection;
use super::socket::{FrameSocket, Interrupter, MAX_WAIT, build_close_error};
use super::uri::AmqpUri;
use crate::amqp::codec::{
    CloseReason, ContentMethod, Method, MethodId, Route, encode_content, get_max_properties_bytes,
};
use crate::client::deadline_after;
use crate::model::{
    BindingSpec, Destination, Entity, Envelope, EnvelopeArena, Error, ExchangeSpec, QueueSpec, Result, Table,
    Value, Writer,
};

const CHANNEL: u16 = 1;
const NOT_FOUND_CODE: u16 = 404;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AckMode {
    Manual,
    Automatic,
}

pub(crate) struct AmqpDelivery {
    pub tag: u64,
    pub is_redelivered: bool,
    pub envelope: Envelope,
}

pub(crate) enum ClientEvent {
    Delivery(AmqpDelivery),
    /// The broker rejected the publish with this sequence number.
    Nacked {
        sequence: u64,
    },
    /// A mandatory publish was unroutable. Its ack follows.
    Returned {
        envelope: Envelope,
    },
    /// The broker cancelled a consumer, for example because its queue was deleted.
    Cancelled,
}

/// What the broker's methods have changed.
#[derive(Default)]
struct ChannelState {
    events: VecDeque<ClientEvent>,
    arena: EnvelopeArena,
    confirms: Option<ConfirmWindow>,
    blocked_reason: Option<String>,
    /// The reply to the last request. Replies to earlier requests are discarded.
    reply: Option<Method>,
    pending_reply_count: usize,
    close_reason: Option<CloseReason>,
    /// Whether messages are discarded. A whole prefetch of them can precede `channel.close-ok`.
    is_closing: bool,
}

impl ChannelState {
    fn handle_method(&mut self, method: Method) -> Result<()> {
        match (method, &mut self.confirms) {
            (Method::Ack { tag, multiple }, Some(confirms)) => confirms.settle(tag, multiple, drop),
            (Method::Nack { tag, multiple, .. }, Some(confirms)) => {
                confirms.settle(tag, multiple, |sequence| {
                    self.events.push_back(ClientEvent::Nacked { sequence })
                });
            }
            (Method::Cancel { .. }, _) => self.events.push_back(ClientEvent::Cancelled),
            (Method::Blocked { reason }, _) => {
                self.blocked_reason = Some(reason.replace(char::is_control, " "))
            }
            (Method::GetEmpty, _) => {}
            (Method::Unblocked, _) => self.blocked_reason = None,
            (Method::Close { reason }, _) => return Err(build_close_error(&reason)),
            (Method::ChannelClose { reason }, _) => {
                self.pending_reply_count = 0;
                return Err(build_close_error(self.close_reason.insert(reason)));
            }
            (reply, _) => {
                self.pending_reply_count = self.pending_reply_count.saturating_sub(1);
                self.reply = (self.pending_reply_count == 0).then_some(reply);
            }
        }
        Ok(())
    }

    #[inline]
    fn queue_content(&mut self, content: &Content<'_>) -> Result<()> {
        if self.is_closing {
            return Ok(());
        }
        let envelope = self.arena.join_parts(content.route, content.properties, content.body)?;
        self.events.push_back(if content.is_returned {
            ClientEvent::Returned { envelope }
        } else {
            ClientEvent::Delivery(AmqpDelivery {
                tag: content.tag,
                is_redelivered: content.is_redelivered,
                envelope,
            })
        });
        Ok(())
    }
}

/// A blocking client. Heartbeats are sent only while it reads, so an idle owner must call [`Self::poll`].
/// It is unusable after an error, unless the method says otherwise. Dropping it closes the socket.
pub(crate) struct AmqpClient {
    pub(super) socket: FrameSocket,
    assembler: ContentAssembler,
    state: ChannelState,
    server_properties: Table,
    timeout: Duration,
    publish_count: u64,
    route_buffer: Vec<u8>,
}

impl AmqpClient {
    /// Connects, logs in and opens the channel. `timeout` applies to each blocking call.
    pub fn connect(
        uri: &AmqpUri,
        connection_name: &str,
        timeout: Duration,
        interrupter: &Interrupter,
    ) -> Result<Self> {
        let (socket, server_properties) = open_connection(uri, connection_name, timeout, interrupter)?;
        let mut client = Self {
            socket,
            server_properties,
            assembler: ContentAssembler::default(),
            state: ChannelState::default(),
            timeout,
            publish_count: 0,
            route_buffer: Vec::new(),
        };
        client.call(&Method::ChannelOpen).map(|_| client)
    }

    /// Sends `method` and waits for its reply. Deliveries that arrive meanwhile become events.
    pub fn call(&mut self, method: &Method) -> Result<Method> {
        self.buffer_request(CHANNEL, method);
        self.wait_for_reply()
    }

    /// Returns the reply to the last request, if it has been read.
    pub fn take_reply(&mut self) -> Option<Method> {
        self.state.reply.take()
    }

    /// Returns the queue's name, which the broker generates if it is empty.
    pub fn declare_queue(&mut self, queue: &QueueSpec) -> Result<String> {
        match self.call(&build_queue_declare(queue, false))? {
            Method::QueueDeclareOk { queue, .. } => Ok(queue),
            _ => Err(Error::Protocol("expected queue.declare-ok".into())),
        }
    }

    /// Returns the number of ready messages. After [`Error::NotFound`], the client has a new channel.
    pub fn count_messages(&mut self, queue: &str) -> Result<u32> {
        match self.declare_passively(
            &build_queue_declare(&QueueSpec::new(queue), true),
            Entity::Queue,
            queue,
        )? {
            Method::QueueDeclareOk { messages, .. } => Ok(messages),
            _ => Err(Error::Protocol("expected queue.declare-ok".into())),
        }
    }

    pub fn declare_exchange(&mut self, exchange: &ExchangeSpec) -> Result<()> {
        self.call(&build_exchange_declare(exchange, false)).map(drop)
    }

    /// Checks that an exchange exists. After [`Error::NotFound`], the client has a new channel.
    pub fn check_exchange(&mut self, name: &str) -> Result<()> {
        let method = build_exchange_declare(&ExchangeSpec::direct(name), true);
        self.declare_passively(&method, Entity::Exchange, name).map(drop)
    }

    pub fn bind(&mut self, binding: &BindingSpec) -> Result<()> {
        let BindingSpec { source, destination, key, arguments } = binding.clone();
        let method = match destination {
            Destination::Queue(queue) => {
                Method::QueueBind { queue, exchange: source, key, no_wait: false, arguments }
            }
            Destination::Exchange(destination) => {
                Method::ExchangeBind { destination, source, key, no_wait: false, arguments }
            }
        };
        self.call(&method).map(drop)
    }

    pub fn set_prefetch(&mut self, prefetch_count: u16) -> Result<()> {
        self.call(&Method::Qos { prefetch_size: 0, prefetch_count, global: false }).map(drop)
    }

    /// Enables publisher confirms. It must precede the first publish.
    pub fn enable_confirms(&mut self) -> Result<()> {
        self.state.confirms = Some(ConfirmWindow::default());
        self.call(&Method::ConfirmSelect { no_wait: false }).map(drop)
    }

    pub fn consume(
        &mut self,
        queue: &str,
        consumer_tag: &str,
        ack_mode: AckMode,
        arguments: Table,
    ) -> Result<()> {
        self.call(&build_consume(queue, consumer_tag, ack_mode, arguments, false)).map(drop)
    }

    /// As [`Self::consume`], but only buffers the request, so that no delivery is read before the next poll.
    pub fn consume_without_reply(
        &mut self,
        queue: &str,
        consumer_tag: &str,
        ack_mode: AckMode,
        arguments: Table,
    ) {
        build_consume(queue, consumer_tag, ack_mode, arguments, true)
            .encode(CHANNEL, self.socket.output_mut());
    }

    /// Buffers `count` gets. Their messages become events, and need acks.
    pub fn request_messages(&mut self, queue: &str, count: usize) {
        for _ in 0..count {
            Method::Get { queue: queue.into(), no_ack: false }.encode(CHANNEL, self.socket.output_mut());
        }
    }

    /// Buffers a passive declaration, whose reply is for [`Self::take_reply`].
    pub fn request_message_count(&mut self, queue: &str) {
        self.buffer_request(CHANNEL, &build_queue_declare(&QueueSpec::new(queue), true));
    }

    /// Buffers a cancel, whose reply is for [`Self::take_reply`].
    pub fn request_cancel(&mut self, consumer_tag: &str) {
        self.buffer_request(CHANNEL, &Method::Cancel { consumer_tag: consumer_tag.into(), no_wait: false });
    }

    /// Buffers a publish, and returns its sequence number, from 1. `properties` are encoded.
    #[inline]
    pub fn publish(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &[u8],
        body: &[u8],
        mandatory: bool,
    ) -> Result<u64> {
        let frame_max = self.socket.frame_max;
        if properties.len() > get_max_properties_bytes(frame_max) {
            return Err(Error::OverLimit(format!(
                "a message has {} bytes of properties, but frame_max is {frame_max}",
                properties.len()
            )));
        }
        self.route_buffer.clear();
        Writer(&mut self.route_buffer).write_route(exchange, routing_key)?;
        let output = self.socket.output_mut();
        ContentMethod::Publish { route: Route(&self.route_buffer), mandatory, immediate: false }
            .encode(CHANNEL, output);
        encode_content(output, CHANNEL, properties, body, frame_max);
        if let Some(confirms) = &mut self.state.confirms {
            confirms.record_publish();
        }
        self.publish_count += 1;
        Ok(self.publish_count)
    }

    /// Buffers an ack.
    #[inline]
    pub fn ack(&mut self, tag: u64, multiple: bool) {
        Method::Ack { tag, multiple }.encode(CHANNEL, self.socket.output_mut());
    }

    /// Writes what the socket accepts, and reads once, waiting up to `timeout` for input.
    pub fn poll(&mut self, timeout: Duration) -> Result<()> {
        let deadline = deadline_after(timeout);
        while !self.read_events(deadline - Instant::now())? && Instant::now() < deadline {}
        Ok(())
    }

    /// As [`Self::poll`], but passes deliveries to `visit` without copying them.
    #[inline]
    pub fn poll_borrowed<E: From<Error>>(
        &mut self,
        timeout: Duration,
        mut visit: impl FnMut(&Content<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read_frames(timeout, |_, content| visit(content)).map(drop)
    }

    /// Writes buffered output until the socket would block.
    pub fn write_available(&mut self) -> Result<()> {
        // A read reports the broker's reason for closing, if it sent one.
        self.socket.write_available().or_else(|error| self.read_events(Duration::ZERO).and(Err(error)))
    }

    /// Blocks until all buffered output is written. Fails if nothing can be written for the timeout.
    pub fn flush(&mut self) -> Result<()> {
        let mut deadline = None;
        loop {
            let unsent_bytes = self.unsent_bytes();
            self.write_available()?;
            if self.socket.socket.is_flushed() {
                return Ok(());
            }
            if self.unsent_bytes() < unsent_bytes {
                deadline = None;
            }
            if Instant::now() >= *deadline.get_or_insert_with(|| deadline_after(self.timeout)) {
                return Err(Error::Timeout("waiting for the broker to read".into()));
            }
            self.read_events(MAX_WAIT)?;
        }
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<ClientEvent> {
        self.state.events.pop_front()
    }

    /// Every publish up to this sequence number is acked, or has a [`ClientEvent::Nacked`].
    pub fn settled_count(&self) -> u64 {
        self.state.confirms.as_ref().map_or(self.publish_count, ConfirmWindow::settled_count)
    }

    pub fn unconfirmed_count(&self) -> u64 {
        self.state.confirms.as_ref().map_or(0, ConfirmWindow::unconfirmed_count)
    }

    pub fn unsent_bytes(&self) -> usize {
        self.socket.socket.unsent_bytes()
    }

    /// The name that the broker gave in its handshake.
    pub fn cluster_name(&self) -> Option<&str> {
        self.server_properties.get("cluster_name")?.as_str()
    }

    /// Whether the broker's handshake named this crate as its product.
    pub fn is_hutchmq(&self) -> bool {
        self.server_properties.get("product").and_then(Value::as_str) == Some(env!("CARGO_PKG_NAME"))
    }

    /// The reason of the current `connection.blocked`.
    pub fn blocked_reason(&self) -> Option<&str> {
        self.state.blocked_reason.as_deref()
    }

    /// Closes the channel and the connection, which waits until the broker has processed all earlier frames.
    pub fn close(mut self) -> Result<()> {
        self.state.is_closing = true;
        let reason = CloseReason { code: 200, text: String::new(), cause: MethodId::default() };
        self.call(&Method::ChannelClose { reason: reason.clone() })?;
        self.buffer_request(0, &Method::Close { reason });
        self.wait_for_reply().map(drop)
    }

    fn declare_passively(&mut self, method: &Method, entity: Entity, name: &str) -> Result<Method> {
        let result = self.call(method);
        if self.state.close_reason.take_if(|reason| reason.code == NOT_FOUND_CODE).is_none() {
            return result;
        }
        Method::ChannelCloseOk.encode(CHANNEL, self.socket.output_mut());
        self.call(&Method::ChannelOpen)?;
        self.publish_count = 0;
        if self.state.confirms.is_some() {
            self.enable_confirms()?;
        }
        Err(Error::not_found(entity, name))
    }

    fn buffer_request(&mut self, channel: u16, method: &Method) {
        method.encode(channel, self.socket.output_mut());
        self.state.reply = None;
        self.state.pending_reply_count += 1;
    }

    fn wait_for_reply(&mut self) -> Result<Method> {
        let deadline = deadline_after(self.timeout);
        while Instant::now() < deadline {
            self.read_events(MAX_WAIT)?;
            if let Some(reply) = self.state.reply.take() {
                return Ok(reply);
            }
        }
        Err(Error::Timeout("waiting for the broker's reply".into()))
    }

    /// Returns whether anything was read.
    pub(super) fn read_events(&mut self, timeout: Duration) -> Result<bool> {
        self.read_frames(timeout, ChannelState::queue_content)
    }

    #[inline]
    fn read_frames<E: From<Error>>(
        &mut self,
        timeout: Duration,
        mut visit: impl FnMut(&mut ChannelState, &Content<'_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        self.socket.read_frames(timeout, |frame| {
            if !ContentAssembler::is_content_frame(frame) {
                return Ok(self.state.handle_method(Method::decode(frame.payload)?)?);
            }
            self.assembler.add_frame(frame)?.map_or(Ok(()), |content| visit(&mut self.state, &content))
        })
    }
}

fn build_queue_declare(queue: &QueueSpec, passive: bool) -> Method {
    Method::QueueDeclare {
        queue: queue.name.clone(),
        passive,
        durable: queue.durable,
        exclusive: queue.exclusive,
        auto_delete: queue.auto_delete,
        no_wait: false,
        arguments: queue.arguments.clone(),
    }
}

fn build_exchange_declare(exchange: &ExchangeSpec, passive: bool) -> Method {
    Method::ExchangeDeclare {
        exchange: exchange.name.clone(),
        kind: exchange.kind.name().into(),
        passive,
        durable: exchange.durable,
        auto_delete: exchange.auto_delete,
        internal: exchange.internal,
        no_wait: false,
        arguments: exchange.arguments.clone(),
    }
}

fn build_consume(
    queue: &str,
    consumer_tag: &str,
    ack_mode: AckMode,
    arguments: Table,
    no_wait: bool,
) -> Method {
    Method::Consume {
        queue: queue.into(),
        consumer_tag: consumer_tag.into(),
        no_local: false,
        no_ack: ack_mode == AckMode::Automatic,
        exclusive: false,
        no_wait,
        arguments,
    }
}
