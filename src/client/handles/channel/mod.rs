//! The channel handle. Its requests for queues, exchanges, bindings and policies are in [`topology`].

mod messages;
mod shovels;
mod topology;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::consumer::Consumer;
use super::delivery::Delivery;
use super::owner::{ChannelOwner, ConnectionOwner};
use super::receipt::Receipt;
use super::subscription::Subscription;
use crate::client::driver::publishing::{self, PublishRequest};
use crate::client::driver::{channels, closing, consuming, transactions};
use crate::client::state::AckMode;
#[cfg(doc)]
use crate::model::Error;
use crate::model::{ConsumeSpec, Message, Result};

/// An ordered stream of publishes and calls on a connection.
///
/// Unless its documentation states otherwise, a call blocks until the broker responds or the timeout
/// elapses, and `Ok` means that the broker has applied it. A call that timed out may still take
/// effect. A rejected call does not close the channel.
///
/// Clones share the channel, and its consumers and deliveries keep it open. Dropping the last of
/// them blocks as [`close`](Self::close) does, and logs any error.
#[derive(Clone)]
pub struct Channel {
    owner: Arc<ChannelOwner>,
    timeout: Duration,
    allow_unroutable: bool,
    is_buffered: bool,
}

/// Lifecycle and settings.
impl Channel {
    pub(super) fn open(connection: &Arc<ConnectionOwner>, timeout: Duration) -> Result<Self> {
        let number = channels::open_channel(&connection.inner, timeout)?;
        let owner = Arc::new(ChannelOwner { number, connection: Arc::clone(connection), timeout });
        Ok(Self { owner, timeout, allow_unroutable: false, is_buffered: false })
    }

    /// Returns a handle to the same channel with another call timeout. Does not block.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Sets the prefetch of each of the channel's current consumers. Zero means no limit.
    pub fn set_prefetch(&self, per_consumer: u32) -> Result<()> {
        channels::set_prefetch(self.owner.inner(), self.owner.number, per_consumer, self.timeout)
    }

    /// Limits the total unsettled deliveries of the channel's consumers. Zero means no limit.
    pub fn set_shared_prefetch(&self, per_channel: u32) -> Result<()> {
        channels::set_shared_prefetch(self.owner.inner(), self.owner.number, per_channel, self.timeout)
    }

    /// Closes the channel for all its handles. Blocks for its running callbacks and for the broker.
    ///
    /// `Ok` means that its publishes have their outcomes and its acks are on disk. Consumers end,
    /// and their buffered messages are requeued without the redelivered flag. Unsettled deliveries
    /// are requeued. Closing again does nothing.
    pub fn close(&self) -> Result<()> {
        closing::close_channel(self.owner.inner(), self.owner.number, self.timeout)
    }
}

/// Publishing.
impl Channel {
    /// Publishes a message, and blocks until its outcome is known. The exchange `""` routes to the
    /// queue that `routing_key` names.
    ///
    /// `Ok` means that every queue it was routed to has stored it: on disk, if the message is
    /// persistent and the queue durable. After [`Error::OutcomeUnknown`] it may or may not be stored.
    /// The client never resends it: to resend safely, set an [id](Message::id) first or use
    /// [`start_publish`](Self::start_publish). Any other error is a rejection.
    pub fn publish(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Borrow<Message>,
    ) -> Result<()> {
        let message = message.borrow();
        let request =
            self.build_publish_request(exchange, routing_key.as_ref(), message, generate_id(message));
        publishing::publish_and_wait(self.owner.inner(), &request)
    }

    /// Queues a message for sending, and returns a receipt for its outcome. Messages are sent in
    /// order, in batches, and without a delay.
    ///
    /// It blocks only while the connection has no publish credit or is reconnecting. `Ok` does not
    /// mean that the message is stored. After an error the message was not sent.
    #[inline]
    pub fn start_publish(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Borrow<Message>,
    ) -> Result<Receipt> {
        let message = message.borrow();
        let request =
            self.build_publish_request(exchange, routing_key.as_ref(), message, generate_id(message));
        self.start_publish_request(&request)
    }

    /// As [`start_publish`](Self::start_publish) to the default exchange, but generates no message id.
    #[cfg(feature = "cli")]
    pub(crate) fn start_publish_verbatim(&self, queue: &str, message: &Message) -> Result<Receipt> {
        self.start_publish_request(&self.build_publish_request("", queue.as_bytes(), message, None))
    }

    /// As [`start_publish`](Self::start_publish), but requests no confirm and generates no message id. Use it
    /// for messages that may be lost: the broker does not fsync for them, and nothing reports when one is stored.
    ///
    /// [`wait_for_confirms`](Self::wait_for_confirms) still reports the first one that the broker rejects.
    #[inline]
    pub fn publish_unconfirmed(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Borrow<Message>,
    ) -> Result<()> {
        let request = self.build_publish_request(exchange, routing_key.as_ref(), message.borrow(), None);
        publishing::publish_unconfirmed(self.owner.inner(), &request)
    }

    /// Blocks until every earlier publish has its outcome. `Ok` means that no
    /// [`start_publish`](Self::start_publish) or [`publish_unconfirmed`](Self::publish_unconfirmed) has failed
    /// since the previous call. Otherwise it returns the first failure.
    ///
    /// After `Ok`, the messages of `publish_unconfirmed` are in their queues, but may not be on disk yet.
    pub fn wait_for_confirms(&self) -> Result<()> {
        publishing::wait_for_all_confirms(self.owner.inner(), self.owner.number, self.timeout)
    }

    /// Returns a handle to the same channel whose unroutable messages are dropped, instead of failing
    /// with [`Error::Unroutable`]. Use it for events that may have no subscriber. Does not block.
    #[must_use]
    pub fn allow_unroutable(&self) -> Self {
        Self { allow_unroutable: true, ..self.clone() }
    }

    /// Returns a handle to the same channel whose [`start_publish`](Self::start_publish) and
    /// [`publish_unconfirmed`](Self::publish_unconfirmed) only buffer their message, so that a burst is one write
    /// and one fsync. Does not block.
    ///
    /// The buffer is sent by [`flush`](Self::flush), when it reaches 64 KiB, and by any call on the connection
    /// that waits for the broker, such as [`Receipt::wait`] or a close.
    #[must_use]
    pub fn buffered(&self) -> Self {
        Self { is_buffered: true, ..self.clone() }
    }

    /// Sends the connection's [buffered](Self::buffered) messages. Does not wait for the broker.
    pub fn flush(&self) {
        let connection = self.owner.inner();
        connection.flush(connection.lock());
    }

    #[inline]
    fn build_publish_request<'a>(
        &self,
        exchange: &'a str,
        routing_key: &'a [u8],
        message: &'a Message,
        generated_id: Option<Uuid>,
    ) -> PublishRequest<'a> {
        PublishRequest {
            channel: self.owner.number,
            exchange,
            routing_key,
            message,
            generated_id,
            allow_unroutable: self.allow_unroutable,
            is_buffered: self.is_buffered,
            timeout: self.timeout,
        }
    }

    #[inline]
    fn start_publish_request(&self, request: &PublishRequest<'_>) -> Result<Receipt> {
        let confirm = publishing::start_publish(self.owner.inner(), request)?;
        let connection = Arc::clone(self.owner.inner());
        Ok(Receipt { connection, confirm, generated_id: request.generated_id, timeout: self.timeout })
    }
}

/// Consuming.
impl Channel {
    /// Starts a consumer, given a queue name or a [`ConsumeSpec`]. Blocks until the broker has
    /// registered it.
    pub fn consume(&self, spec: impl Into<ConsumeSpec>) -> Result<Consumer> {
        let spec = spec.into();
        let ack_mode = AckMode::from_spec(&spec);
        Consumer::start(&self.owner, spec, ack_mode, self.timeout)
    }

    /// As [`consume`](Self::consume), but the broker removes each message from its queue as it sends it, as with
    /// AMQP's `no-ack`. Use it for messages that may be lost, and a consumer that keeps up with them.
    ///
    /// The prefetch does not apply, so the client buffers without a limit. Messages that the application has not
    /// received are lost when the consumer is cancelled, as are those in flight at a disconnect.
    pub fn consume_without_acks(&self, spec: impl Into<ConsumeSpec>) -> Result<Consumer> {
        Consumer::start(&self.owner, spec.into(), AckMode::None, self.timeout)
    }

    /// Starts a consumer that passes each delivery to `callback`, on up to
    /// [`callback_threads`](crate::ConnectOptions::callback_threads) threads concurrently. Blocks until
    /// the broker has registered it.
    ///
    /// A callback that panics drops its delivery, which requeues it, and the subscription continues.
    pub fn consume_with(
        &self,
        spec: impl Into<ConsumeSpec>,
        callback: impl Fn(Delivery) + Send + Sync + 'static,
    ) -> Result<Subscription> {
        Subscription::start(&self.owner, spec.into(), callback, self.timeout)
    }

    /// Fetches the next message of `queue`, or returns `None` if none is ready. Each call blocks for
    /// a round trip, so a consumer is much faster for many messages.
    pub fn get(&self, queue: &str) -> Result<Option<Delivery>> {
        let raw_delivery =
            consuming::fetch_delivery(self.owner.inner(), self.owner.number, queue, self.timeout)?;
        raw_delivery.map(|raw| Delivery::from_raw(raw, &self.owner, AckMode::Manual)).transpose()
    }
}

/// Transactions.
impl Channel {
    /// Makes the channel's publishes and settlements take effect only at [`commit`](Self::commit).
    /// `Ok` from a publish then means only that the message was added to the transaction.
    ///
    /// It must be called before the channel's first publish.
    pub fn select_transactions(&self) -> Result<()> {
        channels::select_transactions(self.owner.inner(), self.owner.number, self.timeout)
    }

    /// Commits the transaction atomically. Blocks for the response: `Ok` means that it is on disk.
    ///
    /// [`Error::Unroutable`] names the first message that reached no queue, and everything else is
    /// committed. After [`Error::OutcomeUnknown`] the transaction may or may not be committed. It is
    /// [rolled back](Self::rollback) if the broker rejects it, if one of its publishes failed, or if
    /// the connection was lost while it was open.
    pub fn commit(&self) -> Result<()> {
        transactions::commit_transaction(self.owner.inner(), self.owner.number, self.timeout)
    }

    /// Discards the transaction's publishes, and requeues the deliveries that it settled.
    pub fn rollback(&self) -> Result<()> {
        transactions::roll_back_transaction(self.owner.inner(), self.owner.number, self.timeout)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("number", &self.owner.number).finish_non_exhaustive()
    }
}

/// Returns a new id if `message` has none.
#[inline]
fn generate_id(message: &Message) -> Option<Uuid> {
    message.properties.message_id.is_none().then(Uuid::new_v4)
}
