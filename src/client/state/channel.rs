//! The state of one channel: its batches, confirms, consumers and transaction.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::confirms::{ConfirmMode, ConfirmTracker, PendingConfirm};
use super::consumer::ConsumerState;
use super::request_queue::{BatchPosition, RequestQueue};
use super::stream_position::StreamPosition;
use super::transaction::Transaction;
use crate::model::{DeliveryFailure, Outcome, Result};
use crate::wire::{self, MAX_BATCH, PUBLISH_COST, RequestKind, Wire, pb};

/// A message that would take a batch's cost above this starts a new batch.
const MAX_BATCH_BYTES: u64 = 256 * 1024;

const INITIAL_SETTLE_BATCH_CAPACITY: usize = 64;

/// Messages share a batch only if their options are equal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PublishOptions {
    pub allow_unroutable: bool,
    pub confirm_mode: ConfirmMode,
}

/// The latest publish batch of a channel, which may have been sent.
struct PublishBatch {
    position: BatchPosition,
    options: PublishOptions,
    message_count: usize,
    /// The credit that its envelopes consumed.
    cost: u64,
}

pub(crate) struct ChannelState<B> {
    number: u32,
    /// Set when `close_channel` is queued. Confirms may still arrive.
    pub is_closing: bool,
    pub confirms: ConfirmTracker,
    last_publish_batch: Option<PublishBatch>,
    last_settle_batch: Option<BatchPosition>,
    /// By consumer tag.
    pub(super) consumers: HashMap<String, ConsumerState<B>>,
    /// Whether any consumer was ever started on a stream.
    has_stream_consumer: bool,
    /// The paused consumers that send no acks. The broker has settled their deliveries, so releasing one
    /// would fail the open transaction.
    pub paused_tags_without_acks: HashSet<String>,
    pub shared_prefetch: Option<u32>,
    /// `Some` once the channel has selected transactions.
    pub transaction: Option<Transaction>,
}

impl<B> ChannelState<B> {
    pub(super) fn new(number: u32) -> Self {
        Self {
            number,
            is_closing: false,
            confirms: ConfirmTracker::default(),
            last_publish_batch: None,
            last_settle_batch: None,
            consumers: HashMap::default(),
            has_stream_consumer: false,
            paused_tags_without_acks: HashSet::default(),
            shared_prefetch: None,
            transaction: None,
        }
    }

    /// Returns the buffers of this channel's consumers.
    pub fn list_buffers(&self) -> Vec<B>
    where
        B: Clone,
    {
        self.consumers.values().map(|consumer| consumer.buffer.clone()).collect()
    }

    /// Records the prefetch with which the current consumers restart after a reconnection.
    pub fn set_consumer_prefetch(&mut self, prefetch: u32) {
        for consumer in self.consumers.values_mut() {
            consumer.spec.prefetch = prefetch;
        }
    }

    /// Starts tracking the offsets of a consumer that the broker has started on a stream.
    pub(super) fn handle_stream_consumer(&mut self, started: &pb::StreamConsumer) {
        if let Some(consumer) = self.consumers.get_mut(&started.tag) {
            consumer.stream_position = Some(StreamPosition::new(started.start_offset));
            self.has_stream_consumer = true;
        }
    }

    /// Records a settlement that no rollback can undo.
    #[inline]
    pub(super) fn record_stream_settlement(&mut self, tag: u64, outcome: Outcome) {
        if !self.has_stream_consumer {
            return;
        }
        for position in self.consumers.values_mut().filter_map(|consumer| consumer.stream_position.as_mut()) {
            position.record_settlement(tag, outcome);
        }
    }

    /// Adds `envelope` to the open publish batch or to a new one, and deducts its cost from `credit`.
    #[inline]
    pub(super) fn queue_publish(
        &mut self,
        requests: &mut RequestQueue,
        credit: &mut i64,
        envelope: Bytes,
        options: PublishOptions,
    ) -> Option<PendingConfirm> {
        let cost = wire::envelope_cost(&envelope);
        if let Some(batch) = &mut self.last_publish_batch
            && batch.options == options
            && self.confirms.can_extend_batch(options.confirm_mode)
            && batch.message_count < MAX_BATCH
            && batch.cost + cost <= MAX_BATCH_BYTES
            && let Some(RequestKind::Publish(publish)) = requests.get_open_batch(batch.position)
        {
            publish.messages.push(envelope);
            batch.message_count += 1;
            batch.cost += cost;
        } else {
            let capacity = self.last_publish_batch.as_ref().map_or(1, |previous| previous.message_count);
            let mut messages = Vec::with_capacity(capacity);
            messages.push(envelope);
            let no_confirm = options.confirm_mode == ConfirmMode::Unconfirmed;
            let publish = pb::Publish { messages, allow_unroutable: options.allow_unroutable, no_confirm };
            let position = requests.push_batch(self.number, RequestKind::Publish(publish));
            self.last_publish_batch = Some(PublishBatch { position, options, message_count: 1, cost });
            self.confirms.begin_batch(options.confirm_mode);
            *credit -= PUBLISH_COST.cast_signed();
        }
        *credit -= cost.cast_signed();
        if let Some(transaction) = &mut self.transaction {
            transaction.has_publishes = true;
        }
        self.confirms.add_message(options.confirm_mode)
    }

    /// Adds `tag` to the open settle batch or to a new one.
    #[inline]
    pub(super) fn queue_settle(
        &mut self,
        requests: &mut RequestQueue,
        tag: u64,
        outcome: Outcome,
    ) -> Result<()> {
        self.record_settlement(tag, outcome);
        let outcome = outcome.into_wire()?;
        // Joining a batch that precedes the channel's last publish would overtake that publish.
        let publish_position = self.last_publish_batch.as_ref().map(|batch| batch.position);
        let position = self.last_settle_batch.filter(|&position| Some(position) > publish_position);
        match position.and_then(|position| requests.get_open_batch(position)) {
            Some(RequestKind::Settle(batch)) if batch.outcome == outcome && batch.tags.len() < MAX_BATCH => {
                batch.tags.push(tag);
            }
            _ => {
                let mut tags = Vec::with_capacity(INITIAL_SETTLE_BATCH_CAPACITY);
                tags.push(tag);
                let batch = RequestKind::Settle(pb::Settle { tags, outcome, multiple: false, failure: None });
                self.last_settle_batch = Some(requests.push_batch(self.number, batch));
            }
        }
        Ok(())
    }

    /// Queues `failure` as a request of its own, which later settlements do not overtake.
    pub(super) fn queue_failure(
        &mut self,
        requests: &mut RequestQueue,
        tag: u64,
        failure: DeliveryFailure,
    ) -> Result<()> {
        self.record_settlement(tag, failure.outcome());
        requests.push_batch(self.number, RequestKind::Settle((tag, failure).into_wire()?));
        self.last_settle_batch = None;
        Ok(())
    }

    #[inline]
    fn record_settlement(&mut self, tag: u64, outcome: Outcome) {
        match &mut self.transaction {
            Some(transaction) => transaction.settlements.push((tag, outcome)),
            None => self.record_stream_settlement(tag, outcome),
        }
    }
}
