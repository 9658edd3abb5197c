//! One client connection, independent of its protocol.
//!
//! A front end decodes requests into [`Command`]s and pushes them to the connection's mailbox. Workers
//! call [`Connection::handle_command`], which reports results to the front end's [`Encoder`].

mod command;
mod encoder;
mod options;
mod ordering;
mod publish;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::command::{ChannelOperation, Command, ConsumerPrefetch, Operation, PrefetchSource};
pub(crate) use self::encoder::{CommandError, Encoder, ErrorAction, Reply};
pub(crate) use self::options::{ConfirmPolicy, ConnectionOptions, OrderingScope, PublishFailurePolicy};
use self::ordering::DeferredCommands;
use self::publish::publish_batch;
use super::channel::{Channel, GetStatus};
use super::error::BrokerError;
use super::session::Session;
use super::sink::Sink;
use crate::net::{Handler, Step};
use crate::threads::Pending;

/// Owns a connection's channel table, and decides which commands wait, which bypass them, and when a
/// channel or the connection closes.
pub(crate) struct Connection<E: Encoder> {
    channels: HashMap<u32, ChannelSlot>,
    /// `None` once the connection is closing, after which no command is handled.
    session: Option<Session>,
    sink: Arc<dyn Sink>,
    deferred: DeferredCommands,
    options: ConnectionOptions,
    encoder: E,
}

enum ChannelSlot {
    Open(Channel),
    /// The broker has closed the channel, and discards its commands until the client acknowledges that.
    Closing,
}

type StepResult<E> = Result<Step<Connection<E>>, CommandError<<E as Encoder>::Error>>;

impl<E: Encoder> Connection<E> {
    pub fn new(session: Session, encoder: E, options: ConnectionOptions) -> Self {
        Self {
            channels: HashMap::default(),
            sink: Arc::clone(session.sink()),
            session: Some(session),
            deferred: DeferredCommands::new(options.ordering_scope),
            options,
            encoder,
        }
    }

    /// Executes or defers `command`. Never blocks: a wait for the disk is returned as a step.
    pub fn handle_command(&mut self, command: Command<E>) -> Step<Self> {
        if self.must_defer(&command) {
            return self.defer_command(command);
        }
        let Command { channel: number, context, may_reply, operation } = command;
        let result = match operation {
            Operation::OnChannel(operation) => self.execute_on_channel(number, context, may_reply, operation),
            Operation::OpenChannel => self.open_channel(number, context),
            Operation::CloseChannel => self.close_channel(number, context),
            Operation::Close => Ok(self.close_connection(number, context)),
            Operation::Disconnect => Ok(Step::Stop),
            Operation::PollRequests => {
                self.encoder.poll_requests();
                Ok(Step::Done)
            }
            Operation::Call(call) => self.execute_call(number, context, call),
            Operation::Fail(error) => Err(CommandError::Protocol(error)),
        };
        result.unwrap_or_else(|error| self.handle_error(number, Some(context), error))
    }

    fn must_defer(&self, command: &Command<E>) -> bool {
        let find_channel = || self.channels.get(&command.channel).and_then(ChannelSlot::as_open);
        if self.deferred.must_wait(command, || find_channel().is_some_and(Channel::is_transactional)) {
            return true;
        }
        if matches!(command.operation, Operation::OnChannel(ChannelOperation::Commit))
            && find_channel().is_some_and(Channel::has_uncommitted_publishes)
            && !expect_session(&self.session).poll_publish()
        {
            return true;
        }
        let Operation::OnChannel(ChannelOperation::Publish { .. }) = command.operation else {
            return command.may_reply && !self.encoder.has_reply_capacity();
        };
        find_channel().is_some_and(|channel| {
            let is_confirmed =
                self.options.confirm_policy == ConfirmPolicy::Always || channel.is_confirming();
            ((command.may_reply || is_confirmed) && !self.encoder.has_reply_capacity())
                || !expect_session(&self.session).poll_publish()
        })
    }

    fn defer_command(&mut self, command: Command<E>) -> Step<Self> {
        self.deferred.record_command(&command);
        Step::Defer(command)
    }

    fn open_channel(&mut self, number: u32, context: E::Context) -> StepResult<E> {
        if self.channels.contains_key(&number) {
            return Err(CommandError::ChannelAlreadyOpen { channel: number });
        }
        if let Some(max_channels) = self.options.max_channels.filter(|limit| self.channels.len() >= *limit) {
            return Err(CommandError::TooManyChannels { max_channels });
        }
        let channel = expect_session(&self.session).open_channel(number)?;
        self.channels.insert(number, ChannelSlot::Open(channel));
        Ok(self.send_reply(number, context, Reply::ChannelOpened))
    }

    fn close_channel(&mut self, number: u32, context: E::Context) -> StepResult<E> {
        let slot = self.channels.remove(&number).ok_or(CommandError::ChannelNotOpen { channel: number })?;
        if matches!(slot, ChannelSlot::Closing) {
            // Both sides closed it concurrently, and the client's acknowledgement is still to come.
            self.channels.insert(number, ChannelSlot::Closing);
        }
        Ok(self.reply_when_ready(number, context, slot.close(), |()| Some(Reply::ChannelClosed)))
    }

    /// Replies once every channel has closed and the session's writes are fsynced.
    fn close_connection(&mut self, number: u32, context: E::Context) -> Step<Self> {
        let closing_channels: Vec<_> = self.channels.drain().map(|(_, slot)| slot.close()).collect();
        let session = self.session.take();
        let closed = Pending::blocking(move || {
            let mut results: Vec<_> = closing_channels.into_iter().map(Pending::wait).collect();
            results.extend(session.map(|session| session.close().wait()));
            results.into_iter().collect()
        });
        Step::after(self, closed, move |connection, result| {
            match result {
                Ok(()) => connection.encoder.send_reply(number, context, Reply::ConnectionClosed),
                // The connection ends regardless of what the error would close.
                Err(error) => drop(connection.handle_error(number, Some(context), error.into())),
            }
            Step::Stop
        })
    }

    fn execute_on_channel(
        &mut self,
        number: u32,
        context: E::Context,
        may_reply: bool,
        operation: ChannelOperation<E>,
    ) -> StepResult<E> {
        let channel = match self.channels.get_mut(&number) {
            Some(ChannelSlot::Open(channel)) => channel,
            Some(ChannelSlot::Closing) => {
                if matches!(operation, ChannelOperation::AcknowledgeClose(_)) {
                    self.channels.remove(&number);
                }
                // The discarded command may be the one that blocked the client.
                if self.deferred.is_empty() {
                    expect_session(&self.session).cancel_publish_waits();
                }
                return Ok(Step::Done);
            }
            None => return Err(CommandError::ChannelNotOpen { channel: number }),
        };
        let encoder = &mut self.encoder;
        let reply = match operation {
            ChannelOperation::Publish { mut messages, mandatory } => {
                let send_reply = |reply: Reply<'_>| encoder.send_reply(number, context, reply);
                let mut options = self.options;
                if E::suppresses_confirm(context) {
                    options.confirm_policy = ConfirmPolicy::OnFailure;
                }
                let processed_count = publish_batch(channel, &messages, mandatory, options, send_reply)?;
                if processed_count == messages.len() {
                    return Ok(Step::Done);
                }
                messages.drain(..processed_count);
                let operation = Operation::OnChannel(ChannelOperation::Publish { messages, mandatory });
                return Ok(self.defer_command(Command { channel: number, context, may_reply, operation }));
            }
            ChannelOperation::Settle(settlements) => channel.settle(&settlements).map(|()| Reply::Settled)?,
            ChannelOperation::FailDelivery { tag, failure } => {
                let pending = channel.fail_delivery(tag, *failure)?;
                return Ok(self.reply_when_ready(number, context, pending, |()| Some(Reply::Settled)));
            }
            ChannelOperation::ExtendAckDeadline { tag, duration } => {
                channel.extend_ack_deadline(tag, duration).map(|()| Reply::AckDeadlineExtended)?
            }
            ChannelOperation::RequeueUnacked => {
                channel.requeue_unacked();
                Reply::UnackedRequeued
            }
            ChannelOperation::Get { queue, auto_ack, request_id } => {
                let queue = encoder.resolve_queue_name(number, queue).map_err(CommandError::Protocol)?;
                let pending = channel.get_message(&queue, auto_ack, request_id)?;
                let to_reply = |status| (status == GetStatus::NotSent).then_some(Reply::QueueEmpty);
                return Ok(self.reply_when_ready(number, context, pending, to_reply));
            }
            ChannelOperation::StartConsumer { mut spec, prefetch_source } => {
                spec.queue =
                    encoder.resolve_queue_name(number, spec.queue).map_err(CommandError::Protocol)?;
                if matches!(prefetch_source, PrefetchSource::ChannelDefault) {
                    spec.prefetch = channel.default_prefetch();
                }
                channel.start_consumer(*spec, |consumer| {
                    encoder.send_reply(number, context, Reply::ConsumerStarted(consumer));
                })?;
                return Ok(Step::Done);
            }
            ChannelOperation::PauseConsumer(tag) => {
                channel.pause_consumer(&tag);
                Reply::ConsumerPaused
            }
            ChannelOperation::CancelConsumer(tag) => {
                channel.cancel_consumer(&tag);
                return Ok(self.send_reply(number, context, Reply::ConsumerCancelled(&tag)));
            }
            ChannelOperation::SetPrefetch { per_consumer, shared } => {
                set_prefetch(channel, per_consumer, shared);
                Reply::PrefetchSet
            }
            ChannelOperation::EnableConfirms => channel.enable_confirms().map(|()| Reply::ConfirmsEnabled)?,
            ChannelOperation::SelectTransactions => {
                channel.select_transactions().map(|()| Reply::TransactionsSelected)?
            }
            ChannelOperation::Commit => {
                let result = channel.commit();
                if matches!(result, Err(BrokerError::PublishersBlocked { .. })) {
                    let operation = Operation::OnChannel(ChannelOperation::Commit);
                    return Ok(self.defer_command(Command {
                        channel: number,
                        context,
                        may_reply,
                        operation,
                    }));
                }
                let pending = result?;
                let to_reply = |unroutable| Some(Reply::Committed { unroutable });
                return Ok(self.reply_when_ready(number, context, pending, to_reply));
            }
            ChannelOperation::Rollback => channel.rollback().map(|()| Reply::RolledBack)?,
            ChannelOperation::Call(call) => return self.execute_call(number, context, call),
            ChannelOperation::AcknowledgeClose(error) | ChannelOperation::Fail(error) => {
                return Err(CommandError::Protocol(error));
            }
        };
        Ok(self.send_reply(number, context, reply))
    }

    fn execute_call(&mut self, number: u32, context: E::Context, call: E::Call) -> StepResult<E> {
        let vhost = expect_session(&self.session).vhost();
        let pending = self.encoder.start_call(vhost, number, call).map_err(CommandError::Protocol)?;
        Ok(Step::after(self, pending, move |connection, result| match result {
            Ok(value) => {
                connection.encoder.send_call_result(number, context, value);
                Step::Done
            }
            Err(error) => connection.handle_error(number, Some(context), error.into()),
        }))
    }

    fn send_reply(&mut self, number: u32, context: E::Context, reply: Reply<'_>) -> Step<Self> {
        self.encoder.send_reply(number, context, reply);
        Step::Done
    }

    fn reply_when_ready<T: Send + 'static>(
        &mut self,
        number: u32,
        context: E::Context,
        pending: Pending<T>,
        to_reply: fn(T) -> Option<Reply<'static>>,
    ) -> Step<Self> {
        Step::after(self, pending, move |connection, result| match result.map(to_reply) {
            Ok(Some(reply)) => connection.send_reply(number, context, reply),
            Ok(None) => Step::Done,
            Err(error) => connection.handle_error(number, Some(context), error.into()),
        })
    }

    #[cold]
    fn handle_error(
        &mut self,
        number: u32,
        context: Option<E::Context>,
        error: CommandError<E::Error>,
    ) -> Step<Self> {
        match self.encoder.report_error(number, context, error) {
            ErrorAction::Continue => Step::Done,
            ErrorAction::CloseChannel(reason) => self.abort_channel(number, reason),
            ErrorAction::CloseConnection(reason) => self.abort_connection(reason),
        }
    }

    /// Notifies the client once the channel's confirms are sent and its settlements are fsynced.
    fn abort_channel(&mut self, number: u32, reason: E::CloseReason) -> Step<Self> {
        let Some(slot) = self.channels.get_mut(&number) else { return self.abort_connection(reason) };
        let closed = std::mem::replace(slot, ChannelSlot::Closing).close();
        Step::after(self, closed, move |connection, result| match result {
            Ok(()) => {
                connection.encoder.close_channel(number, reason);
                Step::Done
            }
            Err(error) => connection.handle_fatal_error(error.into()),
        })
    }

    /// Closes the connection because of an error that belongs to no command.
    fn handle_fatal_error(&mut self, error: CommandError<E::Error>) -> Step<Self> {
        match self.encoder.report_error(0, None, error) {
            ErrorAction::Continue => Step::Stop,
            ErrorAction::CloseChannel(reason) | ErrorAction::CloseConnection(reason) => {
                self.abort_connection(reason)
            }
        }
    }

    fn abort_connection(&mut self, reason: E::CloseReason) -> Step<Self> {
        // Release first, so that a client that reconnects immediately finds its messages requeued and
        // its exclusive queues deleted.
        self.release_session();
        self.encoder.close_connection(reason);
        Step::Stop
    }

    fn release_session(&mut self) {
        self.channels.clear();
        self.session = None;
    }
}

impl<E: Encoder> Handler for Connection<E> {
    type Request = Command<E>;

    #[inline]
    fn handle(&mut self, command: Command<E>) -> Step<Self> {
        self.handle_command(command)
    }

    /// `must_defer` decides instead, because it must record every deferred command.
    fn can_bypass_deferred(&self, _: &Command<E>) -> bool {
        true
    }

    fn on_retry(&mut self) {
        self.deferred.clear();
    }

    fn on_notify(&mut self) -> Step<Self> {
        let failure =
            self.channels.iter().find_map(|(number, slot)| Some((*number, slot.as_open()?.take_failure()?)));
        let Some((number, error)) = failure else { return Step::Done };
        // Another channel may have failed too.
        self.sink.notify_channel_failure();
        self.handle_error(number, None, error.into())
    }

    fn flush(&mut self) {
        self.sink.flush();
    }

    fn on_stall(&mut self) -> Step<Self> {
        let mut channels = self.channels.values().filter_map(ChannelSlot::as_open);
        if !self.encoder.has_reply_capacity() {
            self.handle_fatal_error(CommandError::RepliesNotRead)
        } else if channels.any(|channel| channel.unacked_count() > 0) {
            self.handle_fatal_error(CommandError::AcksBlocked)
        } else {
            Step::Done
        }
    }
}

impl<E: Encoder> Drop for Connection<E> {
    fn drop(&mut self) {
        self.release_session();
        self.encoder.finish();
    }
}

impl ChannelSlot {
    fn as_open(&self) -> Option<&Channel> {
        match self {
            Self::Open(channel) => Some(channel),
            Self::Closing => None,
        }
    }

    fn close(self) -> Pending<()> {
        match self {
            Self::Open(channel) => channel.close(),
            Self::Closing => Pending::Ready(()),
        }
    }
}

fn expect_session(session: &Option<Session>) -> &Session {
    session.as_ref().expect("a closed connection handles no command")
}

fn set_prefetch(channel: &mut Channel, per_consumer: Option<ConsumerPrefetch>, shared: Option<u32>) {
    match per_consumer {
        Some(ConsumerPrefetch::FutureConsumers(count)) => channel.set_default_prefetch(count),
        Some(ConsumerPrefetch::AllConsumers(count)) => channel.set_prefetch(count),
        None => {}
    }
    if let Some(count) = shared {
        channel.set_shared_prefetch(count);
    }
}
