//! The commands that a front end decodes from its client's requests.

use std::time::Duration;

use super::encoder::Encoder;
use crate::broker::channel::Settlement;
use crate::model::{ConsumeSpec, DeliveryFailure, Envelope};

/// One client request, in protocol-neutral terms.
pub(crate) struct Command<E: Encoder> {
    pub channel: u32,
    /// Passed back to the encoder with the reply or the error.
    pub context: E::Context,
    /// If true, the command is deferred while the client's write buffer has no reply capacity.
    pub may_reply: bool,
    pub operation: Operation<E>,
}

pub(crate) enum Operation<E: Encoder> {
    OpenChannel,
    /// Replies once the channel's confirms are sent and its settlements are fsynced.
    CloseChannel,
    /// An operation that requires the command's channel to be open.
    OnChannel(ChannelOperation<E>),
    /// Closes every channel, replies, and ends the connection.
    Close,
    /// Ends the connection without a reply.
    Disconnect,
    /// Calls [`Encoder::poll_requests`] after the commands that are already queued. Never deferred.
    PollRequests,
    /// A request for [`Encoder::start_call`] that requires no open channel.
    Call(E::Call),
    /// An invalid request. The error takes effect in command order.
    Fail(E::Error),
}

pub(crate) enum ChannelOperation<E: Encoder> {
    Publish {
        messages: Vec<Envelope>,
        mandatory: bool,
    },
    Settle(Vec<Settlement>),
    FailDelivery {
        tag: u64,
        failure: Box<DeliveryFailure>,
    },
    ExtendAckDeadline {
        tag: u64,
        duration: Duration,
    },
    RequeueUnacked,
    Get {
        queue: String,
        auto_ack: bool,
        /// Passed to the sink with the message.
        request_id: u64,
    },
    StartConsumer {
        spec: Box<ConsumeSpec>,
        prefetch_source: PrefetchSource,
    },
    PauseConsumer(String),
    CancelConsumer(String),
    /// A limit that is `None` keeps its value. Zero means unlimited.
    SetPrefetch {
        per_consumer: Option<ConsumerPrefetch>,
        shared: Option<u32>,
    },
    EnableConfirms,
    SelectTransactions,
    Commit,
    Rollback,
    /// The response to [`Encoder::close_channel`], which frees the channel number. On a channel that
    /// is still open it fails with this error.
    AcknowledgeClose(E::Error),
    /// A request for [`Encoder::start_call`].
    Call(E::Call),
    /// An invalid request. The error takes effect in command order.
    Fail(E::Error),
}

/// Which prefetch a new consumer starts with.
#[derive(Clone, Copy)]
pub(crate) enum PrefetchSource {
    ConsumeSpec,
    ChannelDefault,
}

/// A per-consumer prefetch, and the consumers that it applies to.
#[derive(Clone, Copy)]
pub(crate) enum ConsumerPrefetch {
    FutureConsumers(u32),
    AllConsumers(u32),
}
