//! A pool that spawns threads on demand and lets idle ones exit.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Job, ThreadGroup, pool_stopped_error};
use crate::model::Result;

/// A thread exits after this long without a job.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    /// The pool whose job the thread is running, unless that job has detached.
    static CURRENT_POOL: RefCell<Option<Arc<ElasticPool>>> = const { RefCell::new(None) };
}

/// One lock guards the jobs and the thread counts, so the last thread cannot exit while a job is being queued.
pub(super) struct ElasticPool {
    name: &'static str,
    threads: ThreadGroup,
    max_threads: usize,
    state: Mutex<State>,
    job_queued: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    thread_count: usize,
    idle_thread_count: usize,
    /// The threads in `thread_count` that do not count towards `max_threads`.
    detached_thread_count: usize,
    is_stopped: bool,
}

impl ElasticPool {
    pub fn new(name: &'static str, threads: &ThreadGroup, max_threads: usize) -> Self {
        Self {
            name,
            threads: threads.clone(),
            max_threads,
            state: Mutex::default(),
            job_queued: Condvar::new(),
        }
    }

    pub fn submit(self: &Arc<Self>, job: Job) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_stopped {
            return Err(pool_stopped_error());
        }
        let job_count = state.jobs.len() + 1;
        // If the pool has a thread, that will run the job.
        if let Err(error) = self.spawn_if_needed(&mut state, job_count)
            && state.thread_count == 0
        {
            return Err(error);
        }
        state.jobs.push_back(job);
        drop(state);
        self.job_queued.notify_one();
        Ok(())
    }

    /// Excludes the calling thread from its pool's `max_threads` until its job ends.
    #[cfg(feature = "broker")]
    pub fn detach_current_worker() {
        let Some(pool) = CURRENT_POOL.take() else { return };
        let mut state = pool.state.lock();
        state.detached_thread_count += 1;
        let job_count = state.jobs.len();
        // Without a new thread, the queued jobs wait for the existing ones.
        let _ = pool.spawn_if_needed(&mut state, job_count);
    }

    #[cfg(feature = "http")]
    pub fn queued_job_count(&self) -> usize {
        self.state.lock().jobs.len()
    }

    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.job_queued.notify_all();
    }

    /// Spawns a thread, unless the idle ones suffice for `job_count` jobs or the pool is at its limit.
    fn spawn_if_needed(self: &Arc<Self>, state: &mut State, job_count: usize) -> Result<()> {
        if state.idle_thread_count < job_count
            && state.thread_count - state.detached_thread_count < self.max_threads
        {
            let pool = Arc::clone(self);
            self.threads.spawn(self.name, move || pool.run_jobs())?;
            state.thread_count += 1;
        }
        Ok(())
    }

    fn run_jobs(self: &Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                CURRENT_POOL.set(Some(Arc::clone(self)));
                MutexGuard::unlocked(&mut state, || self.threads.catch_panic(job));
                if CURRENT_POOL.take().is_none() {
                    state.detached_thread_count -= 1;
                    if state.thread_count - state.detached_thread_count > self.max_threads {
                        break;
                    }
                }
                continue;
            }
            if state.is_stopped {
                break;
            }
            state.idle_thread_count += 1;
            let timed_out = self.job_queued.wait_for(&mut state, IDLE_TIMEOUT).timed_out();
            state.idle_thread_count -= 1;
            if timed_out && state.jobs.is_empty() {
                break;
            }
        }
        state.thread_count -= 1;
    }
}
