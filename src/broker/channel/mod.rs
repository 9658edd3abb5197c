//! A channel: publishing, consuming and settling, the same for every front end.
//!
//! Ownership points one way: `Channel` owns `ChannelShared`, which owns the consumers, and both own
//! `ChannelDeliveries`, which owns the unacked table.

mod confirm_sender;
mod confirm_tracker;
mod consumer;
mod consumer_arguments;
mod deliveries;
mod shared;
mod transaction;
mod unacked;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use uuid::Uuid;

use self::consumer::Consumer;
use self::consumer_arguments::ConsumerArguments;
pub(crate) use self::deliveries::GetStatus;
use self::deliveries::{GetRequest, SettledDeliveries};
pub(super) use self::shared::{ChannelShared, ChannelTable};
use self::transaction::Transaction;
pub(crate) use self::unacked::Settlement;
use super::error::{BrokerError, ChannelError, Result};
use super::publish::{PublishOptions, PublishOutcome};
use super::session_context::{SessionContext, UsagePermit};
use super::settings::check_count_limit;
use super::sink::StartedConsumer;
use crate::model::{ConsumeSpec, DeliveryFailure, Envelope, Error, Outcome, argument, check_name_length};
use crate::queue::SyncMode;
use crate::store::{FlowStatus, PublisherKind};
use crate::threads::Pending;

/// The maximum length of an error text during a disk alarm. Failures never wait for an alarm, since they
/// would delay the acks that can end it.
const DISK_ALARM_ERROR_TEXT_BYTES: usize = 100;
/// How long a connection waits after each error text while the store is overloaded.
const ERROR_TEXT_THROTTLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it cancels its consumers and requeues its unacked deliveries. After that, no call of the
/// sink refers to it. None of its methods blocks.
pub(crate) struct Channel {
    session: Arc<SessionContext>,
    table: Arc<ChannelTable>,
    shared: Arc<ChannelShared>,
    transaction: Option<Box<Transaction>>,
    /// The consumer of direct replies.
    reply_consumer: Option<Arc<Consumer>>,
    /// Reused between batches.
    settled: SettledDeliveries,
    /// Counts it toward its user's `max-channels`.
    _permit: Option<UsagePermit>,
}

impl Channel {
    /// Opens channel `number`, which is listed in `table` until it is dropped.
    pub(super) fn open(
        session: &Arc<SessionContext>,
        table: &Arc<ChannelTable>,
        number: u32,
        permit: Option<UsagePermit>,
    ) -> Result<Self> {
        let services = &session.services;
        let mut channels = table.lock();
        if channels.contains_key(&number) {
            return Err(ChannelError::AlreadyOpen { number }.into());
        }
        check_count_limit("channels on one connection", channels.len() + 1, services.limits.channels)?;
        let shared = Arc::new(ChannelShared::new(session, number));
        channels.insert(number, Arc::clone(&shared));
        services.metrics.channels_opened.add(1);
        Ok(Self {
            session: Arc::clone(session),
            table: Arc::clone(table),
            shared,
            transaction: None,
            reply_consumer: None,
            settled: SettledDeliveries::new(),
            _permit: permit,
        })
    }

    pub fn is_confirming(&self) -> bool {
        self.shared.is_confirming.load(Relaxed)
    }

    pub fn is_transactional(&self) -> bool {
        self.transaction.is_some()
    }

    /// Whether a commit would enqueue messages.
    pub fn has_uncommitted_publishes(&self) -> bool {
        self.transaction.as_deref().is_some_and(Transaction::has_publishes)
    }

    /// The prefetch of the channel's future consumers.
    pub fn default_prefetch(&self) -> u32 {
        self.shared.default_prefetch.load(Relaxed)
    }

    pub fn unacked_count(&self) -> usize {
        self.shared.deliveries.unacked.lock().len()
    }

    /// Takes the error that `Sink::notify_channel_failure` announced.
    pub fn take_failure(&self) -> Option<Error> {
        self.shared.deliveries.failure.lock().take().map(Error::from)
    }

    pub fn enable_confirms(&mut self) -> Result<()> {
        if self.is_transactional() {
            return Err(ChannelError::ConfirmsInTransactionMode.into());
        }
        self.shared.is_confirming.store(true, Relaxed);
        Ok(())
    }

    /// Routes and enqueues a batch, or buffers it in the open transaction. Pass the result to
    /// [`Self::confirm`]. Small envelopes are copied, so they may be slices of a shared buffer.
    pub fn publish(&mut self, messages: &[Envelope], options: PublishOptions) -> PublishOutcome {
        let sync_mode = if self.is_confirming() { SyncMode::Immediate } else { SyncMode::Deferred };
        self.publish_with_sync_mode(messages, options, sync_mode)
    }

    /// As [`Self::publish`], whether or not confirms are enabled.
    pub fn publish_with_sync_mode(
        &mut self,
        messages: &[Envelope],
        options: PublishOptions,
        sync_mode: SyncMode,
    ) -> PublishOutcome {
        let _enqueue_guard = self.session.publish_flow.waits.begin_enqueue();
        let reply_queue = self.reply_consumer.as_ref().map(|consumer| consumer.spec.queue.as_str());
        if let Some(transaction) = &mut self.transaction {
            self.shared.published_count.add(messages.len());
            return transaction.buffer_publishes(messages, options, reply_queue);
        }
        let session = &self.session;
        let context = session.vhost.publish_context(reply_queue);
        let outcome = session.services.publisher.publish_batch(context, messages, options, sync_mode);
        self.shared.published_count.add(messages.len() - outcome.unprocessed_count);
        if outcome.commit.is_some() {
            session.record_write();
        }
        if outcome.is_congested {
            session.publish_flow.throttle_after_batch(&messages[..outcome.processed_count]);
        }
        session.publish_flow.record_outcome(&outcome);
        outcome
    }

    /// Confirms a batch once it is fsynced. Does nothing unless confirms are enabled.
    pub fn confirm(&mut self, outcome: PublishOutcome) {
        if self.is_confirming() && outcome.processed_count > 0 {
            self.shared.confirms.confirm_after_sync(outcome);
        }
    }

    /// Numbers a batch, and confirms it only if a message failed. That confirm does not wait for the batch's fsync.
    pub fn confirm_failures(&mut self, outcome: PublishOutcome) {
        if outcome.failures.is_empty() {
            self.shared.confirms.skip_confirms(outcome.processed_count);
        } else {
            self.confirm(PublishOutcome { commit: None, ..outcome });
        }
    }

    /// Confirms a batch that the open transaction has buffered, without waiting for the commit.
    pub fn confirm_buffered(&mut self, outcome: PublishOutcome) {
        self.shared.confirms.confirm_immediately(outcome);
    }

    /// Starts a consumer. `on_started` is called before the first delivery.
    pub fn start_consumer(
        &mut self,
        mut spec: ConsumeSpec,
        on_started: impl FnOnce(StartedConsumer<'_>),
    ) -> Result<()> {
        let ChannelShared { consumers, deliveries, .. } = &*self.shared;
        let limits = &self.session.services.limits;
        if spec.tag.is_empty() {
            spec.tag = format!("amq.ctag-{}", Uuid::new_v4().simple());
        }
        check_name_length("the consumer tag", spec.tag.as_bytes())?;
        if consumers.lock().contains_key(&spec.tag) {
            return Err(ChannelError::ConsumerTagInUse { tag: spec.tag }.into());
        }
        check_count_limit("consumers on one channel", consumers.lock().len() + 1, limits.consumers)?;
        let arguments = ConsumerArguments::parse(&spec, limits)?;
        let is_reply_consumer = spec.queue == argument::DIRECT_REPLY_TO;
        if is_reply_consumer && !spec.auto_ack {
            return Err(ChannelError::ReplyConsumerWithAcks.into());
        }
        if is_reply_consumer && self.reply_consumer.is_some() {
            return Err(ChannelError::DuplicateReplyConsumer.into());
        }
        let consumer = Consumer::start(deliveries, consumers, spec, arguments, on_started)?;
        if is_reply_consumer {
            self.reply_consumer = Some(consumer);
        }
        Ok(())
    }

    /// Stops deliveries to a consumer, which remains subscribed until it is cancelled.
    pub fn pause_consumer(&mut self, consumer_tag: &str) {
        if let Some(consumer) = self.shared.consumers.lock().get(consumer_tag) {
            consumer.stop_deliveries();
        }
    }

    /// Cancels the consumer with this tag, if any. Its unacked deliveries remain with the channel.
    pub fn cancel_consumer(&mut self, consumer_tag: &str) {
        self.reply_consumer.take_if(|consumer| consumer.spec.tag == consumer_tag);
        let consumer = self.shared.consumers.lock().remove(consumer_tag);
        if let Some(consumer) = consumer {
            consumer.stop_deliveries();
            consumer.unsubscribe();
        }
    }

    /// Sets the prefetch of the channel's future consumers.
    pub fn set_default_prefetch(&mut self, count: u32) {
        self.shared.default_prefetch.store(count, Relaxed);
    }

    /// Sets the prefetch of the channel's current and future consumers.
    pub fn set_prefetch(&mut self, count: u32) {
        self.set_default_prefetch(count);
        for consumer in self.shared.list_consumers() {
            consumer.set_prefetch(count);
        }
    }

    /// Limits the unacked deliveries of all the channel's consumers together. Zero means unlimited.
    pub fn set_shared_prefetch(&mut self, count: u32) {
        self.shared.deliveries.set_shared_prefetch(count);
        for consumer in self.shared.list_consumers() {
            consumer.update_queue_prefetch();
        }
        self.shared.deliveries.prefetch_waiters.resume_all();
    }

    /// Fetches one message. It goes to the sink as `Recipient::Get` with `request_id`.
    pub fn get_message(
        &mut self,
        queue_name: &str,
        auto_ack: bool,
        request_id: u64,
    ) -> Result<Pending<GetStatus>> {
        let topology = self.session.services.topology.read();
        let entry = self.session.vhost.find_readable_queue(&topology, queue_name)?;
        let queue = Arc::clone(entry.queue.require_standard("basic.get")?);
        drop(topology);
        self.shared.deliveries.get_message(queue, GetRequest { id: request_id, auto_ack })
    }

    /// Settles deliveries, or stages that in the open transaction. It continues after an unknown tag,
    /// and reports the first one.
    pub fn settle(&mut self, settlements: &[Settlement]) -> Result<()> {
        let deliveries = &self.shared.deliveries;
        let mut first_error = None;
        let mut unacked = deliveries.unacked.lock();
        for settlement in settlements {
            let result = match &mut self.transaction {
                Some(transaction) => {
                    unacked.stage_settlement(*settlement, &mut transaction.staged_settlements)
                }
                None => unacked.settle(*settlement, &mut self.settled),
            };
            if let Err(error) = result {
                first_error.get_or_insert(error);
            }
        }
        drop(unacked);
        deliveries.apply_settlements(&mut self.settled);
        let Some(error) = first_error.map(Error::from) else { return Ok(()) };
        if let Some(transaction) = &mut self.transaction {
            transaction.record_failure(&error);
        }
        Err(error.into())
    }

    /// As [`Self::settle`], for one requeue or reject with an error text. Texts take memory until they are
    /// written, so the result is not ready while the store is overloaded.
    pub fn fail_delivery(&mut self, tag: u64, mut failure: DeliveryFailure) -> Result<Pending<()>> {
        let flow_control = &self.session.services.store.flow_control;
        let has_disk_alarm = flow_control.has_disk_alarm() || flow_control.has_peer_disk_alarm();
        let is_overloaded = flow_control.poll_publish(PublisherKind::Mover) != FlowStatus::Ready;
        if has_disk_alarm {
            failure.error.truncate(failure.error.floor_char_boundary(DISK_ALARM_ERROR_TEXT_BYTES));
        }
        let settlement = Settlement { tag, multiple: false, outcome: failure.outcome() };
        if let Some(transaction) = &self.transaction {
            let index = transaction.staged_settlements.len();
            self.settle(&[settlement])?;
            // A delivery that has timed out is not staged.
            if let Some(transaction) = &mut self.transaction
                && transaction.staged_settlements.len() > index
            {
                transaction.stage_failure(index, failure);
            }
        } else {
            let deliveries = &self.shared.deliveries;
            deliveries.unacked.lock().settle(settlement, &mut self.settled)?;
            if !self.settled.handles.is_empty() {
                self.settled.failures.insert(0, failure);
            }
            deliveries.apply_settlements(&mut self.settled);
        }
        if has_disk_alarm || !is_overloaded {
            return Ok(Pending::Ready(()));
        }
        let store = Arc::clone(&self.session.services.store);
        Ok(Pending::blocking(move || {
            let deadline = Instant::now() + ERROR_TEXT_THROTTLE_TIMEOUT;
            store.flow_control.wait_while_throttled(PublisherKind::Mover, deadline);
            Ok(())
        }))
    }

    /// Sets a delivery's ack deadline to `duration` from now.
    pub fn extend_ack_deadline(&mut self, tag: u64, duration: Duration) -> Result<()> {
        let deadline =
            self.session.services.executors.now().after(argument::to_millis(duration).cast_unsigned());
        self.shared.deliveries.unacked.lock().extend_deadline(tag, deadline)?;
        self.shared.deliveries.ack_timeout_task.request_at(deadline);
        Ok(())
    }

    pub fn requeue_unacked(&mut self) {
        self.settle_all(Outcome::Return);
    }

    pub fn select_transactions(&mut self) -> Result<()> {
        if self.is_confirming() {
            return Err(ChannelError::TransactionsInConfirmMode.into());
        }
        self.transaction.get_or_insert_with(|| Box::new(Transaction::new(&self.shared.deliveries)));
        self.shared.is_transactional.store(true, Relaxed);
        Ok(())
    }

    /// Yields the mandatory messages that were unroutable. A failed commit rolls back, except after
    /// [`BrokerError::PublishersBlocked`]: retry that one after `Sink::resume_publishing`.
    pub fn commit(&mut self) -> Result<Pending<Vec<Envelope>>> {
        let result = self.transaction.as_deref().ok_or(ChannelError::NotTransactional)?.commit();
        let is_index_full = matches!(result, Err(BrokerError::PublishersBlocked { .. }));
        self.session
            .publish_flow
            .record_outcome(&PublishOutcome { is_index_full, ..PublishOutcome::default() });
        if !is_index_full {
            let transaction = self.replace_transaction()?;
            if result.is_err() {
                transaction.roll_back();
            }
        }
        result
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.replace_transaction()?.roll_back();
        Ok(())
    }

    /// A clean close. Ready once its confirms are sent and its settlements are fsynced.
    pub fn close(mut self) -> Pending<()> {
        self.stop_consuming();
        let last_commit = self.shared.confirms.last_commit();
        let synced = self.session.sync_writes();
        let Some(commit) = last_commit else { return synced };
        Pending::blocking(move || {
            let sync_result = synced.wait();
            self.shared.confirms.send_confirms(commit, &sync_result);
            sync_result
        })
    }

    /// Starts a new transaction, and returns the one that was open.
    fn replace_transaction(&mut self) -> Result<Transaction, ChannelError> {
        let transaction = self.transaction.as_deref_mut().ok_or(ChannelError::NotTransactional)?;
        Ok(std::mem::replace(transaction, Transaction::new(&self.shared.deliveries)))
    }

    fn stop_consuming(&mut self) {
        self.reply_consumer = None;
        let consumers: Vec<_> = self.shared.consumers.lock().drain().map(|(_, consumer)| consumer).collect();
        for consumer in &consumers {
            consumer.stop_deliveries();
        }
        self.shared.deliveries.unacked.lock().is_closed = true;
        if let Some(transaction) = self.transaction.take() {
            transaction.roll_back();
        }
        // Requeue before unsubscribing, so that the next single active consumer receives the messages
        // in order. A broker shutdown does not count as a failed delivery.
        let is_stopping = self.session.services.executors.health.is_stopping();
        self.settle_all(if is_stopping { Outcome::Release } else { Outcome::Requeue });
        for consumer in &consumers {
            consumer.unsubscribe();
        }
    }

    fn settle_all(&mut self, outcome: Outcome) {
        let deliveries = &self.shared.deliveries;
        let settlement = Settlement { tag: 0, multiple: true, outcome };
        deliveries.unacked.lock().settle(settlement, &mut self.settled).expect("tag zero is always valid");
        deliveries.apply_settlements(&mut self.settled);
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.stop_consuming();
        }
        self.shared.confirms.close();
        self.table.lock().remove(&self.shared.deliveries.channel_number);
    }
}
