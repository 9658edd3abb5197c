//! The state of one connection.

use std::collections::VecDeque;
use std::mem;

use foldhash::{HashMap, HashSet};

use super::channel::{ChannelState, PublishOptions};
use super::confirms::PendingConfirm;
use super::consumer::{ConsumerState, EndReason};
use super::delivery_batch::DeliveryBatch;
use super::effect::Effect;
use super::request_queue::RequestQueue;
use super::topology::RecordedTopology;
use super::transaction::Transaction;
use crate::client::event::Event;
use crate::model::{ConsumeSpec, DeliveryFailure, Envelope, Error, Outcome, Result};
use crate::wire::{EMPTY, Request, RequestKind, Response, ResponseKind, frame, pb};

pub(crate) enum Phase {
    Open,
    /// Calls wait until the connection is restored. Contains the latest failure.
    Reconnecting(Error),
    /// Final. Contains the first cause.
    Closed(Error),
}

/// What the driver does after it loses the transport.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AfterDisconnect {
    Reconnect,
    Close,
}

/// The protocol state of one connection, across reconnections.
///
/// The driver calls it in this order:
/// 1. [`handle_connect`](Self::handle_connect) and [`handle_welcome`](Self::handle_welcome) for each
///    new transport.
/// 2. The `queue_*` methods for the application, and [`handle_response`](Self::handle_response) for
///    the broker.
/// 3. [`poll_request`](Self::poll_request) when it can send. Until then, batches keep growing.
/// 4. [`handle_disconnect`](Self::handle_disconnect) when the transport fails, then step 1 and
///    [`handle_restored`](Self::handle_restored) if it reconnects.
///
/// After each `handle_*` method, `remove_channel` and `set_closed`, the driver must drain
/// [`poll_effect`](Self::poll_effect) before it makes another call.
///
/// `B` is the driver's handle to a consumer's delivery buffer. It is only stored, compared and
/// returned in effects.
pub(crate) struct ClientState<B> {
    phase: Phase,
    has_transport: bool,
    /// Whether any consumer was ever paused, in which case deliveries to it may be in flight.
    has_paused_consumer: bool,
    /// The number of disconnects. A delivery tag is valid only in the epoch in which it arrived.
    epoch: u64,
    limits: pb::Welcome,
    /// Publish credit in bytes. A message may be published while this is positive.
    credit: i64,
    /// The alarm for which the broker blocks publishes.
    blocked_reason: Option<String>,
    requests: RequestQueue,
    effects: VecDeque<Effect<B>>,
    /// The ids of the requests whose callers wait for a response.
    pending_calls: HashSet<u64>,
    last_request_id: u64,
    last_channel_number: u32,
    channels: HashMap<u32, ChannelState<B>>,
    pub topology: RecordedTopology,
}

/// Construction and queries.
impl<B> ClientState<B> {
    pub fn new() -> Self {
        Self {
            phase: Phase::Open,
            has_transport: false,
            has_paused_consumer: false,
            epoch: 0,
            limits: pb::Welcome::default(),
            credit: 0,
            blocked_reason: None,
            requests: RequestQueue::default(),
            effects: VecDeque::new(),
            pending_calls: HashSet::default(),
            last_request_id: 0,
            last_channel_number: 0,
            channels: HashMap::default(),
            topology: RecordedTopology::default(),
        }
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn is_reconnecting(&self) -> bool {
        matches!(self.phase, Phase::Reconnecting(_))
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn blocked_reason(&self) -> Option<&str> {
        self.blocked_reason.as_deref()
    }

    pub fn has_paused_consumer(&self) -> bool {
        self.has_paused_consumer
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn request_count(&self) -> usize {
        self.requests.len()
    }

    /// Whether the connection is open and has credit.
    #[inline]
    pub fn can_publish(&self) -> bool {
        self.credit > 0 && matches!(self.phase, Phase::Open)
    }

    /// Fails if the channel was removed. A closing channel is still returned.
    pub fn get_channel(&mut self, number: u32) -> Result<&mut ChannelState<B>> {
        self.channels.get_mut(&number).ok_or_else(channel_closed_error)
    }

    /// Fails if the connection or `channel` is closed. Channel 0 stands for the connection.
    #[inline]
    pub fn check_open(&self, channel: u32) -> Result<()> {
        if let Phase::Closed(cause) = &self.phase {
            return Err(cause.clone());
        }
        if channel != 0 && self.channels.get(&channel).is_none_or(|channel| channel.is_closing) {
            return Err(channel_closed_error());
        }
        Ok(())
    }

    /// Fails unless the delivery tags that `channel` received in `epoch` are still valid.
    #[inline]
    pub fn check_delivery(&self, channel: u32, epoch: u64) -> Result<()> {
        if epoch != self.epoch && !matches!(self.phase, Phase::Closed(_)) {
            return Err(Error::StaleDelivery);
        }
        self.check_open(channel)
    }

    /// Rejects a request whose frame would exceed its limit, for which the broker would disconnect.
    pub fn check_request_size(&self, kind: &RequestKind) -> Result<()> {
        const ID_AND_CHANNEL_BYTES: u64 = 32;

        let limit = if frame::is_bulk_request(kind) {
            self.limits.max_frame_bytes
        } else {
            frame::MAX_CONTROL_REQUEST_BYTES as u64
        };
        check_length("the request is", kind.encoded_len() as u64 + ID_AND_CHANNEL_BYTES, limit)
    }

    #[inline]
    pub fn check_message_size(&self, envelope: &Envelope) -> Result<()> {
        check_length("the message's body is", envelope.body().len() as u64, self.limits.max_body_bytes)?;
        let properties_bytes = envelope.properties().as_bytes().len() as u64;
        check_length("the message's properties are", properties_bytes, self.limits.max_properties_bytes)
    }
}

/// Input from the transport, and output to the driver.
impl<B: Clone + PartialEq> ClientState<B> {
    /// Fails if the connection was closed while the transport was connecting.
    pub fn handle_connect(&mut self) -> Result<()> {
        self.check_open(0)?;
        self.has_transport = true;
        Ok(())
    }

    /// Returns whether the broker applies a settlement's `failure`.
    #[cfg(feature = "serde")]
    pub fn supports_failures(&self) -> bool {
        self.limits.supports_failures
    }

    /// Adopts the broker's limits and initial credit.
    pub fn handle_welcome(&mut self, welcome: pb::Welcome) {
        self.credit = welcome.credit.try_into().unwrap_or(i64::MAX);
        self.limits = welcome;
    }

    /// Fails with the broker's reason if the response is `closing`.
    pub fn handle_response(&mut self, Response { id, channel, kind }: Response) -> Result<()> {
        match kind {
            Some(ResponseKind::Closing(cause)) => return Err(cause.into()),
            Some(kind) if id == 0 => self.handle_notification(channel, kind),
            Some(kind) => self.handle_call_response(id, channel, kind),
            None => {}
        }
        Ok(())
    }

    /// Discards unsent requests, and fails pending calls and unconfirmed publishes.
    pub fn handle_disconnect(&mut self, cause: &Error, next_step: AfterDisconnect) {
        let was_closed = matches!(self.phase, Phase::Closed(_));
        let will_reconnect = next_step == AfterDisconnect::Reconnect && !was_closed;
        let error = match cause {
            _ if will_reconnect => Error::Io(format!("the connection was lost: {cause}")),
            Error::Closed(_) => cause.clone(),
            _ => Error::Closed(cause.to_string()),
        };
        if will_reconnect {
            self.phase = Phase::Reconnecting(cause.clone());
        } else if !was_closed {
            self.phase = Phase::Closed(error.clone());
        }
        self.has_transport = false;
        self.epoch += 1;
        self.blocked_reason = None;
        self.requests.clear();
        for request_id in self.pending_calls.drain() {
            self.effects.push_back(Effect::CompleteCall { request_id, result: Err(error.clone()) });
        }
        for channel in self.channels.values_mut() {
            channel
                .confirms
                .abandon_batches(&error, |batch| self.effects.push_back(Effect::ResolvePublishes(batch)));
            if let Some(transaction) = &mut channel.transaction {
                transaction.handle_disconnect();
            }
            for consumer in channel.consumers.values_mut() {
                consumer.handle_disconnect();
                let buffer = &consumer.buffer;
                self.effects.push_back(Effect::DiscardDeliveries(buffer.clone()));
                if !will_reconnect {
                    let reason = EndReason::Failed(error.clone());
                    self.effects.push_back(Effect::EndConsumer { buffer: buffer.clone(), reason });
                }
            }
        }
        self.effects.push_back(Effect::WakeWaiters);
    }

    /// Reopens the connection after recovery. Fails if it was closed in the meantime.
    pub fn handle_restored(&mut self) -> Result<()> {
        self.check_open(0)?;
        self.phase = Phase::Open;
        self.effects.extend([Effect::WakeWaiters, Effect::Emit(Event::Restored)]);
        Ok(())
    }

    /// Makes new calls fail with `cause`. Responses to pending calls are still handled.
    pub fn set_closed(&mut self, cause: Error) {
        self.phase = Phase::Closed(cause);
        self.effects.push_back(Effect::WakeWaiters);
    }

    /// Returns the next request to send.
    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.requests.pop()
    }

    /// Returns the next action for the driver to perform.
    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect<B>> {
        self.effects.pop_front()
    }

    fn handle_call_response(&mut self, request_id: u64, channel: u32, kind: ResponseKind) {
        if self.pending_calls.remove(&request_id) {
            // The caller may wake only after the first deliveries have been handled.
            if let ResponseKind::StreamConsumer(started) = &kind
                && let Some(channel) = self.channels.get_mut(&channel)
            {
                channel.handle_stream_consumer(started);
            }
            let result = match kind {
                ResponseKind::Error(error) => Err(error.into()),
                other => Ok(other),
            };
            self.effects.push_back(Effect::CompleteCall { request_id, result });
        } else if let ResponseKind::Deliver(deliver) = kind {
            // The caller of this `get` has timed out.
            self.queue_release(channel, &DeliveryBatch::new(deliver, self.epoch));
        }
    }

    fn handle_notification(&mut self, channel_number: u32, kind: ResponseKind) {
        let channel = self.channels.get_mut(&channel_number);
        match kind {
            ResponseKind::Deliver(deliver) => {
                let Some(channel) = channel else { return };
                let consumer = channel.consumers.get_mut(&deliver.consumer_tag);
                if consumer.is_none() && channel.paused_tags_without_acks.contains(&deliver.consumer_tag) {
                    return;
                }
                let batch = DeliveryBatch::new(deliver, self.epoch);
                let Some(consumer) = consumer else { return self.queue_release(channel_number, &batch) };
                if let Some(position) = &mut consumer.stream_position {
                    position.record_deliveries(&batch);
                }
                self.effects.push_back(Effect::Deliver { buffer: consumer.buffer.clone(), batch });
            }
            ResponseKind::Confirm(confirm) => {
                if let Some(channel) = channel {
                    channel.confirms.handle_confirm(confirm, |batch| {
                        self.effects.push_back(Effect::ResolvePublishes(batch))
                    });
                }
            }
            ResponseKind::Credit(bytes) => {
                self.credit = self.credit.saturating_add_unsigned(bytes);
                self.effects.push_back(Effect::WakeWaiters);
            }
            ResponseKind::Cancelled(pb::Cancelled { consumer_tag, reason }) => {
                if let Some(buffer) = self.remove_consumer(channel_number, &consumer_tag) {
                    let reason = EndReason::Failed(Error::Cancelled(reason));
                    self.effects.push_back(Effect::EndConsumer { buffer, reason });
                }
            }
            ResponseKind::Blocked(reason) => {
                self.blocked_reason = Some(reason.clone());
                self.effects.push_back(Effect::Emit(Event::Blocked(reason)));
            }
            ResponseKind::Unblocked(_) => {
                self.blocked_reason = None;
                self.effects.push_back(Effect::Emit(Event::Unblocked));
            }
            _ => {}
        }
    }
}

/// Requests from the application.
impl<B> ClientState<B> {
    /// Queues a request that has a response. Returns the id for its [`Effect::CompleteCall`].
    pub fn queue_call(&mut self, channel: u32, kind: RequestKind) -> u64 {
        self.last_request_id += 1;
        self.pending_calls.insert(self.last_request_id);
        self.requests.push_barrier(self.last_request_id, channel, kind);
        self.last_request_id
    }

    /// Stops waiting for a call. If its response carries a delivery, that is released.
    pub fn abandon_call(&mut self, request_id: u64) {
        self.pending_calls.remove(&request_id);
    }

    /// Queues a request that has no response. Without a transport it is dropped, because the
    /// session that it refers to has ended.
    pub fn queue_one_way(&mut self, channel: u32, kind: RequestKind) {
        if self.has_transport {
            self.requests.push_barrier(0, channel, kind);
        }
    }

    /// Queues a message, and returns its confirm if it requests one.
    ///
    /// The caller must have checked its size and [`Self::can_publish`].
    #[inline]
    pub fn queue_publish(
        &mut self,
        channel: u32,
        envelope: Envelope,
        options: PublishOptions,
    ) -> Result<Option<PendingConfirm>> {
        let channel = self.channels.get_mut(&channel).filter(|channel| !channel.is_closing);
        let channel = channel.ok_or_else(channel_closed_error)?;
        Ok(channel.queue_publish(&mut self.requests, &mut self.credit, envelope.into_bytes(), options))
    }

    /// Queues the settlement of a delivery that arrived in `epoch`.
    #[inline]
    pub fn queue_settle(&mut self, channel: u32, epoch: u64, tag: u64, outcome: Outcome) -> Result<()> {
        self.check_delivery(channel, epoch)?;
        let channel = self.channels.get_mut(&channel).ok_or_else(channel_closed_error)?;
        channel.queue_settle(&mut self.requests, tag, outcome)
    }

    /// As [`Self::queue_settle`], for a requeue or a reject with an error text.
    pub fn queue_failure(
        &mut self,
        channel: u32,
        epoch: u64,
        tag: u64,
        failure: DeliveryFailure,
    ) -> Result<()> {
        self.check_delivery(channel, epoch)?;
        let channel = self.channels.get_mut(&channel).ok_or_else(channel_closed_error)?;
        channel.queue_failure(&mut self.requests, tag, failure)
    }

    /// Queues the release of deliveries that the application never received.
    pub fn queue_release(&mut self, channel: u32, batch: &DeliveryBatch) {
        for tag in batch.remaining_tags() {
            if self.queue_settle(channel, batch.epoch, tag, Outcome::Release).is_err() {
                // The channel is closed or the epoch has ended, so the broker requeues them itself.
                return;
            }
        }
    }

    /// Returns the channel's transaction, and starts an empty one.
    pub fn take_transaction(&mut self, channel: u32) -> Result<Transaction> {
        let transaction = self.get_channel(channel)?.transaction.as_mut().map(mem::take);
        transaction.ok_or_else(|| Error::Invalid("the channel has not selected transactions".into()))
    }

    /// Records that the broker has committed `transaction`, whose deliveries arrived in `epoch`.
    pub fn record_commit(&mut self, channel: u32, epoch: u64, transaction: Transaction) {
        if let Some(channel) = self.channels.get_mut(&channel).filter(|_| epoch == self.epoch) {
            for (tag, outcome) in transaction.settlements {
                channel.record_stream_settlement(tag, outcome);
            }
        }
    }

    /// Queues a rollback, and the requeue of what `transaction` settled. A commit must follow.
    ///
    /// A rollback leaves deliveries unsettled, but settling consumed the application's handles to
    /// them, so a second transaction returns them to their queues.
    pub fn queue_rollback(&mut self, channel: u32, transaction: Transaction) -> Result<()> {
        self.queue_one_way(channel, RequestKind::Rollback(EMPTY));
        for (tag, outcome) in transaction.settlements {
            let outcome = if outcome == Outcome::Release { outcome } else { Outcome::Requeue };
            self.queue_settle(channel, self.epoch, tag, outcome)?;
            self.get_channel(channel)?.record_stream_settlement(tag, outcome);
        }
        self.get_channel(channel)?.transaction = Some(Transaction::default());
        Ok(())
    }
}

/// The tables of channels and consumers.
impl<B: Clone + PartialEq> ClientState<B> {
    /// Returns the new channel's number. Numbers are never reused, so neither a late response nor
    /// an old handle can refer to a newer channel.
    pub fn add_channel(&mut self) -> Result<u32> {
        let Some(number) = self.last_channel_number.checked_add(1) else {
            return Err(Error::OverLimit(format!(
                "the connection has used all {} channel numbers",
                u32::MAX
            )));
        };
        self.last_channel_number = number;
        self.channels.insert(number, ChannelState::new(number));
        Ok(number)
    }

    /// Removes a channel, abandons its unconfirmed publishes, and ends its consumers with `reason`.
    pub fn remove_channel(&mut self, number: u32, reason: &EndReason) {
        let Some(mut channel) = self.channels.remove(&number) else { return };
        channel.confirms.abandon_batches(&channel_closed_error(), |batch| {
            self.effects.push_back(Effect::ResolvePublishes(batch));
        });
        for ConsumerState { buffer, .. } in channel.consumers.into_values() {
            self.effects.push_back(Effect::EndConsumer { buffer, reason: reason.clone() });
        }
    }

    pub fn list_channels(&self) -> Vec<u32> {
        self.channels.keys().copied().collect()
    }

    pub fn add_consumer(&mut self, channel: u32, spec: ConsumeSpec, buffer: B) -> Result<()> {
        let channel = self.get_channel(channel)?;
        channel.paused_tags_without_acks.remove(&spec.tag);
        let consumers = &mut channel.consumers;
        if consumers.contains_key(&spec.tag) {
            return Err(Error::ConsumerTagInUse(spec.tag));
        }
        consumers.insert(spec.tag.clone(), ConsumerState { spec, buffer, stream_position: None });
        Ok(())
    }

    pub fn find_consumer(&self, channel: u32, tag: &str) -> Option<&ConsumerState<B>> {
        self.channels.get(&channel)?.consumers.get(tag)
    }

    /// Returns the buffers of all consumers.
    pub fn list_buffers(&self) -> Vec<B> {
        self.iter_consumers().map(|consumer| consumer.buffer.clone()).collect()
    }

    /// Removes a consumer and queues `pause`. Later deliveries to it are released. Returns false if
    /// it has already ended, in which case `tag` may belong to a newer consumer.
    ///
    /// The broker keeps the consumer registered until `cancel` or `close_channel`, so that the next
    /// single active consumer cannot start before the released messages are back in the queue.
    pub fn pause_consumer(&mut self, channel: u32, tag: &str, buffer: &B) -> bool {
        let is_registered =
            self.find_consumer(channel, tag).is_some_and(|consumer| consumer.buffer == *buffer);
        if is_registered {
            self.remove_consumer(channel, tag);
            self.has_paused_consumer = true;
            self.queue_one_way(channel, RequestKind::Pause(tag.into()));
        }
        is_registered
    }

    /// Updates the recorded topology and the consumers after a server-named queue was redeclared.
    pub fn rename_queue(&mut self, old_name: &str, new_name: &str) {
        self.topology.rename_queue(old_name, new_name);
        for consumer in self.channels.values_mut().flat_map(|channel| channel.consumers.values_mut()) {
            if consumer.spec.queue == old_name {
                consumer.spec.queue = new_name.into();
            }
        }
    }

    /// Also stops recording an auto-delete queue that has lost its last consumer on this connection.
    fn remove_consumer(&mut self, channel: u32, tag: &str) -> Option<B> {
        let ConsumerState { spec, buffer, .. } = self.channels.get_mut(&channel)?.consumers.remove(tag)?;
        let is_auto_delete = self.topology.queues.get(&spec.queue).is_some_and(|queue| queue.auto_delete);
        if is_auto_delete && self.iter_consumers().all(|consumer| consumer.spec.queue != spec.queue) {
            self.topology.remove_queue(&spec.queue);
        }
        Some(buffer)
    }

    fn iter_consumers(&self) -> impl Iterator<Item = &ConsumerState<B>> {
        self.channels.values().flat_map(|channel| channel.consumers.values())
    }
}

#[inline]
fn check_length(subject: &str, length: u64, limit: u64) -> Result<()> {
    if length > limit {
        return Err(Error::OverLimit(format!("{subject} {length} bytes long, but the limit is {limit}")));
    }
    Ok(())
}

#[cold]
fn channel_closed_error() -> Error {
    Error::Closed("the channel was closed".into())
}
