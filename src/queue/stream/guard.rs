//! A locked stream: its state, the time at which it was locked, and the effects of an update.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::MutexGuard;

use super::Stream;
use super::consumer::{Cursor, StreamConsumer};
use super::state::StreamState;
use crate::model::{StreamOffset, argument};
use crate::queue::QueueServices;
use crate::queue::consumer::{ConsumerOptions, DeliverySink};
use crate::queue::error::QueueError;
use crate::queue::history::{HistoryRecorder, HistorySnapshot, ReadyMessages, SeriesValues, TotalsHistory};
use crate::queue::journal_transaction::JournalTransaction;
use crate::queue::scheduler::ConsumerId;
use crate::queue::state::EnqueueOrigin;
use crate::queue::stream_settings::StreamConsumerOptions;
use crate::store::{CommitNumber, Entry, MemoryUsage, Position};
use crate::threads::Timestamp;

/// Each name stays in memory for as long as its stream exists.
const MAX_CONSUMER_NAMES: usize = 10_000;

/// The data behind a stream's mutex.
pub(super) struct LockedData {
    state: StreamState,
    history: HistoryRecorder,
    has_dispatcher: bool,
    /// The last commit whose completion wakes the dispatcher.
    awaited_commit: CommitNumber,
    /// What the last effects reported, so that only differences are reported next.
    memory_usage: MemoryUsage,
    maintenance_at: Timestamp,
}

impl LockedData {
    pub fn new(state: StreamState, services: &QueueServices, vhost_history: &Arc<TotalsHistory>) -> Self {
        let values = read_series(&state);
        let now = services.executors.now();
        Self {
            state,
            history: HistoryRecorder::new(
                &services.history,
                vhost_history,
                ReadyMessages::Retained,
                values,
                now,
            ),
            has_dispatcher: false,
            awaited_commit: CommitNumber::default(),
            memory_usage: MemoryUsage::default(),
            maintenance_at: Timestamp::NEVER,
        }
    }
}

fn read_series(state: &StreamState) -> SeriesValues {
    SeriesValues::new(state.count_messages(), 0, state.counters())
}

/// Dereferences to the [`StreamState`]. Dropping it only releases the mutex.
pub(crate) struct StreamGuard<'a> {
    stream: &'a Stream,
    data: MutexGuard<'a, LockedData>,
    now: Timestamp,
}

impl<'a> StreamGuard<'a> {
    /// The journal must not be locked.
    pub(super) fn new(stream: &'a Stream) -> Self {
        let now = stream.services.executors.now();
        let mut data = stream.data.lock();
        data.state.advance_meter(now);
        data.state.advance_durable_end(|commit| stream.services.store.journal.is_synced(commit));
        let mut guard = Self { stream, data, now };
        // After the durable end has advanced, so that messages count in the step in which they were published.
        if guard.data.history.is_due(now) {
            guard.flush_history();
        }
        guard
    }

    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// The time at which the lock was requested.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The time of the last enqueue or delivery.
    pub fn get_last_active(&self) -> SystemTime {
        self.stream.services.executors.clock().to_wall_time(self.last_active).to_system_time()
    }

    /// Fails if the stream is closed, or stopped by corruption.
    pub fn check_available(&self) -> Result<(), QueueError> {
        if self.is_closed() {
            return Err(self.stream.closed_error());
        }
        self.corruption().map_or(Ok(()), |error| Err(QueueError::Corrupt(error.clone())))
    }

    /// The error for a message that [`Self::enqueue`] rejected.
    pub fn rejection_error(&self) -> QueueError {
        let corruption = self.corruption().cloned().map(Box::new);
        QueueError::Rejected { queue: self.stream.name.clone(), corruption }
    }

    /// Appends and journals `entry`, whatever its delivery mode. Returns false if it is rejected.
    #[inline]
    pub(in crate::queue) fn enqueue(
        &mut self,
        entry: &Entry,
        origin: EnqueueOrigin,
        transaction: &mut JournalTransaction<'_>,
    ) -> bool {
        if origin == EnqueueOrigin::Published && self.corruption().is_some() {
            return false;
        }
        // Publishers read the clock before they lock, but a seek needs times that never decrease.
        let enqueued_at = entry.enqueued_at.max(self.last_enqueued_at());
        if enqueued_at == entry.enqueued_at && entry.envelope.is_persistent() {
            self.append_and_journal(entry, transaction);
            return true;
        }
        let copy = Entry { envelope: entry.envelope.clone().persistent_if(true), enqueued_at };
        if enqueued_at == entry.enqueued_at {
            self.append_and_journal(&copy, transaction);
        } else {
            // The message record has the time, so the other queues cannot share this one.
            transaction.begin_message();
            self.append_and_journal(&copy, transaction);
            transaction.begin_message();
        }
        true
    }

    /// Adds the offsets that settlements have advanced to `transaction`, so that they are atomic with its messages.
    pub(in crate::queue) fn append_changes(&mut self, transaction: &mut JournalTransaction<'_>) {
        if self.has_changes() {
            self.data.state.write_changes(transaction.lock_journal(), self.now);
        }
    }

    /// Adds a consumer, which receives nothing until it is [started](StreamState::start_consumer). A stream
    /// has no exclusive consumers.
    pub fn subscribe(
        &mut self,
        sink: Weak<dyn DeliverySink>,
        options: ConsumerOptions,
        stream_options: StreamConsumerOptions,
    ) -> Result<ConsumerId, QueueError> {
        let StreamConsumerOptions { offset, name, filter } = stream_options;
        self.check_available()?;
        if let Some(name) = &name
            && self.stored_offsets.name_count() >= MAX_CONSUMER_NAMES
            && self.stored_offsets.get_offset(name).is_none()
        {
            return Err(QueueError::InvalidArgument {
                name: argument::STREAM_CONSUMER_NAME.into(),
                expected: format!(
                    "an existing name, since the stream has the maximum of {MAX_CONSUMER_NAMES}"
                ),
                actual: name.as_str().into(),
            });
        }
        if !self.data.has_dispatcher {
            self.stream.spawn_dispatcher()?;
            self.data.has_dispatcher = true;
        }
        let consumer =
            StreamConsumer::new(sink, options, name.map(Arc::from), filter, self.create_cursor(offset));
        let state = &mut self.data.state;
        Ok(state.consumers.add(consumer, &mut state.stored_offsets))
    }

    /// Closes the stream permanently, and returns the sinks of its consumers.
    pub fn close(&mut self) -> Vec<Arc<dyn DeliverySink>> {
        let values = read_series(self);
        self.data.history.close(&self.stream.services.history, values, self.now);
        self.mark_closed()
    }

    /// Adds the changes of the current step to the stream's history and to the totals.
    pub(in crate::queue) fn flush_history(&mut self) {
        let values = read_series(self);
        self.data.history.record(&self.stream.services.history, values, self.now);
    }

    pub(in crate::queue) fn read_history(&mut self) -> HistorySnapshot {
        self.flush_history();
        self.data.history.create_snapshot(&self.stream.services.history, self.now)
    }

    pub(super) fn record_dispatcher_exit(&mut self) {
        self.data.has_dispatcher = false;
    }

    /// Makes the next effects schedule the maintenance task again, and the dispatcher retry its reads.
    pub(super) fn record_maintenance_run(&mut self) {
        self.data.maintenance_at = Timestamp::NEVER;
        self.needs_dispatch = true;
    }

    /// Ends an update: applies its effects, unlocks, and wakes the dispatcher if it may have work. The journal must
    /// not be locked.
    pub(in crate::queue) fn apply_effects_and_unlock(mut self) {
        if !self.is_closed() {
            self.schedule_maintenance();
            self.journal_changes();
            self.await_commits();
        }
        self.report_memory_usage();
        let must_wake = std::mem::take(&mut self.needs_dispatch) && self.data.has_dispatcher;
        drop(self.data);
        if must_wake {
            self.stream.dispatcher_wakeup.raise();
        }
    }

    #[inline]
    fn append_and_journal(&mut self, entry: &Entry, transaction: &mut JournalTransaction<'_>) {
        let position = self.append_entry(entry);
        transaction.append_enqueue_by_id(self.stream.id, position, entry);
        self.record_commit(transaction.lock_journal().commit_number(), position.next());
    }

    /// An offset outside the retained range selects its nearest end.
    fn create_cursor(&self, offset: StreamOffset) -> Cursor {
        let end = self.log.get_stream_end();
        let to_millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        let start_at = |offset| Cursor::At(self.log.find_stream_position(Position(offset).min(end)));
        let time = match offset {
            StreamOffset::First => return start_at(0),
            StreamOffset::Last => return start_at(end.0.saturating_sub(1)),
            StreamOffset::Next => return Cursor::At(end),
            StreamOffset::Offset(offset) => return start_at(offset),
            StreamOffset::Timestamp(time) => {
                let wall_time = Timestamp(time.duration_since(UNIX_EPOCH).map_or(0, to_millis));
                self.stream.services.executors.clock().to_broker_time(wall_time)
            }
            StreamOffset::Interval(interval) => Timestamp(self.now.0.saturating_sub(to_millis(interval))),
        };
        if time > self.last_enqueued_at() { Cursor::At(end) } else { Cursor::Seeking(time) }
    }

    fn schedule_maintenance(&mut self) {
        let deadline = self.data.state.process_timers(self.now);
        if deadline < self.data.maintenance_at {
            self.data.maintenance_at = deadline;
            if deadline <= self.now {
                self.stream.maintenance_task.request();
            } else {
                self.stream.maintenance_task.request_at(deadline);
            }
        }
    }

    fn journal_changes(&mut self) {
        let store = &self.stream.services.store;
        let state = &mut self.data.state;
        if state.has_changes() {
            state.write_changes(&mut store.journal.begin_append(), self.now);
        }
        if state.log.take_needs_sweep()
            && let Some(owner) = self.stream.weak_self.upgrade()
        {
            store.schedule_sweep(self.stream.id, owner);
        }
    }

    /// Makes each pending commit wake the dispatcher. That also requests its fsync, so a consumer does not wait
    /// for the journal's flush interval.
    fn await_commits(&mut self) {
        if self.consumer_count() == 0 {
            return;
        }
        let LockedData { state, awaited_commit, .. } = &mut *self.data;
        for commit in state.iter_pending_commits() {
            if commit > *awaited_commit {
                *awaited_commit = commit;
                let wakeup = Arc::clone(&self.stream.dispatcher_wakeup);
                self.stream.services.store.journal.on_synced(commit, move |_| wakeup.raise());
            }
        }
    }

    fn report_memory_usage(&mut self) {
        let store = &self.stream.services.store;
        let usage = self.compute_memory_usage();
        let previous = std::mem::replace(&mut self.data.memory_usage, usage);
        if usage != previous {
            store.flow_control.update_memory_usage(previous, usage);
        }
        if usage.tail_bytes > previous.tail_bytes {
            store.spill_if_needed();
            if self.should_spill(usage.tail_bytes)
                && let Some(owner) = self.stream.weak_self.upgrade()
            {
                store.schedule_spill(owner);
            }
        }
    }
}

impl Deref for StreamGuard<'_> {
    type Target = StreamState;

    #[inline]
    fn deref(&self) -> &StreamState {
        &self.data.state
    }
}

impl DerefMut for StreamGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut StreamState {
        &mut self.data.state
    }
}
