//! The threads that run a connection's consumer callbacks.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::MutexGuard;

use super::delivery_buffer::{BufferState, DeliveryBuffer};
use crate::threads::{ThreadGroup, ThreadPool};

pub(super) struct CallbackPool {
    pool: ThreadPool,
    threads: ThreadGroup,
    max_threads: usize,
    /// The number of jobs that wait for a thread.
    queued_job_count: AtomicUsize,
}

impl CallbackPool {
    pub fn new(threads: &ThreadGroup, max_threads: usize) -> Arc<Self> {
        Arc::new(Self {
            pool: ThreadPool::elastic("callback", threads, max_threads),
            threads: threads.clone(),
            max_threads,
            queued_job_count: AtomicUsize::new(0),
        })
    }

    /// Submits up to `count` more jobs that drain `buffer`, whose locked state is `state`.
    pub fn submit_jobs(
        self: &Arc<Self>,
        buffer: &Arc<DeliveryBuffer>,
        state: &mut BufferState,
        count: usize,
    ) {
        for _ in 0..count.min(self.max_threads - state.job_count) {
            let callback_pool = Arc::clone(self);
            let buffer = Arc::clone(buffer);
            self.queued_job_count.fetch_add(1, Relaxed);
            if let Err(error) = self.pool.submit(move || callback_pool.run_job(&buffer)) {
                self.queued_job_count.fetch_sub(1, Relaxed);
                log::error!("cannot run a consumer callback: {error}");
                return;
            }
            state.job_count += 1;
        }
    }

    pub fn stop(&self) {
        self.pool.stop();
    }

    /// Runs callbacks until `buffer` is empty. Yields the thread if another job is queued.
    fn run_job(self: &Arc<Self>, buffer: &Arc<DeliveryBuffer>) {
        mark_callback_thread();
        self.queued_job_count.fetch_sub(1, Relaxed);
        let mut state = buffer.state.lock();
        while let Some(callback) = state.callback.clone()
            && let Some(delivery) = state.pop_delivery()
        {
            state.running_callback_count += 1;
            // The closure takes ownership of `callback`, so that it is dropped while unlocked.
            MutexGuard::unlocked(&mut state, || self.threads.catch_panic(move || callback(delivery)));
            state.running_callback_count -= 1;
            if state.end_reason.is_some() {
                buffer.state_changed.notify_all();
            } else if self.queued_job_count.load(Relaxed) > 0 {
                state.job_count -= 1;
                self.submit_jobs(buffer, &mut state, 1);
                return;
            }
        }
        state.job_count -= 1;
    }
}

thread_local! {
    static IS_CALLBACK_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn mark_callback_thread() {
    IS_CALLBACK_THREAD.set(true);
}

/// Whether this thread runs callbacks or event listeners. If so, waiting for them could deadlock.
pub(crate) fn is_callback_thread() -> bool {
    IS_CALLBACK_THREAD.get()
}
