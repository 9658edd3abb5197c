//! The interface through which a connection reports the results of commands to its front end.

use crate::broker::error::BrokerError;
use crate::broker::sink::StartedConsumer;
use crate::broker::vhost::Vhost;
use crate::model::{Envelope, Error};
use crate::threads::Pending;

/// Encodes one connection's replies and errors. Its methods run in command order, on one thread at
/// a time, and must not block.
///
/// Deliveries and confirms originate on other threads, and go to the [`Sink`](crate::broker::Sink).
pub(crate) trait Encoder: Send + Sized + 'static {
    /// Correlates a reply or an error with its request.
    type Context: Copy + Send + 'static;
    /// A request that involves no channel state: topology, administration, or protocol-specific.
    type Call: Send + 'static;
    type CallResult: Send + 'static;
    /// A protocol-specific error.
    type Error: Send + 'static;
    type CloseReason: Send + 'static;

    /// False while the write buffer is too full for more replies.
    fn has_reply_capacity(&self) -> bool;

    /// Whether the publish with this `context` requests a confirm only if one of its messages fails.
    fn suppresses_confirm(_context: Self::Context) -> bool {
        false
    }

    /// May be called under a queue's lock, so it must not call into the broker.
    fn send_reply(&mut self, channel: u32, context: Self::Context, reply: Reply<'_>);

    /// Maps a call to the method of `vhost`, or of an admin handle, that implements it.
    fn start_call(
        &mut self,
        vhost: &Vhost,
        channel: u32,
        call: Self::Call,
    ) -> Result<Pending<Self::CallResult>, Self::Error>;

    fn send_call_result(&mut self, channel: u32, context: Self::Context, result: Self::CallResult);

    /// Expands the protocol's shorthands in the queue name of a get or a consume.
    fn resolve_queue_name(&self, _channel: u32, name: String) -> Result<String, Self::Error> {
        Ok(name)
    }

    /// Reports `error` to the client, or returns what to close because of it. `context` is `None`
    /// if no command caused the error.
    fn report_error(
        &mut self,
        channel: u32,
        context: Option<Self::Context>,
        error: CommandError<Self::Error>,
    ) -> ErrorAction<Self::CloseReason>;

    /// Notifies the client that the broker has closed `channel`.
    fn close_channel(&mut self, channel: u32, reason: Self::CloseReason);

    /// Notifies the client that the broker has closed the connection.
    fn close_connection(&mut self, reason: Self::CloseReason);

    /// See [`Operation::PollRequests`](super::Operation::PollRequests).
    fn poll_requests(&mut self) {}

    /// Called last, after the channels and the session have been dropped.
    fn finish(&mut self) {}
}

/// The successful result of a command.
pub(crate) enum Reply<'a> {
    ChannelOpened,
    ChannelClosed,
    ConnectionClosed,
    /// The broker has processed `messages`. Unless `is_complete`, the rest of the command is deferred.
    Published {
        messages: &'a [Envelope],
        is_complete: bool,
    },
    /// An unroutable mandatory message, under `PublishFailurePolicy::ReturnOrFail`. It precedes the
    /// message's confirm.
    Returned(&'a Envelope),
    Settled,
    AckDeadlineExtended,
    UnackedRequeued,
    /// A get found no message.
    QueueEmpty,
    /// Has the consumer tag, and precedes the consumer's first delivery.
    ConsumerStarted(StartedConsumer<'a>),
    ConsumerPaused,
    ConsumerCancelled(&'a str),
    PrefetchSet,
    ConfirmsEnabled,
    TransactionsSelected,
    Committed {
        unroutable: Vec<Envelope>,
    },
    RolledBack,
}

/// Why a command or a connection failed. `P` is the protocol's own error type.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError<P> {
    #[error("channel {channel} is not open")]
    ChannelNotOpen { channel: u32 },
    #[error("channel {channel} is already open")]
    ChannelAlreadyOpen { channel: u32 },
    #[error("number of channels opened has reached the negotiated channel_max ({max_channels})")]
    TooManyChannels { max_channels: usize },
    #[error("this connection keeps sending, but does not read what it is sent")]
    RepliesNotRead,
    #[error(
        "this connection's acks are blocked behind deferred requests, so its unacked messages were \
         requeued; publish and consume on separate connections"
    )]
    AcksBlocked,
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("the request is invalid in its protocol")]
    Protocol(P),
}

impl<P> From<Error> for CommandError<P> {
    fn from(error: Error) -> Self {
        Self::Broker(error.into())
    }
}

/// What an error closes.
pub(crate) enum ErrorAction<R> {
    Continue,
    /// Closes the connection instead if the channel does not exist.
    CloseChannel(R),
    CloseConnection(R),
}
