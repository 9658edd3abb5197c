//! Encodes the results of commands as AMQP methods, and their errors as AMQP exceptions.

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::codec::{CloseReason, Method, MethodId};
use super::exception::{Exception, ReplyCode};
use super::sink::AmqpSink;
use super::topology::{self, TopologyCalls};
use crate::broker::{CommandError, Encoder, ErrorAction, Reply, Vhost};
use crate::threads::Pending;

#[derive(Clone, Copy)]
pub(super) struct RequestContext {
    /// Reported as the cause if the request fails.
    pub method_id: MethodId,
    pub read_at: Instant,
    /// Whether the client expects no reply to a successful request.
    pub no_wait: bool,
}

pub(super) struct AmqpEncoder {
    sink: Arc<AmqpSink>,
    vhost_name: String,
    /// The queue last declared on each channel, which an empty queue name refers to.
    last_queues: HashMap<u32, String>,
    /// Channels that the client closed. As on RabbitMQ, their frames are discarded if they were read
    /// before `channel_closed_at`, when the client cannot yet have seen `channel.close-ok`.
    recently_closed: HashSet<u32>,
    channel_closed_at: Instant,
}

impl AmqpEncoder {
    pub fn new(sink: Arc<AmqpSink>, vhost_name: String) -> Self {
        Self {
            sink,
            vhost_name,
            last_queues: HashMap::default(),
            recently_closed: HashSet::default(),
            channel_closed_at: Instant::now(),
        }
    }

    fn record_channel_closed(&mut self, channel: u32, read_at: Instant) {
        self.last_queues.remove(&channel);
        if read_at > self.channel_closed_at {
            self.recently_closed.clear();
        }
        self.recently_closed.insert(channel);
        self.channel_closed_at = Instant::now();
    }

    fn is_stray_frame(&self, channel: u32, context: RequestContext) -> bool {
        context.read_at <= self.channel_closed_at && self.recently_closed.contains(&channel)
    }

    fn get_last_queue(&self, channel: u32) -> Option<&str> {
        self.last_queues.get(&channel).map(String::as_str)
    }
}

// Channel numbers come from AMQP frames, so each fits in a `u16`.
impl Encoder for AmqpEncoder {
    type Context = RequestContext;
    type Call = Method;
    type CallResult = Option<Method>;
    type Error = Exception;
    type CloseReason = CloseReason;

    #[inline]
    fn has_reply_capacity(&self) -> bool {
        self.sink.has_reply_capacity()
    }

    #[inline]
    fn send_reply(&mut self, channel: u32, context: RequestContext, reply: Reply<'_>) {
        let method = match reply {
            Reply::Published { .. } | Reply::Settled | Reply::AckDeadlineExtended | Reply::ConsumerPaused => {
                return;
            }
            Reply::Returned(message) => return self.sink.send_return(channel as u16, message),
            Reply::ConnectionClosed => return self.sink.confirm_close(),
            Reply::ChannelOpened => Method::ChannelOpenOk,
            Reply::ChannelClosed => {
                self.record_channel_closed(channel, context.read_at);
                Method::ChannelCloseOk
            }
            Reply::UnackedRequeued => Method::RecoverOk,
            Reply::QueueEmpty => Method::GetEmpty,
            Reply::ConsumerStarted(consumer) => Method::ConsumeOk { consumer_tag: consumer.tag.into() },
            Reply::ConsumerCancelled(tag) => Method::CancelOk { consumer_tag: tag.into() },
            Reply::PrefetchSet => Method::QosOk,
            Reply::ConfirmsEnabled => Method::ConfirmSelectOk,
            Reply::TransactionsSelected => Method::TxSelectOk,
            Reply::Committed { unroutable } => {
                for message in &unroutable {
                    self.sink.send_return(channel as u16, message);
                }
                Method::TxCommitOk
            }
            Reply::RolledBack => Method::TxRollbackOk,
        };
        if !context.no_wait {
            self.sink.send_method(channel as u16, &method);
        }
    }

    fn start_call(
        &mut self,
        vhost: &Vhost,
        channel: u32,
        method: Method,
    ) -> Result<Pending<Option<Method>>, Exception> {
        let reply = match method {
            // Passwords do not expire, so a new secret changes nothing.
            Method::UpdateSecret { .. } => Some(Method::UpdateSecretOk),
            // Some clients reply to the broker's `basic.cancel`, although it sets `no_wait`.
            Method::CancelOk { .. } => None,
            Method::Flow { active } => Some(Method::FlowOk { active }),
            Method::AccessRequest => Some(Method::AccessRequestOk { ticket: 1 }),
            method => {
                // A client that deletes the queue it consumes receives the reply before the cancel.
                if matches!(method, Method::QueueDelete { .. }) {
                    self.sink.defer_cancels();
                }
                let calls = TopologyCalls { vhost, last_queue: self.get_last_queue(channel) };
                return Ok(calls.execute_method(method)?.map(Some));
            }
        };
        Ok(Pending::Ready(reply))
    }

    fn send_call_result(&mut self, channel: u32, context: RequestContext, reply: Option<Method>) {
        if let Some(method) = reply.as_ref().filter(|_| !context.no_wait) {
            self.sink.send_method(channel as u16, method);
        }
        if let Some(Method::QueueDeclareOk { queue, .. }) = reply {
            self.last_queues.insert(channel, queue);
        }
        self.sink.send_deferred_cancels();
    }

    fn resolve_queue_name(&self, channel: u32, name: String) -> Result<String, Exception> {
        topology::resolve_queue_name(name, self.get_last_queue(channel))
    }

    fn report_error(
        &mut self,
        channel: u32,
        context: Option<RequestContext>,
        error: CommandError<Exception>,
    ) -> ErrorAction<CloseReason> {
        self.sink.send_deferred_cancels();
        let exception = match error {
            CommandError::ChannelNotOpen { .. } => {
                if context.is_some_and(|context| self.is_stray_frame(channel, context)) {
                    return ErrorAction::Continue;
                }
                ReplyCode::ChannelError.to_exception("expected 'channel.open'")
            }
            CommandError::ChannelAlreadyOpen { .. } => {
                ReplyCode::ChannelError.to_exception("second 'channel.open' seen")
            }
            CommandError::TooManyChannels { .. } => ReplyCode::NotAllowed.to_exception(error.to_string()),
            CommandError::RepliesNotRead | CommandError::AcksBlocked => {
                ReplyCode::ResourceError.to_exception(error.to_string())
            }
            CommandError::Broker(error) if error.is_user_channel_limit() => {
                ReplyCode::NotAllowed.to_exception(error.to_string())
            }
            CommandError::Broker(error) => error.into(),
            CommandError::Protocol(exception) => exception,
        };
        let cause = context.map_or_else(MethodId::default, |context| context.method_id);
        let reason = exception.to_close_reason(&self.vhost_name, cause);
        if exception.is_channel_exception() {
            ErrorAction::CloseChannel(reason)
        } else {
            ErrorAction::CloseConnection(reason)
        }
    }

    fn close_channel(&mut self, channel: u32, reason: CloseReason) {
        log::info!("closing AMQP channel {channel} of {}: {:?}", self.sink.peer, reason.text);
        self.last_queues.remove(&channel);
        self.sink.send_method(channel as u16, &Method::ChannelClose { reason });
    }

    fn close_connection(&mut self, reason: CloseReason) {
        log::warn!("closing the AMQP connection from {}: {:?}", self.sink.peer, reason.text);
        self.sink.close_connection(reason);
    }
}
