//! A constant number of threads that receive jobs from one crossbeam channel.
//!
//! A thread whose job turns out to be long is detached, and a substitute receives jobs until that job ends.
//! A job that expects to be long detaches itself. The monitor detaches the others.
//!
//! Waking a thread costs more than most jobs do, so a job is left to a thread that is already awake if that is
//! expected to start it soon. The monitor wakes another thread if the expectation was wrong.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use parking_lot::{Condvar, Mutex, RwLock};
use slab::Slab;

use super::elastic_pool::ElasticPool;
use super::{Job, ThreadGroup, pool_stopped_error};
use crate::model::Result;

/// The monitor detaches a job that has run for an entire interval, if other jobs are queued.
const MONITOR_INTERVAL: Duration = Duration::from_millis(20);
const MAX_EXPECTED_WAIT: Duration = Duration::from_micros(200);

// The values of `Worker::status`.
const IDLE: u8 = 0;
const RUNNING: u8 = 1;
/// The job was already running at the monitor's last check.
const OBSERVED: u8 = 2;
const DETACHED: u8 = 3;

thread_local! {
    /// Set while the thread receives the jobs of a fixed pool.
    static CURRENT_WORKER: RefCell<Option<(Arc<Shared>, Arc<Worker>)>> = const { RefCell::new(None) };
}

/// When a job wakes an idle worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WakePolicy {
    Always,
    /// Only if it is expected to wait for more than `MAX_EXPECTED_WAIT` otherwise.
    WhenBehind,
}

/// Its threads exit when the channel is empty and disconnected: after [`Self::stop`] or a drop.
pub(super) struct FixedPool {
    /// `None` once stopped. Only [`Self::stop`] takes the write lock, so submitters never block each other.
    senders: RwLock<Option<Senders>>,
    shared: Arc<Shared>,
}

struct Senders {
    jobs: Sender<Job>,
    /// Dropping it stops the monitor.
    _monitor_guard: Sender<()>,
}

/// What the threads of one pool share.
struct Shared {
    jobs: Receiver<Job>,
    /// Idle workers wait here and not in the channel. Its `recv` spins, and its `send` wakes a receiver while it
    /// holds a lock, on which that receiver then sleeps a second time.
    has_work: Condvar,
    progress: Mutex<Progress>,
    wake_policy: WakePolicy,
    threads: ThreadGroup,
    /// Runs the monitor, and one substitute for each detached job, so it needs no limit of its own.
    substitutes: Arc<ElasticPool>,
    /// Includes the substitutes.
    workers: Mutex<Slab<Arc<Worker>>>,
    idle_worker_count: AtomicUsize,
    /// The monitor starts when no worker is idle or a job wakes none. It exits at the first check that finds an idle
    /// worker and no queued job.
    is_monitored: AtomicBool,
    monitor_stopped: Receiver<()>,
}

/// How fast the workers that are awake receive jobs.
#[derive(Default)]
struct Progress {
    /// When a worker last started a job or was woken. `None` if one has become idle since, in which case none may
    /// be left to receive the next job.
    started_at: Option<Instant>,
    last_job_duration: Duration,
}

impl Progress {
    /// Whether a worker is awake, and is expected to receive `queued_count` jobs within `MAX_EXPECTED_WAIT`.
    fn can_absorb(&self, queued_count: usize, now: Instant) -> bool {
        let queued_duration = self.last_job_duration.saturating_mul(queued_count as u32);
        self.started_at.is_some_and(|started_at| now - started_at + queued_duration < MAX_EXPECTED_WAIT)
    }
}

#[derive(Default)]
struct Worker {
    status: AtomicU8,
    /// The flag that stops its substitute. Set while the worker is detached, and locked when it becomes so.
    substitute_stop: Mutex<Option<Arc<AtomicBool>>>,
}

impl Shared {
    /// Runs jobs on the calling thread, until the pool stops or `is_stopped` is set.
    fn run_jobs(self: &Arc<Self>, is_stopped: &AtomicBool) {
        let worker = Arc::<Worker>::default();
        let key = self.workers.lock().insert(Arc::clone(&worker));
        CURRENT_WORKER.set(Some((Arc::clone(self), Arc::clone(&worker))));
        let mut job_duration = Duration::ZERO;
        while let Some((job, started_at)) = self.receive_job(is_stopped, job_duration) {
            worker.status.store(RUNNING, Relaxed);
            self.threads.catch_panic(job);
            job_duration = started_at.elapsed();
            if worker.status.swap(IDLE, SeqCst) == DETACHED
                && let Some(is_substitute_stopped) = worker.substitute_stop.lock().take()
            {
                is_substitute_stopped.store(true, SeqCst);
                self.wake_all_workers();
            }
        }
        CURRENT_WORKER.set(None);
        self.workers.lock().remove(key);
    }

    fn wake_all_workers(&self) {
        // A worker that has just found nothing to do holds the lock until it waits.
        drop(self.progress.lock());
        self.has_work.notify_all();
    }

    /// Makes sure that a worker will receive the queued jobs.
    fn request_worker(self: &Arc<Self>) {
        let now = Instant::now();
        let mut progress = self.progress.lock();
        if self.wake_policy == WakePolicy::WhenBehind && progress.can_absorb(self.jobs.len(), now) {
            drop(progress);
            if !self.is_monitored.load(SeqCst) {
                self.start_monitor();
            }
        } else {
            progress.started_at = Some(now);
            drop(progress);
            self.has_work.notify_one();
        }
    }

    /// Blocks until there is a job, and returns it with the current time.
    fn receive_job(
        self: &Arc<Self>,
        is_stopped: &AtomicBool,
        last_job_duration: Duration,
    ) -> Option<(Job, Instant)> {
        self.idle_worker_count.fetch_add(1, SeqCst);
        let mut progress = self.progress.lock();
        progress.last_job_duration = last_job_duration;
        let job = loop {
            progress.started_at = None;
            match (!is_stopped.load(SeqCst)).then(|| self.jobs.try_recv()) {
                Some(Err(TryRecvError::Empty)) => self.has_work.wait(&mut progress),
                result => break result.and_then(|received| received.ok()),
            }
        };
        let job = job.map(|job| (job, *progress.started_at.insert(Instant::now())));
        let queued_count = self.jobs.len();
        let is_behind = queued_count > 0
            && job.as_ref().is_none_or(|(_, started_at)| !progress.can_absorb(queued_count, *started_at));
        drop(progress);
        if is_behind {
            // The queued jobs may have been left to this thread.
            self.has_work.notify_one();
        }
        if self.idle_worker_count.fetch_sub(1, SeqCst) == 1 && !self.is_monitored.load(SeqCst) {
            self.start_monitor();
        }
        job
    }

    /// Does nothing unless the worker's status is `OBSERVED`.
    fn detach_worker(self: &Arc<Self>, worker: &Worker) {
        let mut substitute_stop = worker.substitute_stop.lock();
        if worker.status.compare_exchange(OBSERVED, DETACHED, SeqCst, SeqCst).is_ok() {
            *substitute_stop = Some(self.start_substitute());
        }
    }

    /// Returns the flag that stops the substitute.
    fn start_substitute(self: &Arc<Self>) -> Arc<AtomicBool> {
        let is_stopped = Arc::<AtomicBool>::default();
        let shared = Arc::clone(self);
        let flag = Arc::clone(&is_stopped);
        // Without a substitute, the other jobs wait for the remaining threads.
        let _ = self.substitutes.submit(Box::new(move || shared.run_jobs(&flag)));
        is_stopped
    }

    #[cold]
    fn start_monitor(self: &Arc<Self>) {
        let shared = Arc::clone(self);
        if !self.is_monitored.swap(true, SeqCst)
            && self.substitutes.submit(Box::new(move || shared.run_monitor())).is_err()
        {
            self.is_monitored.store(false, SeqCst);
        }
    }

    fn run_monitor(self: &Arc<Self>) {
        while self.monitor_stopped.recv_timeout(MONITOR_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if self.jobs.is_empty() || !self.has_work.notify_one() {
                self.detach_long_jobs();
            }
            if self.needs_monitor() {
                continue;
            }
            self.is_monitored.store(false, SeqCst);
            // A worker or a submitter may have found `is_monitored` still set.
            if !self.needs_monitor() || self.is_monitored.swap(true, SeqCst) {
                return;
            }
        }
    }

    fn needs_monitor(&self) -> bool {
        self.idle_worker_count.load(SeqCst) == 0 || !self.jobs.is_empty()
    }

    fn detach_long_jobs(self: &Arc<Self>) {
        for (_, worker) in &*self.workers.lock() {
            if !worker.mark_observed() && !self.jobs.is_empty() {
                self.detach_worker(worker);
            }
        }
    }
}

impl Worker {
    /// Returns whether it is running a job that was not observed before.
    fn mark_observed(&self) -> bool {
        self.status.compare_exchange(RUNNING, OBSERVED, SeqCst, SeqCst).is_ok()
    }
}

impl FixedPool {
    pub fn start(
        name: &'static str,
        threads: &ThreadGroup,
        thread_count: usize,
        wake_policy: WakePolicy,
    ) -> Result<Self> {
        let (job_sender, jobs) = crossbeam_channel::unbounded::<Job>();
        let (monitor_guard, monitor_stopped) = crossbeam_channel::bounded(0);
        let shared = Arc::new(Shared {
            jobs,
            has_work: Condvar::new(),
            progress: Mutex::default(),
            wake_policy,
            threads: threads.clone(),
            substitutes: Arc::new(ElasticPool::new(name, threads, usize::MAX)),
            workers: Mutex::default(),
            idle_worker_count: AtomicUsize::new(0),
            is_monitored: AtomicBool::new(false),
            monitor_stopped,
        });
        let senders = Senders { jobs: job_sender, _monitor_guard: monitor_guard };
        let pool = Self { senders: RwLock::new(Some(senders)), shared };
        for _ in 0..thread_count {
            let shared = Arc::clone(&pool.shared);
            threads.spawn(name, move || shared.run_jobs(&AtomicBool::new(false)))?;
        }
        Ok(pool)
    }

    #[cold]
    pub fn detach_current_worker() {
        CURRENT_WORKER.with_borrow(|current| {
            if let Some((shared, worker)) = current {
                worker.mark_observed();
                shared.detach_worker(worker);
            }
        });
    }

    pub fn submit(&self, job: Job) -> Result<()> {
        // A rejected job is dropped after the lock is released, because its destructor may submit another.
        let result = match &*self.senders.read() {
            Some(senders) => senders.jobs.send(job).map_err(|error| error.into_inner()),
            None => Err(job),
        };
        self.shared.request_worker();
        result.map_err(|_rejected_job| pool_stopped_error())
    }

    #[cfg(feature = "http")]
    pub fn queued_job_count(&self) -> usize {
        self.shared.jobs.len()
    }

    pub fn stop(&self) {
        *self.senders.write() = None;
        self.shared.wake_all_workers();
        self.shared.substitutes.stop();
    }
}

impl Drop for FixedPool {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    /// Checks that one thread starts several jobs that each call `before_wait` and then block.
    fn check_blocking_jobs_start(before_wait: fn()) -> Result<()> {
        const JOB_COUNT: usize = 8;
        let threads = ThreadGroup::new(|message| panic!("{message}"));
        let pool = FixedPool::start("test", &threads, 1, WakePolicy::WhenBehind)?;
        let (release_sender, release_receiver) = crossbeam_channel::unbounded::<()>();
        let (start_sender, start_receiver) = crossbeam_channel::unbounded();
        for _ in 0..JOB_COUNT {
            let (release_receiver, start_sender) = (release_receiver.clone(), start_sender.clone());
            pool.submit(Box::new(move || {
                start_sender.send(()).unwrap();
                before_wait();
                release_receiver.recv().unwrap_err();
            }))?;
        }
        for _ in 0..JOB_COUNT {
            assert_eq!(start_receiver.recv_timeout(TIMEOUT), Ok(()));
        }
        drop(release_sender);
        let deadline = Instant::now() + TIMEOUT;
        while pool.shared.is_monitored.load(SeqCst) || pool.shared.workers.lock().len() > 1 {
            assert!(Instant::now() < deadline, "an idle pool still has a monitor or a substitute");
            std::thread::sleep(Duration::from_millis(1));
        }
        pool.stop();
        threads.join_all();
        Ok(())
    }

    #[test]
    fn monitor_does_not_start_while_a_worker_is_idle() -> Result<()> {
        let threads = ThreadGroup::new(|message| panic!("{message}"));
        let pool = FixedPool::start("test", &threads, 2, WakePolicy::WhenBehind)?;
        let deadline = Instant::now() + TIMEOUT;
        while pool.shared.idle_worker_count.load(SeqCst) < 2 {
            assert!(Instant::now() < deadline, "the workers have not started");
            std::thread::yield_now();
        }
        let (sender, receiver) = crossbeam_channel::unbounded();
        let shared = Arc::clone(&pool.shared);
        pool.submit(Box::new(move || sender.send(shared.is_monitored.load(SeqCst)).unwrap()))?;
        assert_eq!(receiver.recv_timeout(TIMEOUT), Ok(false));
        pool.stop();
        threads.join_all();
        Ok(())
    }

    #[test]
    fn job_that_woke_no_worker_runs_while_an_earlier_job_blocks() -> Result<()> {
        let threads = ThreadGroup::new(|message| panic!("{message}"));
        let pool = Arc::new(FixedPool::start("test", &threads, 2, WakePolicy::WhenBehind)?);
        let (result_sender, result_receiver) = crossbeam_channel::unbounded();
        for _ in 0..5 {
            let (inner_pool, result_sender) = (Arc::clone(&pool), result_sender.clone());
            pool.submit(Box::new(move || {
                let (sender, receiver) = crossbeam_channel::unbounded();
                inner_pool.submit(Box::new(move || sender.send(()).unwrap())).unwrap();
                result_sender.send(receiver.recv_timeout(TIMEOUT)).unwrap();
            }))?;
            assert_eq!(result_receiver.recv().unwrap(), Ok(()));
        }
        pool.stop();
        threads.join_all();
        Ok(())
    }

    #[test]
    fn another_worker_is_needed_for_a_long_or_slow_queue() {
        let now = Instant::now();
        let progress = Progress { started_at: Some(now), last_job_duration: MAX_EXPECTED_WAIT / 10 };
        assert!(progress.can_absorb(9, now));
        assert!(!progress.can_absorb(10, now));
        assert!(!progress.can_absorb(1, now + MAX_EXPECTED_WAIT));
        assert!(!Progress::default().can_absorb(1, now));
    }

    #[test]
    fn detached_jobs_do_not_delay_other_jobs() -> Result<()> {
        check_blocking_jobs_start(FixedPool::detach_current_worker)
    }

    #[test]
    fn monitor_detaches_long_jobs_and_exits_when_idle() -> Result<()> {
        check_blocking_jobs_start(|| ())
    }
}
