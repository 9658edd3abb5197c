//! A transaction: publishes and settlements that take effect atomically, in one journal commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::deliveries::{ChannelDeliveries, SettledDeliveries, count_consumer_deliveries, settle_run};
use super::unacked::StagedSettlement;
use crate::broker::error::{BrokerError, ChannelError, Result};
use crate::broker::publish::{
    FULL_INDEX_REASON, PublishOptions, PublishOutcome, RoutedBatch, RoutedMessage, enqueue_routed,
    update_queues,
};
use crate::broker::settings::size_limit_error;
use crate::memory::{MemoryCategory, Reservation};
use crate::model::{DeliveryFailure, Envelope, EnvelopeArena, Error};
use crate::queue::{EnqueueOrigin, LockedQueue, QueueRef, QueueSet, SyncMode};
use crate::threads::Pending;

/// The queues' copies of a transaction's messages may take this multiple of the transaction size limit.
const MAX_FANOUT_FACTOR: usize = 4;
/// A commit's memory for each message, besides its bytes: in the transaction, the routed batch and the journal.
const COMMIT_BYTES_PER_MESSAGE: usize = 176;
/// A commit's memory for each copy of a message: its slot in a queue, and its target in the journal.
const COMMIT_BYTES_PER_COPY: usize = 80;
/// The lower bound of the limit on those, which is a quarter of `memory_limit`.
const MIN_COMMIT_LIMIT_BYTES: usize = 16 * 1024 * 1024;
/// From this size a message is buffered in its own allocation, which its queues share instead of copying it.
const MIN_DEDICATED_BYTES: usize = 256;

pub(super) struct Transaction {
    deliveries: Arc<ChannelDeliveries>,
    messages: Vec<Envelope>,
    /// The `mandatory` flag of each message.
    mandatory_flags: Vec<bool>,
    /// Covers `messages` and `staged_failures`.
    reservation: Reservation,
    arena: EnvelopeArena,
    pub staged_settlements: Vec<StagedSettlement>,
    /// The error texts, by index into `staged_settlements`.
    staged_failures: BTreeMap<usize, DeliveryFailure>,
    /// The first failed publish or settlement, which makes the commit fail.
    failure: Option<Error>,
}

/// What a transaction adds to one queue.
#[derive(Default)]
struct QueueLoad {
    message_count: u64,
    body_bytes: u64,
}

impl Transaction {
    pub fn new(deliveries: &Arc<ChannelDeliveries>) -> Self {
        Self {
            deliveries: Arc::clone(deliveries),
            messages: Vec::new(),
            mandatory_flags: Vec::new(),
            reservation: deliveries
                .session
                .services
                .memory_budget
                .create_reservation(MemoryCategory::Transactions),
            arena: EnvelopeArena::default(),
            staged_settlements: Vec::new(),
            staged_failures: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn has_publishes(&self) -> bool {
        !self.messages.is_empty()
    }

    /// Makes the commit fail with `error`, unless an earlier failure is recorded.
    pub fn record_failure(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
    }

    /// Validates `messages` now, and buffers them for the commit.
    pub fn buffer_publishes(
        &mut self,
        messages: &[Envelope],
        options: PublishOptions,
        reply_queue: Option<&str>,
    ) -> PublishOutcome {
        let outcome = self
            .try_buffer_publishes(messages, options, reply_queue)
            .unwrap_or_else(|error| PublishOutcome::reject_all(messages.len(), options, &error.into()));
        if let Some((_, error)) = outcome.failures.first() {
            self.record_failure(error);
        }
        outcome
    }

    /// Adds `failure` to the settlement at `index` in `staged_settlements`.
    pub fn stage_failure(&mut self, index: usize, failure: DeliveryFailure) {
        match self.reserve_bytes(failure.error.len() + size_of::<DeliveryFailure>()) {
            Ok(()) => drop(self.staged_failures.insert(index, failure)),
            Err(error) => self.record_failure(&error.into()),
        }
    }

    /// Yields the mandatory messages that were unroutable. A failed commit changes no queue.
    pub fn commit(&self) -> Result<Pending<Vec<Envelope>>> {
        match &self.failure {
            Some(error) => Err(error.clone().into()),
            None => self.apply_to_queues(),
        }
    }

    /// Discards the publishes, and makes the staged deliveries unacked again with their deadlines.
    pub fn roll_back(self) {
        let mut unacked = self.deliveries.unacked.lock();
        unacked.roll_back_staged(&self.staged_settlements);
        self.deliveries.ack_timeout_task.request_at(unacked.next_deadline());
    }

    fn try_buffer_publishes(
        &mut self,
        messages: &[Envelope],
        options: PublishOptions,
        reply_queue: Option<&str>,
    ) -> Result<PublishOutcome> {
        let session = &self.deliveries.session;
        let mut envelopes = Vec::with_capacity(messages.len());
        let topology = session.services.topology.read();
        let outcome = session
            .services
            .publisher
            .create_router(&topology, session.vhost.publish_context(reply_queue))?
            .validate_batch(messages, options, &mut envelopes);
        drop(topology);

        self.check_commit_memory(self.messages.len() + envelopes.len(), 0)?;
        self.reserve_bytes(
            envelopes.iter().map(|envelope| envelope.as_bytes().len() + size_of::<Envelope>()).sum(),
        )?;
        self.messages.extend(envelopes.iter().map(|envelope| {
            if envelope.as_bytes().len() < MIN_DEDICATED_BYTES {
                self.arena.copy_envelope(envelope)
            } else {
                envelope.to_dedicated()
            }
        }));
        self.mandatory_flags.resize(self.messages.len(), options.mandatory);
        Ok(outcome)
    }

    /// Fails over a limit instead of waiting, because waiting would also block the commit.
    fn reserve_bytes(&mut self, bytes: usize) -> Result<()> {
        let services = &self.deliveries.session.services;
        let max_bytes = services.limits.transaction_bytes();
        let reserved_bytes = self.reservation.bytes() + bytes;
        if reserved_bytes > max_bytes {
            return Err(size_limit_error("the transaction's size", reserved_bytes as u64, max_bytes).into());
        }
        let limit_bytes = self.reservation.limit_bytes().max(max_bytes);
        self.reservation.reserve_within_limit(bytes, limit_bytes).map_err(|total_bytes| {
            size_limit_error("the size of all open transactions", total_bytes as u64, limit_bytes)
        })?;
        Ok(())
    }

    /// A commit is atomic, so flow control cannot pause it while its queues spill.
    fn check_commit_memory(&self, message_count: usize, copy_count: usize) -> Result<()> {
        let bytes = message_count * COMMIT_BYTES_PER_MESSAGE + copy_count * COMMIT_BYTES_PER_COPY;
        let limit_bytes = self.reservation.limit_bytes().max(MIN_COMMIT_LIMIT_BYTES);
        if bytes > limit_bytes {
            let description = "the memory to commit the transaction's messages to their queues";
            return Err(size_limit_error(description, bytes as u64, limit_bytes).into());
        }
        Ok(())
    }

    fn apply_to_queues(&self) -> Result<Pending<Vec<Envelope>>> {
        let session = &self.deliveries.session;
        let services = &session.services;
        let _enqueue_guard = session.publish_flow.waits.begin_enqueue();
        let topology = services.topology.read();
        let router = services.publisher.create_router(&topology, session.vhost.publish_context(None))?;
        let max_bytes = services.limits.transaction_bytes().saturating_mul(MAX_FANOUT_FACTOR);
        let mut batch = RoutedBatch::default();
        let options = PublishOptions { mandatory: false, halt_on_error: true };
        let mut outcome = router.route_batch(&self.messages, options, max_bytes, &mut batch);
        if let Some((_, error)) = outcome.failures.pop() {
            return Err(error.into());
        }
        if outcome.unprocessed_count > 0 {
            return Err(ChannelError::TransactionFanoutTooLarge { max_bytes }.into());
        }
        self.check_commit_memory(
            batch.messages.len(),
            batch.messages.iter().map(|message| message.queues.len()).sum(),
        )?;
        // A commit cannot be split into batches as publishes are, so its queues share one copy.
        for message in batch.messages.iter_mut().filter(|message| message.queues.len() > 1) {
            message.entry.envelope = message.entry.envelope.to_dedicated();
        }
        let vhost = router.vhost;
        let origins = self.deliveries.unacked.lock().list_origins(&self.staged_settlements);
        let find_index = |queue: &QueueRef| vhost.find_queue_instance(queue.name(), queue.id());
        let origin_indexes = origins.iter().filter_map(|origin| find_index(&origin.queue));
        let indexes = batch.queues.iter().copied().chain(origin_indexes);
        let mut settled =
            SettledDeliveries { failures: self.staged_failures.clone(), ..SettledDeliveries::new() };
        let update =
            update_queues(vhost, &services.store, indexes, SyncMode::Immediate, |queues| -> Result<()> {
                if batch.find_first_deferred(queues).is_some() {
                    return Err(BrokerError::PublishersBlocked { reason: FULL_INDEX_REASON });
                }
                check_capacity(&batch, queues)?;
                self.deliveries.unacked.lock().commit_staged(&self.staged_settlements, &mut settled);
                for message in &batch.messages {
                    let targets = &batch.queues[message.queues.clone()];
                    enqueue_routed(queues, &message.entry, targets, EnqueueOrigin::Committed)
                        .expect("a queue never rejects a committed message");
                }
                for run in &settled.runs {
                    if let Some(index) = find_index(&run.origin.queue) {
                        settle_run(queues.get(index), run, &settled);
                    }
                }
                Ok(())
            });
        update.value?;
        services.publisher.record_received(vhost, self.messages.iter(), services.executors.now());
        drop(topology);
        self.deliveries.release_shared_prefetch(count_consumer_deliveries(&settled));

        session.publish_flow.waits.record_commit(update.commit);
        Ok(services.store.after_sync(update.commit, self.collect_returns(batch)))
    }

    /// Counts the unroutable messages in `batch`, and returns the mandatory ones.
    fn collect_returns(&self, batch: RoutedBatch) -> Vec<Envelope> {
        let session = &self.deliveries.session;
        let mut returned = Vec::new();
        for routed in batch.messages.into_iter().filter(|routed| routed.queues.is_empty()) {
            let envelope = routed.entry.envelope;
            if self.mandatory_flags[routed.index] {
                session.services.publisher.record_returned(1);
                returned.push(envelope);
            } else {
                session.services.publisher.record_dropped(session.vhost.name(), &envelope, 1);
            }
        }
        returned
    }
}

/// Fails unless every queue will accept all the messages that `batch` has for it.
fn check_capacity(batch: &RoutedBatch, locked: &mut QueueSet<'_>) -> Result<()> {
    let mut loads = BTreeMap::<_, QueueLoad>::new();
    for RoutedMessage { entry, queues, .. } in &batch.messages {
        for index in &batch.queues[queues.clone()] {
            let state = match locked.get(*index) {
                LockedQueue::Standard(state) => state,
                LockedQueue::Stream(state) if state.corruption().is_none() => continue,
                LockedQueue::Stream(state) => return Err(state.rejection_error().into()),
            };
            let load = loads.entry(*index).or_default();
            let now = state.now();
            if state.needs_capacity(entry, now) {
                load.message_count += 1;
                load.body_bytes += entry.envelope.body().len() as u64;
            }
        }
    }
    for (index, QueueLoad { message_count, body_bytes }) in loads {
        let state = locked.get_standard(index);
        let is_accepted = match message_count {
            0 => state.corruption().is_none(),
            _ => state.capacity().accepts(message_count, body_bytes),
        };
        if !is_accepted {
            return Err(state.rejection_error().into());
        }
    }
    Ok(())
}
