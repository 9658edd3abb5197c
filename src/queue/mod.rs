//! A queue: its state machine behind one mutex, its dispatcher thread, and its maintenance task.
//!
//! A queue never routes. Messages that must move to another queue go to the [`MoveHandler`].

mod argument_reader;
mod browse;
mod consumer;
mod dead_letter_mover;
mod delivery;
mod discard_log;
mod dispatch_batch;
mod dispatch_limiter;
mod dispatcher;
mod error;
mod guard;
mod history;
mod journal_transaction;
mod length;
mod maintenance;
mod matcher;
mod meter;
mod queue_ref;
mod queue_set;
mod read_memory;
mod ready_list;
mod retry;
mod scheduler;
mod settings;
mod state;
mod stream;
mod stream_settings;
mod vhost_memory;

use std::ops::ControlFlow;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::{Condvar, Mutex};

pub(crate) use self::argument_reader::ArgumentReader;
use self::browse::QueueBrowser;
pub(crate) use self::consumer::{ConsumerOptions, DeliverySink};
use self::dead_letter_mover::{DeadLetterMover, MoveState};
pub(crate) use self::delivery::{Delivery, DeliveryHandle};
pub(crate) use self::discard_log::{DISCARD_LOG_INTERVAL_MILLIS, DiscardCause, DiscardLog, Discards};
pub(crate) use self::dispatch_limiter::DispatchLimiter;
pub(crate) use self::error::QueueError;
use self::guard::LockedData;
pub(crate) use self::guard::QueueGuard;
pub(crate) use self::history::{BrokerHistory, HistorySnapshot, TotalsHistory};
#[cfg(feature = "http")]
pub(crate) use self::history::{RangeEnd, SampleRange, Series};
pub(crate) use self::journal_transaction::SyncMode;
pub(crate) use self::matcher::{IdSet, format_handle};
pub(crate) use self::meter::{MessageCounts, Meter, QueueCounters};
pub(crate) use self::queue_ref::{QueueRef, WeakQueueRef};
pub(crate) use self::queue_set::{LockedQueue, QueueSet, SetUpdate};
use self::read_memory::{is_read_ahead_excessive, reserve_buffers, wait_for_output_memory};
pub(crate) use self::scheduler::ConsumerId;
pub(crate) use self::settings::{COMPARED_ARGUMENTS, MAX_MILLIS, QueueSettings};
pub(crate) use self::state::{
    CapacityRequest, DeadLetterOrigin, DequeueResult, EnqueueOrigin, Symptom, WaitReason,
};
pub(crate) use self::stream::Stream;
pub(crate) use self::stream_settings::{StreamConsumerOptions, StreamSettings};
pub(crate) use self::vhost_memory::VhostMemory;
use crate::memory::{MemoryBudget, MemoryCategory, Reservation};
pub(crate) use crate::store::DeadLetterReason;
use crate::store::{CommitNumber, Entry, Log, LogOwner, Position, QueueFiles, QueueId, ReadPlan, Store};
use crate::threads::{BackgroundTask, Executors, Timestamp, run_critical_section};

/// The maximum number of bytes of error texts that are read for one batch of messages.
const MAX_ERROR_TEXT_BATCH_BYTES: usize = 2 * 1024 * 1024;

/// What all the queues of a broker share. None of it owns a queue.
pub(crate) struct QueueServices {
    pub store: Arc<Store>,
    pub executors: Arc<Executors>,
    pub dispatch_limiter: DispatchLimiter,
    pub discard_log: DiscardLog,
    pub history: BrokerHistory,
    /// Incremented by each topology change.
    pub topology_generation: AtomicU64,
    pub move_handler: Weak<dyn MoveHandler>,
}

/// The calls from a queue's maintenance task up to the broker. No queue is locked during them.
pub(crate) trait MoveHandler: Send + Sync {
    /// Moves, holds or discards a non-empty prefix of `dead_letters`. Returns the commit to wait for.
    ///
    /// Does nothing unless `may_route`, called once under the topology lock, returns true.
    fn move_dead_letters(
        &self,
        queue: &Arc<Queue>,
        dead_letters: &[(Position, Entry)],
        may_route: &dyn Fn() -> bool,
    ) -> Option<CommitNumber>;
    /// Moves `messages`, whose delay has elapsed, to the end of `queue`, in order and while they fit.
    fn move_due_messages(&self, queue: &Arc<Queue>, messages: &[(Position, Entry)]);
    /// Deletes `queue` if it is still past its `x-expires`.
    fn delete_expired_queue(&self, queue: &Arc<Queue>);
}

pub(crate) struct Queue {
    pub id: QueueId,
    pub vhost: String,
    pub name: String,
    /// Whether the queue and its persistent messages survive a restart.
    pub durable: bool,
    data: Mutex<LockedData>,
    move_state: Mutex<MoveState>,
    /// The dispatcher sleeps on this. It is shared with the [`DispatchLimiter`].
    dispatcher_wakeup: Arc<Condvar>,
    files: QueueFiles,
    vhost_memory: Arc<VhostMemory>,
    maintenance_task: BackgroundTask,
    services: Arc<QueueServices>,
    /// For the dispatcher thread and the store's tasks, which are started from `&self`.
    weak_self: Weak<Self>,
}

impl Queue {
    /// Creates a queue with the contents of `log`. Its timers do not run until
    /// [`Self::start_maintenance`] or the first update.
    pub fn new(
        services: &Arc<QueueServices>,
        vhost: &str,
        vhost_memory: &Arc<VhostMemory>,
        vhost_history: &Arc<TotalsHistory>,
        name: &str,
        log: Log,
        settings: QueueSettings,
    ) -> Result<Arc<Self>, QueueError> {
        let id = log.id();
        let durable = log.is_durable();
        let executors = &services.executors;
        let data = LockedData::new(log, settings, services, vhost_memory, vhost_history)?;
        let queue = Arc::new_cyclic(|weak_self| Self {
            id,
            vhost: vhost.to_owned(),
            name: name.to_owned(),
            durable,
            data: Mutex::new(data),
            move_state: Mutex::default(),
            dispatcher_wakeup: Arc::default(),
            files: QueueFiles::default(),
            vhost_memory: Arc::clone(vhost_memory),
            maintenance_task: BackgroundTask::unbound(
                &executors.timer,
                &executors.get_maintenance_pool(vhost),
            ),
            services: Arc::clone(services),
            weak_self: Weak::clone(weak_self),
        });
        queue.maintenance_task.bind(&queue, maintenance::run_maintenance);
        services.store.register_queue(id, durable, Arc::clone(&queue) as Arc<dyn LogOwner>);
        Ok(queue)
    }

    /// Runs `update` under the queue's lock, then applies the effects of its changes: journal records,
    /// memory accounting, spills, the next timer, and a wake-up of the dispatcher.
    ///
    /// To change several queues together, use [`QueueSet::update`].
    #[inline]
    pub fn update<T>(&self, update: impl FnOnce(&mut QueueGuard<'_>) -> T) -> T {
        run_critical_section(|| {
            let mut guard = self.lock();
            let value = update(&mut guard);
            guard.apply_effects_and_unlock();
            value
        })
    }

    /// Runs `inspect` under the queue's lock. It has no effects, and expires no message.
    #[inline]
    pub fn inspect<T>(&self, inspect: impl FnOnce(&QueueGuard<'_>) -> T) -> T {
        inspect(&self.lock())
    }

    /// Schedules the timers of a new or recovered queue, and reports its memory usage.
    pub fn start_maintenance(&self) {
        self.lock().apply_effects_and_unlock();
    }

    pub fn browse(&self) -> QueueBrowser<'_> {
        QueueBrowser::new(self)
    }

    /// Dequeues the next ready message, and returns it with the number that remain. Blocks if it is
    /// only on disk, or while output memory is exhausted. Keep `reservation`, which is for
    /// [`MemoryCategory::SegmentReads`], until another category is charged for the message.
    pub fn dequeue_blocking(
        &self,
        auto_ack: bool,
        reservation: &mut Reservation,
    ) -> Result<Option<(Delivery, u64)>, QueueError> {
        loop {
            wait_for_output_memory(self.memory_budget());
            let attempt = self.update(|state| {
                state.dequeue_one(auto_ack).map(|result| match result {
                    DequeueResult::Message(delivery) => {
                        self.drop_excess_read_ahead(state);
                        ControlFlow::Break(Some((delivery, state.depth().ready)))
                    }
                    DequeueResult::Empty => ControlFlow::Break(None),
                    DequeueResult::Uncached(position) => ControlFlow::Continue(state.plan_read(position)),
                })
            })?;
            match attempt {
                ControlFlow::Break(dequeued) => return Ok(dequeued),
                ControlFlow::Continue(plan) => {
                    reservation.resize(0);
                    self.read_ahead(plan, &mut reserve_buffers(reservation, 0))?;
                }
            }
        }
    }

    /// Whether a purge or deletion must [flush](Self::flush_dead_letters) first to lose no dead letter.
    pub fn has_unflushed_dead_letters(&self) -> bool {
        let journal = &self.services.store.journal;
        // Checked first: a dead letter that is no longer pending has then reached `move_state`.
        self.inspect(|state| state.dead_letters().first_pending_sequence().is_some())
            || self.move_state.try_lock().is_none_or(|move_state| {
                move_state.last_commit.is_some_and(|commit| self.durable && !journal.is_synced(commit))
            })
    }

    /// Tries to move each dead letter that is pending now, and blocks until the moves are durable.
    pub fn flush_dead_letters(self: &Arc<Self>) -> Result<(), QueueError> {
        let Some(handler) = self.services.move_handler.upgrade() else { return Ok(()) };
        DeadLetterMover::new(self, &*handler).flush()
    }

    /// Routes the held dead letters again after a topology change, and returns how many remain. Blocks.
    pub fn reroute_dead_letters(self: &Arc<Self>) -> Result<usize, QueueError> {
        let Some(handler) = self.services.move_handler.upgrade() else { return Ok(0) };
        DeadLetterMover::new(self, &*handler).reroute()?;
        Ok(self.inspect(|state| if state.is_closed() { 0 } else { state.dead_letters().len() }))
    }

    /// Converts a timestamp of the broker's clock to wall-clock time, for display.
    pub fn to_system_time(&self, timestamp: Timestamp) -> SystemTime {
        self.services.executors.clock().to_wall_time(timestamp).to_system_time()
    }

    pub fn log_discards(&self, discards: Discards) {
        self.services.discard_log.write(&self.vhost, &self.name, discards, self.now());
    }

    /// A caller that changes the state must end with [`QueueGuard::apply_effects_and_unlock`].
    fn lock(&self) -> QueueGuard<'_> {
        QueueGuard::new(self, self.now())
    }

    fn now(&self) -> Timestamp {
        self.services.executors.now()
    }

    fn spawn_dispatcher(&self) -> Result<(), QueueError> {
        let queue = self.weak_self.upgrade().ok_or_else(|| self.closed_error())?;
        let run = move || dispatcher::run_dispatcher(&queue);
        self.services.executors.threads.spawn("queue", run).map_err(QueueError::DispatcherSpawn)
    }

    fn memory_budget(&self) -> &MemoryBudget {
        self.services.store.flow_control.memory_budget()
    }

    fn create_batch_reservation(&self) -> Reservation {
        self.memory_budget().create_reservation(MemoryCategory::BatchReads)
    }

    /// Reads up to about `max_bytes` of `plan`, once `reservation` covers them. Corruption stops the queue.
    fn read_entries(
        &self,
        plan: ReadPlan,
        max_bytes: usize,
        reservation: &mut Reservation,
    ) -> Result<Vec<(Position, Entry)>, QueueError> {
        self.check_read(plan.read_reserved(max_bytes, &mut reserve_buffers(reservation, max_bytes)))
    }

    /// Sets the header `x-last-error` in those of `messages` that have an error text. Blocks. If the texts are
    /// too large for one batch, truncates `messages`, but never to none.
    fn attach_error_texts(
        &self,
        messages: &mut Vec<(Position, Entry)>,
        reservation: &mut Reservation,
    ) -> Result<(), QueueError> {
        let Some(plan) = self.inspect(|state| state.log().plan_error_texts(messages)) else { return Ok(()) };
        let reserved_bytes = reservation.bytes();
        plan.attach_texts(messages, |plan| self.read_entries(plan, MAX_ERROR_TEXT_BATCH_BYTES, reservation))?;
        let copy_bytes: usize = messages.iter().map(|(_, entry)| entry.envelope.as_bytes().len()).sum();
        reservation.resize(reserved_bytes + copy_bytes);
        Ok(())
    }

    fn drop_excess_read_ahead(&self, state: &mut QueueGuard<'_>) {
        if is_read_ahead_excessive(self.memory_budget()) {
            state.clear_read_ahead();
        }
    }

    /// Stops the queue if `result` reports corruption.
    fn check_read<T>(&self, result: crate::model::Result<T>) -> Result<T, QueueError> {
        let result = result.map_err(QueueError::from_store);
        if let Err(QueueError::Corrupt(error)) = &result {
            self.update(|state| state.record_corruption(error.clone()));
        }
        result
    }

    /// Caches a prefix of `plan`. `reserve` is as for [`ReadPlan::read_reserved`].
    fn read_ahead(&self, plan: ReadPlan, reserve: &mut dyn FnMut(usize) -> bool) -> Result<(), QueueError> {
        let max_bytes = self.services.store.flow_control.read_ahead_limit();
        let entries = self.check_read(plan.read_reserved(max_bytes, reserve))?;
        self.update(|state| state.cache_entries(entries));
        Ok(())
    }

    fn closed_error(&self) -> QueueError {
        QueueError::Closed { queue: self.name.clone() }
    }
}

impl LogOwner for Queue {
    fn lock_log(&self, work: &mut dyn FnMut(&mut Log)) {
        self.update(|state| work(state.log_mut()));
    }

    fn files(&self) -> &QueueFiles {
        &self.files
    }
}
