//! A locked queue: its state, the time at which it was locked, and the status of its dispatcher.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};

use super::consumer::{ConsumerOptions, DeliverySink};
use super::delivery::DeliveryHandle;
use super::error::QueueError;
use super::history::{HistoryRecorder, HistorySnapshot, ReadyMessages, SeriesValues, TotalsHistory};
use super::scheduler::ConsumerId;
use super::settings::QueueSettings;
use super::state::{CapacityRequest, DequeueResult, Effects, QueueState, SpillRequest};
use super::vhost_memory::VhostMemory;
use super::{Queue, QueueServices};
use crate::model::Outcome;
use crate::store::{Log, QueueId};
use crate::threads::Timestamp;

/// How long a dispatcher without consumers waits for a new one before it exits.
pub(super) const DISPATCHER_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The minimum interval between two log lines about one queue's consumer timeouts.
const TIMEOUT_LOG_INTERVAL_MILLIS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DispatcherStatus {
    Absent,
    Running,
    /// The dispatcher has work, and the [`DispatchLimiter`](super::DispatchLimiter) will wake it.
    AwaitingPermit,
    /// The dispatcher waits for messages or credit.
    Sleeping,
    AwaitingConsumer,
}

/// What a dispatcher does after [`QueueGuard::wait_for_work`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitResult {
    Continue,
    Exit,
}

/// The data behind a queue's mutex.
pub(super) struct LockedData {
    state: QueueState,
    history: HistoryRecorder,
    dispatcher: DispatcherStatus,
    /// The queues behind the ids of the state's waiting sources.
    source_queues: BTreeMap<QueueId, Weak<Queue>>,
    /// When the next consumer timeout may be logged.
    log_timeout_at: Timestamp,
}

impl LockedData {
    /// Builds the state from `log`, as [`QueueState::new`] does.
    pub fn new(
        log: Log,
        settings: QueueSettings,
        services: &QueueServices,
        vhost_memory: &VhostMemory,
        vhost_history: &Arc<TotalsHistory>,
    ) -> Result<Self, QueueError> {
        let store = &services.store;
        let now = services.executors.now();
        let mut state = QueueState::new(log, settings, vhost_memory.compute_index_share(store), now)?;
        // Otherwise each queue that is recovered would get the share of the first.
        vhost_memory.update_usage(store, Default::default(), state.take_initial_index_usage(now));
        let values = read_series(&state);
        Ok(Self {
            state,
            history: HistoryRecorder::new(
                &services.history,
                vhost_history,
                ReadyMessages::Backlog,
                values,
                now,
            ),
            dispatcher: DispatcherStatus::Absent,
            source_queues: BTreeMap::new(),
            log_timeout_at: Timestamp::default(),
        })
    }

    /// Passes the state what has changed while the queue was unlocked.
    #[inline]
    fn refresh_state(&mut self, queue: &Queue, now: Timestamp) {
        if self.history.is_due(now) {
            self.record_history(queue, now);
        }
        self.state.advance_time(now);
        self.state.set_index_share(queue.vhost_memory.compute_index_share(&queue.services.store));
    }

    #[inline(never)]
    fn record_history(&mut self, queue: &Queue, now: Timestamp) {
        self.history.record(&queue.services.history, read_series(&self.state), now);
    }
}

fn read_series(state: &QueueState) -> SeriesValues {
    SeriesValues::new(state.count_messages(), state.depth().delayed, state.counters())
}

/// Dereferences to the [`QueueState`]. Dropping it only releases the mutex: code outside this module
/// borrows one from [`Queue::update`] or [`QueueSet::update`](super::QueueSet::update), which apply
/// the effects.
pub(crate) struct QueueGuard<'a> {
    queue: &'a Queue,
    data: MutexGuard<'a, LockedData>,
    now: Timestamp,
}

impl<'a> QueueGuard<'a> {
    pub(super) fn new(queue: &'a Queue, now: Timestamp) -> Self {
        let mut data = queue.data.lock();
        data.refresh_state(queue, now);
        Self { queue, data, now }
    }

    pub fn queue(&self) -> &'a Queue {
        self.queue
    }

    /// The time at which the lock was requested.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Fails if the queue is closed, or stopped by corruption.
    pub fn check_available(&self) -> Result<(), QueueError> {
        if self.is_closed() {
            return Err(self.queue.closed_error());
        }
        self.corruption().map_or(Ok(()), |error| Err(QueueError::Corrupt(error.clone())))
    }

    /// The error for a message that the queue rejects in its current state.
    pub fn rejection_error(&self) -> QueueError {
        let corruption = self.corruption().cloned().map(Box::new);
        QueueError::Rejected { queue: self.queue.name.clone(), corruption }
    }

    pub fn configure(&mut self, settings: QueueSettings) {
        self.data.state.configure(settings, self.now);
    }

    /// Restarts the `x-expires` lease.
    pub fn renew_lease(&mut self) {
        self.data.state.renew_lease(self.now);
    }

    /// Dequeues a message for a get.
    pub fn dequeue_one(&mut self, auto_ack: bool) -> Result<DequeueResult, QueueError> {
        self.check_available()?;
        self.renew_lease();
        self.data.state.enforce_ttl_and_limits(self.now);
        let result = self.data.state.dequeue(self.now);
        let counters = self.meter_mut().counters_mut();
        match result {
            DequeueResult::Message(_) if auto_ack => counters.fetched_with_auto_ack += 1,
            DequeueResult::Message(_) => counters.fetched_for_ack += 1,
            DequeueResult::Empty => counters.empty_gets += 1,
            DequeueResult::Uncached(_) => {}
        }
        Ok(result)
    }

    /// Applies `outcome` to each of `handles`. Does nothing once the queue is closed.
    pub fn settle_deliveries(&mut self, handles: impl IntoIterator<Item = DeliveryHandle>, outcome: Outcome) {
        self.data.state.settle(handles, outcome, self.now);
    }

    /// Counts `count` acks that a client has sent.
    pub fn count_acks(&mut self, count: usize) {
        self.meter_mut().counters_mut().acked += count as u64;
    }

    /// Adds the changes of the current step to the queue's history and to the totals.
    pub(super) fn flush_history(&mut self) {
        self.data.record_history(self.queue, self.now);
    }

    pub(super) fn read_history(&mut self) -> HistorySnapshot {
        self.flush_history();
        self.data.history.create_snapshot(&self.queue.services.history, self.now)
    }

    /// Adds a consumer, which receives nothing until it is [started](Self::start_consumer).
    pub fn subscribe(
        &mut self,
        sink: Weak<dyn DeliverySink>,
        options: ConsumerOptions,
    ) -> Result<ConsumerId, QueueError> {
        self.check_available()?;
        if self.scheduler().has_exclusive() || options.exclusive && !self.scheduler().is_empty() {
            return Err(QueueError::ExclusiveUse {
                queue: self.queue.name.clone(),
                vhost: self.queue.vhost.clone(),
            });
        }
        if self.data.dispatcher == DispatcherStatus::Absent {
            self.queue.spawn_dispatcher()?;
            self.data.dispatcher = DispatcherStatus::Running;
        }
        Ok(self.scheduler_mut().add(sink, options))
    }

    /// Starts a consumer. Messages that are already ready go first to the earlier consumers, however
    /// late the dispatcher runs.
    pub fn start_consumer(&mut self, id: ConsumerId) {
        self.scheduler_mut().add_pending_start(id);
        self.start_pending_consumers_if_idle();
    }

    /// Resumes a consumer that was paused because its sink had no capacity.
    pub fn resume_consumer(&mut self, id: ConsumerId) {
        self.scheduler_mut().resume(id);
    }

    /// Resumes a consumer, and makes the dispatcher run a batch and then call
    /// [`DeliverySink::complete_offer`], unless the consumer is removed first. Returns false if it
    /// has already been removed.
    pub fn offer_delivery(&mut self, id: ConsumerId) -> bool {
        self.scheduler_mut().add_pending_offer(id)
    }

    pub fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        self.scheduler_mut().set_prefetch(id, prefetch);
    }

    /// Restores a consumer's credit for `count` deliveries that it settled with `outcome`.
    pub fn record_settlement(&mut self, id: ConsumerId, count: usize, outcome: Outcome) {
        self.data.state.scheduler_mut().record_settlement(id, count, outcome, self.now);
    }

    /// Restores a consumer's credit for `count` deliveries that timed out, and ranks it last.
    pub fn record_timeout(&mut self, id: ConsumerId, count: usize) {
        self.scheduler_mut().record_timeout(id, count);
    }

    /// Adds `count` to the queue's consumer timeouts. Returns their total if the rate limit allows a
    /// log line.
    pub fn add_consumer_timeouts(&mut self, count: usize) -> Option<u64> {
        self.meter_mut().counters_mut().consumer_timeouts += count as u64;
        if self.now < self.data.log_timeout_at {
            return None;
        }
        self.data.log_timeout_at = self.now.plus(TIMEOUT_LOG_INTERVAL_MILLIS);
        Some(self.counters().consumer_timeouts)
    }

    pub fn unsubscribe(&mut self, id: ConsumerId) {
        self.scheduler_mut().remove(id);
        self.renew_lease();
    }

    /// Closes the queue permanently, and returns the sinks of its consumers.
    pub fn close(&mut self) -> Vec<Arc<dyn DeliverySink>> {
        let values = read_series(self);
        self.data.history.close(&self.queue.services.history, values, self.now);
        self.mark_closed();
        self.scheduler_mut().remove_all()
    }

    /// Makes this queue retry the dead letters that `source` holds for it once it accepts `request`.
    pub fn add_waiting_source(&mut self, source: &Arc<Queue>, request: CapacityRequest) {
        self.data.state.add_waiting_source(source.id, request);
        self.data.source_queues.insert(source.id, Arc::downgrade(source));
    }

    pub(super) fn has_waiting_source(&self, source: QueueId) -> bool {
        self.data.source_queues.contains_key(&source)
    }

    pub(super) fn waiting_source_count(&self) -> usize {
        self.data.source_queues.len()
    }

    pub(super) fn pop_waiting_source(&mut self) -> Option<Weak<Queue>> {
        let source = self.data.state.pop_waiting_source()?;
        self.data.source_queues.remove(&source)
    }

    pub(super) fn dispatcher_status(&self) -> DispatcherStatus {
        self.data.dispatcher
    }

    pub(super) fn set_dispatcher_status(&mut self, status: DispatcherStatus) {
        self.data.dispatcher = status;
    }

    /// If the dispatcher sleeps although it has work, leaves its wake-up to the dispatch limiter and
    /// returns the condition variable to pass to that.
    pub(super) fn defer_wakeup(&mut self) -> Option<Arc<Condvar>> {
        if self.data.dispatcher != DispatcherStatus::Sleeping || !self.can_dispatch() {
            return None;
        }
        self.data.dispatcher = DispatcherStatus::AwaitingPermit;
        Some(Arc::clone(&self.queue.dispatcher_wakeup))
    }

    /// For the dispatcher: applies the effects so far, then unlocks until there may be work.
    pub(super) fn wait_for_work(&mut self) -> WaitResult {
        self.end_dispatch_grace();
        self.apply_effects();
        self.start_pending_consumers_if_idle();
        let wakeup = &self.queue.dispatcher_wakeup;
        let mut timed_out = false;
        if !self.is_closed() && !self.can_dispatch() {
            if self.scheduler().is_empty() {
                self.data.dispatcher = DispatcherStatus::AwaitingConsumer;
                timed_out = wakeup.wait_for(&mut self.data, DISPATCHER_IDLE_TIMEOUT).timed_out();
            } else {
                self.data.dispatcher = DispatcherStatus::Sleeping;
                wakeup.wait(&mut self.data);
            }
        }
        self.now = self.queue.now();
        self.data.refresh_state(self.queue, self.now);
        if self.is_closed() || timed_out && self.scheduler().is_empty() {
            WaitResult::Exit
        } else {
            WaitResult::Continue
        }
    }

    /// Ends an update: applies its effects, unlocks, and wakes the dispatcher if it has work.
    pub(super) fn apply_effects_and_unlock(mut self) {
        self.apply_effects();
        if !self.must_wake_dispatcher() {
            return;
        }
        if self.data.dispatcher != DispatcherStatus::AwaitingPermit {
            self.data.dispatcher = DispatcherStatus::Running;
        }
        drop(self.data);
        self.queue.dispatcher_wakeup.notify_one();
    }

    fn apply_effects(&mut self) {
        let queue = self.queue;
        let store = &queue.services.store;
        let Effects { has_log_changes, memory_change, spill, needs_sweep, maintenance_at } =
            self.data.state.take_effects(self.now);
        if has_log_changes {
            self.log_mut().append_changes(&mut store.journal.begin_append());
        }
        if let Some((previous, current)) = memory_change {
            queue.vhost_memory.update_usage(store, previous, current);
        }
        if spill != SpillRequest::None {
            store.spill_if_needed();
        }
        if spill == SpillRequest::ThisQueue
            && let Some(owner) = queue.weak_self.upgrade()
        {
            store.schedule_spill(owner);
        }
        if needs_sweep && let Some(owner) = queue.weak_self.upgrade() {
            store.schedule_sweep(queue.id, owner);
        }
        match maintenance_at {
            Some(deadline) if deadline <= self.now => queue.maintenance_task.request(),
            Some(deadline) => queue.maintenance_task.request_at(deadline),
            None => {}
        }
    }

    fn must_wake_dispatcher(&self) -> bool {
        match self.data.dispatcher {
            DispatcherStatus::Absent | DispatcherStatus::Running => false,
            // A panic may have kept it from reaching the limiter. Releasing its permit early is
            // harmless: that only wakes another dispatcher.
            DispatcherStatus::AwaitingPermit => self.is_closed(),
            DispatcherStatus::Sleeping => {
                self.is_closed() || self.scheduler().is_empty() || self.can_dispatch()
            }
            DispatcherStatus::AwaitingConsumer => self.is_closed() || !self.scheduler().is_empty(),
        }
    }

    fn start_pending_consumers_if_idle(&mut self) {
        while self.scheduler().has_pending_start() && !self.can_dispatch() {
            self.scheduler_mut().start_next_pending();
        }
    }
}

impl Deref for QueueGuard<'_> {
    type Target = QueueState;

    #[inline]
    fn deref(&self) -> &QueueState {
        &self.data.state
    }
}

impl DerefMut for QueueGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut QueueState {
        &mut self.data.state
    }
}
