//! Work that runs on a pool when it is requested, immediately or at a deadline.

use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::timer::{TimerKey, TimerTarget};
use super::{ThreadPool, Timer, Timestamp};

/// The delay before a task is submitted again after its pool failed to spawn a thread.
const SPAWN_RETRY_MILLIS: u64 = 100;

type Work = Box<dyn Fn(&BackgroundTask) + Send + Sync>;

/// Runs after each request, and never concurrently with itself. Requests that arrive before a run
/// starts are coalesced into it. Dropping the task cancels its deadline.
///
/// A request takes only the task's, the timer's and the pool's locks, so any other lock may be held.
pub(crate) struct BackgroundTask(Arc<TaskShared>);

struct TaskShared {
    timer: Timer,
    pool: ThreadPool,
    work: OnceLock<Work>,
    state: Mutex<TaskState>,
}

struct TaskState {
    /// Whether a job for this task is in the pool's queue or running.
    is_queued: bool,
    /// Whether a request has arrived since the last run started.
    is_requested: bool,
    deadline: Timestamp,
}

impl BackgroundTask {
    /// Creates a task that runs `work` on `pool`. `work` receives the task, to request its next run.
    pub fn new(timer: &Timer, pool: &ThreadPool, work: impl Fn(&Self) + Send + Sync + 'static) -> Self {
        let task = Self::unbound(timer, pool);
        task.set_work(Box::new(work));
        task
    }

    /// Creates a task for a field of the value that it works on. Call [`Self::bind`] before the first request.
    pub fn unbound(timer: &Timer, pool: &ThreadPool) -> Self {
        Self(Arc::new(TaskShared {
            timer: timer.clone(),
            pool: pool.clone(),
            work: OnceLock::new(),
            state: Mutex::new(TaskState {
                is_queued: false,
                is_requested: false,
                deadline: Timestamp::NEVER,
            }),
        }))
    }

    /// Makes each run call `work` with `owner`. The task holds only a weak reference to `owner`.
    pub fn bind<T: Send + Sync + 'static>(&self, owner: &Arc<T>, work: fn(&Arc<T>)) {
        let owner = Arc::downgrade(owner);
        self.set_work(Box::new(move |_task| {
            if let Some(owner) = owner.upgrade() {
                work(&owner);
            }
        }));
    }

    fn set_work(&self, work: Work) {
        assert!(self.0.work.set(work).is_ok(), "a background task is bound only once");
    }

    /// Requests a run as soon as the pool has a free thread.
    pub fn request(&self) {
        let mut state = self.0.state.lock();
        state.is_requested = true;
        let was_queued = mem::replace(&mut state.is_queued, true);
        drop(state);
        if !was_queued {
            self.enqueue();
        }
    }

    /// Requests a run at `deadline`. Only the earliest deadline is kept, so each run must request
    /// the later ones again.
    pub fn request_at(&self, deadline: Timestamp) {
        let mut state = self.0.state.lock();
        if deadline < state.deadline {
            let old_key = self.0.timer_key(mem::replace(&mut state.deadline, deadline));
            let target = Arc::<TaskShared>::downgrade(&self.0);
            self.0.timer.reschedule(old_key, self.0.timer_key(deadline), target);
        }
    }

    /// Requests a run after at least `delay_millis`.
    pub fn request_in(&self, delay_millis: u64) {
        self.request_at(self.0.timer.now().after(delay_millis));
    }

    fn enqueue(&self) {
        let task = Self(Arc::clone(&self.0));
        if self.0.pool.submit(move || task.run()).is_err() {
            self.0.state.lock().is_queued = false;
            self.request_in(SPAWN_RETRY_MILLIS);
        }
    }

    fn run(&self) {
        self.0.state.lock().is_requested = false;
        let work = self.0.work.get().expect("a background task is bound before its first request");
        work(self);
        let mut state = self.0.state.lock();
        state.is_queued = state.is_requested;
        if state.is_requested {
            drop(state);
            // A new job instead of a loop, so that a busy task does not starve the others in its pool.
            self.enqueue();
        }
    }
}

impl TaskShared {
    fn timer_key(&self, deadline: Timestamp) -> TimerKey {
        (deadline, std::ptr::from_ref(self).addr())
    }
}

impl TimerTarget for TaskShared {
    fn fire(self: Arc<Self>, deadline: Timestamp) {
        let mut state = self.state.lock();
        if state.deadline == deadline {
            state.deadline = Timestamp::NEVER;
        }
        drop(state);
        BackgroundTask(self).request();
    }
}

impl Drop for TaskShared {
    fn drop(&mut self) {
        let deadline = self.state.get_mut().deadline;
        if deadline != Timestamp::NEVER {
            self.timer.cancel(self.timer_key(deadline));
        }
    }
}
