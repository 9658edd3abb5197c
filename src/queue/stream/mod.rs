//! A stream: an append-only log that each consumer reads at its own cursor.
//!
//! It has a queue's shape: a state behind one mutex, a dispatcher thread and a maintenance task. Acks remove
//! nothing, and a message is delivered only once its journal commit is durable.

mod chunk_cache;
mod consumer;
mod consumer_table;
mod dispatch_batch;
mod dispatcher;
mod guard;
mod peek;
mod reader;
mod signal;
mod state;
mod stored_offsets;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::guard::LockedData;
pub(crate) use self::guard::StreamGuard;
use self::signal::Signal;
use self::state::StreamState;
use super::QueueServices;
use super::error::QueueError;
use super::history::TotalsHistory;
use super::stream_settings::StreamSettings;
use crate::memory::MemoryBudget;
use crate::model::{PeekPage, PeekSpec};
use crate::store::{Log, LogOwner, QueueFiles, QueueId};
use crate::threads::{BackgroundTask, run_critical_section};

pub(crate) struct Stream {
    pub id: QueueId,
    pub vhost: String,
    pub name: String,
    data: Mutex<LockedData>,
    /// The dispatcher sleeps on this. The journal thread raises it without locking the stream.
    dispatcher_wakeup: Arc<Signal>,
    files: QueueFiles,
    maintenance_task: BackgroundTask,
    services: Arc<QueueServices>,
    /// For the dispatcher thread and the store's tasks, which are started from `&self`.
    weak_self: Weak<Self>,
}

impl Stream {
    /// Creates a stream with the contents of `log`, which must be durable. Blocks to read the stored offsets.
    pub fn new(
        services: &Arc<QueueServices>,
        vhost: &str,
        vhost_history: &Arc<TotalsHistory>,
        name: &str,
        log: Log,
        settings: StreamSettings,
    ) -> Result<Arc<Self>, QueueError> {
        let id = log.id();
        let executors = &services.executors;
        let state = StreamState::new(log, settings, executors.now())?;
        let stream = Arc::new_cyclic(|weak_self| Self {
            id,
            vhost: vhost.to_owned(),
            name: name.to_owned(),
            data: Mutex::new(LockedData::new(state, services, vhost_history)),
            dispatcher_wakeup: Arc::default(),
            files: QueueFiles::default(),
            maintenance_task: BackgroundTask::unbound(
                &executors.timer,
                &executors.get_maintenance_pool(vhost),
            ),
            services: Arc::clone(services),
            weak_self: Weak::clone(weak_self),
        });
        stream.maintenance_task.bind(&stream, Self::run_maintenance);
        services.store.register_queue(id, true, Arc::clone(&stream) as Arc<dyn LogOwner>);
        Ok(stream)
    }

    /// Runs `update` under the stream's lock, then applies the effects of its changes: retention, journal
    /// records, memory accounting, spills, the next timer, and a wake-up of the dispatcher.
    #[inline]
    pub fn update<T>(&self, update: impl FnOnce(&mut StreamGuard<'_>) -> T) -> T {
        run_critical_section(|| {
            let mut guard = self.lock();
            let value = update(&mut guard);
            guard.apply_effects_and_unlock();
            value
        })
    }

    /// Runs `inspect` under the stream's lock.
    #[inline]
    pub fn inspect<T>(&self, inspect: impl FnOnce(&StreamGuard<'_>) -> T) -> T {
        inspect(&self.lock())
    }

    /// Applies the retention of a new or recovered stream, and reports its memory usage.
    pub fn start_maintenance(&self) {
        self.lock().apply_effects_and_unlock();
    }

    /// Reads the durable messages from the offset `spec.from`. Blocks. With a filter, it does a bounded amount
    /// of work, so the page may be empty although it has `next`.
    pub fn peek(&self, spec: &PeekSpec) -> Result<PeekPage, QueueError> {
        peek::read_page(self, spec)
    }

    /// A caller that changes the state must end with [`StreamGuard::apply_effects_and_unlock`].
    pub(in crate::queue) fn lock(&self) -> StreamGuard<'_> {
        StreamGuard::new(self)
    }

    fn spawn_dispatcher(&self) -> Result<(), QueueError> {
        let stream = self.weak_self.upgrade().ok_or_else(|| self.closed_error())?;
        let run = move || dispatcher::run_dispatcher(&stream);
        self.services.executors.threads.spawn("stream", run).map_err(QueueError::DispatcherSpawn)
    }

    /// Runs the timers, and cancels the consumers of a corrupt stream, which may not happen under the lock.
    fn run_maintenance(self: &Arc<Self>) {
        let corruption = self.update(|state| {
            state.record_maintenance_run();
            state.take_unreported_corruption()
        });
        if let Some((error, sinks)) = corruption {
            super::maintenance::report_corruption(&self.vhost, &self.name, &error, sinks);
        }
    }

    /// Stops the stream if `result` reports corruption.
    fn check_read<T>(&self, result: crate::model::Result<T>) -> Result<T, QueueError> {
        let result = result.map_err(QueueError::from_store);
        if let Err(QueueError::Corrupt(error)) = &result {
            self.update(|state| state.log.record_corruption(error.clone()));
        }
        result
    }

    fn memory_budget(&self) -> &MemoryBudget {
        self.services.store.flow_control.memory_budget()
    }

    fn closed_error(&self) -> QueueError {
        QueueError::Closed { queue: self.name.clone() }
    }
}

impl LogOwner for Stream {
    fn lock_log(&self, work: &mut dyn FnMut(&mut Log)) {
        self.update(|state| work(&mut state.log));
    }

    fn files(&self) -> &QueueFiles {
        &self.files
    }
}
