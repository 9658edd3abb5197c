//! The jobs that a worker has received and not yet settled, which its threads share.
//!
//! The mutex precedes the connection's locks. No delivery is settled or dropped under it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::client::handles::Delivery;

pub(crate) struct WorkerState {
    pub(super) concurrency: usize,
    jobs: Mutex<JobTable>,
    /// Set under the mutex, so that no waiter misses it.
    is_stopping: AtomicBool,
    /// Wakes a handler thread.
    job_available: Condvar,
    /// Wakes an idle monitor.
    job_received: Condvar,
    /// Notified when the shutdown begins, and when the last running job finishes after that.
    shutdown_progressed: Condvar,
}

struct JobTable {
    /// Received, and waiting for a handler thread.
    pending: VecDeque<Delivery>,
    /// One slot for each handler thread.
    running: Vec<Option<Arc<Delivery>>>,
    running_count: usize,
    /// The jobs that have started since the last [`WorkerState::take_sample`].
    started_count: usize,
}

/// The worker's load when it is sampled.
pub(super) struct LoadSample {
    /// Since the previous sample.
    pub started_count: usize,
    pub pending_count: usize,
    pub running_count: usize,
}

impl WorkerState {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            jobs: Mutex::new(JobTable {
                pending: VecDeque::new(),
                running: vec![None; concurrency],
                running_count: 0,
                started_count: 0,
            }),
            is_stopping: AtomicBool::new(false),
            job_available: Condvar::new(),
            job_received: Condvar::new(),
            shutdown_progressed: Condvar::new(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Begins the shutdown: no job starts after this call. Does not block.
    pub fn request_stop(&self) {
        let _guard = self.jobs.lock();
        self.is_stopping.store(true, Ordering::Relaxed);
        self.job_available.notify_all();
        self.job_received.notify_all();
        self.shutdown_progressed.notify_all();
    }

    /// Queues `deliveries` for the handler threads, or releases them if the shutdown has begun.
    pub(super) fn push_jobs(&self, deliveries: Vec<Delivery>) {
        let mut jobs = self.jobs.lock();
        if self.is_stopping() {
            drop(jobs);
            release_deliveries(deliveries);
            return;
        }
        jobs.pending.extend(deliveries);
        drop(jobs);
        self.job_available.notify_one();
        self.job_received.notify_one();
    }

    /// Blocks for a job, and records it in the slot. Returns `None` once the shutdown has begun.
    pub(super) fn start_job(&self, slot_index: usize) -> Option<Arc<Delivery>> {
        let mut jobs = self.jobs.lock();
        let mut was_woken = false;
        while jobs.pending.is_empty() && !self.is_stopping() {
            self.job_available.wait(&mut jobs);
            was_woken = true;
        }
        if self.is_stopping() {
            return None;
        }
        let delivery = Arc::new(jobs.pending.pop_front()?);
        jobs.running[slot_index] = Some(Arc::clone(&delivery));
        jobs.running_count += 1;
        jobs.started_count += 1;
        // Each woken thread wakes the next, so a batch of fast jobs does not wake them all.
        let should_wake_next = was_woken && !jobs.pending.is_empty();
        drop(jobs);
        if should_wake_next {
            self.job_available.notify_one();
        }
        Some(delivery)
    }

    /// Clears the slot, and returns the delivery that [`Self::start_job`] shared with it.
    pub(super) fn finish_job(&self, slot_index: usize, delivery: Arc<Delivery>) -> Delivery {
        let mut jobs = self.jobs.lock();
        jobs.running[slot_index] = None;
        jobs.running_count -= 1;
        if jobs.running_count == 0 && self.is_stopping() {
            self.shutdown_progressed.notify_all();
        }
        Arc::into_inner(delivery).expect("only the slot shares a running job's delivery")
    }

    /// Blocks until the worker has a job or its shutdown has begun.
    pub(super) fn wait_while_idle(&self) {
        let is_idle =
            |jobs: &mut JobTable| jobs.running_count == 0 && jobs.pending.is_empty() && !self.is_stopping();
        self.job_received.wait_while(&mut self.jobs.lock(), is_idle);
    }

    /// Blocks until the shutdown has begun, or until `deadline`.
    pub(super) fn wait_for_stop_request(&self, deadline: Instant) {
        self.shutdown_progressed.wait_while_until(&mut self.jobs.lock(), |_| !self.is_stopping(), deadline);
    }

    /// During the shutdown, blocks until no job is running or until `deadline`. Returns the quoted ids of
    /// the jobs that are still running.
    pub(super) fn wait_for_running_jobs(&self, deadline: Instant) -> Vec<String> {
        let mut jobs = self.jobs.lock();
        self.shutdown_progressed.wait_while_until(&mut jobs, |jobs| jobs.running_count > 0, deadline);
        jobs.running.iter().flatten().map(|delivery| delivery.format_id()).collect()
    }

    pub(super) fn take_sample(&self) -> LoadSample {
        let mut jobs = self.jobs.lock();
        LoadSample {
            started_count: mem::take(&mut jobs.started_count),
            pending_count: jobs.pending.len(),
            running_count: jobs.running_count,
        }
    }

    /// Sets the ack deadline of every running and pending job to `timeout` from now.
    pub(super) fn extend_deadlines(&self, timeout: Duration) {
        let jobs = self.jobs.lock();
        for delivery in jobs.running.iter().flatten().map(Arc::as_ref).chain(&jobs.pending) {
            // This fails only if the broker has already requeued the job.
            let _ = delivery.queue_extension(timeout);
        }
    }

    /// Releases the newest pending jobs, until the worker has at most `prefetch` unsettled ones.
    pub(super) fn release_excess_jobs(&self, prefetch: usize) {
        let mut jobs = self.jobs.lock();
        // The jobs of a lost connection use no prefetch. Their replacements would be redelivered at once.
        let running_count = jobs.running.iter().flatten().filter(|delivery| !delivery.is_stale()).count();
        let stale_count = jobs.pending.iter().take_while(|delivery| delivery.is_stale()).count();
        let retained_count = (stale_count + prefetch.saturating_sub(running_count)).min(jobs.pending.len());
        let excess = jobs.pending.split_off(retained_count);
        drop(jobs);
        release_deliveries(excess);
    }

    pub(super) fn release_pending_jobs(&self) {
        let pending = mem::take(&mut self.jobs.lock().pending);
        release_deliveries(pending);
    }
}

fn release_deliveries(deliveries: impl IntoIterator<Item = Delivery>) {
    for delivery in deliveries {
        // This fails only if the channel or the connection has ended, which requeues the job too.
        let _ = delivery.release();
    }
}
