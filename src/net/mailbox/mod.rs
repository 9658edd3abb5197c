//! Runs one connection's requests in order, one at a time, on any free worker.
//!
//! A connection that must wait is suspended; its worker never blocks.

mod handler;
#[cfg(test)]
mod model_test;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) use self::handler::{Handler, Step};
use crate::memory::{Account, MemoryBudget, MemoryCategory, Reservation};
use crate::threads::ThreadPool;

const DEFAULT_LIMIT_BYTES: usize = 1024 * 1024;
/// The limit while other connections hold half of the [`MemoryBudget`]. It is enough to read the
/// acks behind a few deferred publishes.
const LOW_MEMORY_LIMIT_BYTES: usize = 32 * 1024;
/// The bytes of each mailbox that are not reserved from the budget, so that mailboxes at
/// `LOW_MEMORY_LIMIT_BYTES` cannot exhaust it.
const UNRESERVED_BYTES: usize = 2 * LOW_MEMORY_LIMIT_BYTES;
/// A batch ends after this many requests or bytes, so that other connections get the worker.
const MAX_BATCH_REQUESTS: usize = 256;
const MAX_BATCH_BYTES: usize = 256 * 1024;
/// An empty queue keeps this capacity, so that one request at a time needs no allocation.
const RETAINED_REQUEST_CAPACITY: usize = 4;
/// How long deferred requests are kept after the peer has disconnected.
const DEFERRED_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The request queue of one connection. After it is dropped, the requests that are not deferred still run,
/// and then the handler is dropped.
pub(crate) struct Mailbox<H: Handler>(Arc<Shared<H>>);

/// Wakes or stops a mailbox from any thread, under any lock. It does not keep the mailbox alive.
#[derive(Clone)]
pub(crate) struct Waker(Weak<dyn Signal>);

/// Where a group of mailboxes is charged while requests are deferred for a cause within that group. Such a wait
/// can be indefinite, and in the broker's budget it would block the large messages of all other connections.
pub(crate) struct DeferralBudget {
    pub budget: MemoryBudget,
    /// Whether requests that are deferred now wait for such a cause. It must not block.
    pub is_cause_local: Box<dyn Fn() -> bool + Send>,
}

struct Deferral {
    budget: DeferralBudget,
    reservation: Reservation,
    /// Whether this reservation covers the requests, instead of the mailbox's own.
    is_charged: bool,
}

struct Shared<H: Handler> {
    workers: ThreadPool,
    blocking_pool: ThreadPool,
    state: Mutex<State<H>>,
    changed: Condvar,
}

/// A request and its size in bytes.
type SizedRequest<H> = (<H as Handler>::Request, usize);

struct State<H: Handler> {
    queued: VecDeque<SizedRequest<H>>,
    /// The size of all requests that are queued, deferred or being handled.
    bytes: usize,
    reservation: Reservation,
    deferral: Option<Deferral>,
    limit_bytes: usize,
    /// `None` before the start, after the end, and while a batch is running.
    runner: Option<Box<Runner<H>>>,
    is_scheduled: bool,
    signals: Signals,
}

#[derive(Default)]
struct Signals {
    woken: bool,
    notified: bool,
    /// The reader has been blocked on this mailbox's limit for a long time.
    stalled: bool,
    /// The reader has been blocked on the shared memory budget for a long time.
    budget_starved: bool,
    /// No more requests will be pushed.
    closed: bool,
    /// The [`Mailbox`] has been dropped, so nothing waits for deferred requests.
    abandoned: bool,
    stopped: bool,
    /// The handler has been dropped.
    ended: bool,
}

/// The state that only the thread running the current batch accesses.
struct Runner<H: Handler> {
    handler: H,
    deferred: VecDeque<SizedRequest<H>>,
    ready: VecDeque<SizedRequest<H>>,
    /// The last field, so that `ended` is set after the handler has been dropped, even during a panic.
    _end_guard: EndGuard,
}

struct EndGuard(Waker);

trait Signal: Send + Sync {
    fn signal(self: Arc<Self>, set_signal: fn(&mut Signals));
}

impl<H: Handler> Mailbox<H> {
    pub fn new(workers: &ThreadPool, blocking_pool: &ThreadPool, memory_budget: &MemoryBudget) -> Self {
        let state = State {
            queued: VecDeque::new(),
            bytes: 0,
            reservation: memory_budget.create_reservation(MemoryCategory::Requests),
            deferral: None,
            limit_bytes: DEFAULT_LIMIT_BYTES,
            runner: None,
            is_scheduled: false,
            signals: Signals::default(),
        };
        Self(Arc::new(Shared {
            workers: workers.clone(),
            blocking_pool: blocking_pool.clone(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }))
    }

    pub fn waker(&self) -> Waker {
        Waker(Arc::<Shared<H>>::downgrade(&self.0))
    }

    /// Call it before [`Self::start`].
    pub fn set_deferral_budget(&self, budget: DeferralBudget) {
        let reservation = budget.budget.create_reservation(MemoryCategory::Requests);
        self.0.state.lock().deferral = Some(Deferral { budget, reservation, is_charged: false });
    }

    pub(super) fn get_deferral_account(&self) -> Option<Arc<Account>> {
        let state = self.0.state.lock();
        Some(Arc::clone(state.deferral.as_ref()?.budget.budget.account(MemoryCategory::Requests)))
    }

    /// Sets the handler and starts running requests. Call it once.
    pub fn start(&self, handler: H) {
        let mut state = self.0.state.lock();
        state.runner = Some(Box::new(Runner {
            handler,
            deferred: VecDeque::new(),
            ready: VecDeque::new(),
            _end_guard: EndGuard(self.waker()),
        }));
        self.0.schedule(state);
    }

    /// Queues `requests`, each with its heap size in bytes. Never blocks: callers apply backpressure with a
    /// [`ReadThrottle`](super::ReadThrottle). Returns false, and drops them, if the mailbox has stopped.
    pub fn push(&self, requests: impl IntoIterator<Item = (H::Request, usize)>) -> bool {
        let mut state = self.0.state.lock();
        if state.signals.stopped {
            return false;
        }
        for (request, heap_bytes) in requests {
            let bytes = heap_bytes + size_of::<SizedRequest<H>>();
            state.bytes += bytes;
            state.queued.push_back((request, bytes));
        }
        state.update_reservation();
        self.0.schedule(state);
        true
    }

    /// Sets the limit to `DEFAULT_LIMIT_BYTES` plus `extra_bytes`.
    pub fn raise_limit(&self, extra_bytes: usize) {
        self.0.state.lock().limit_bytes = DEFAULT_LIMIT_BYTES.saturating_add(extra_bytes);
    }

    /// Blocks until the mailbox has capacity or has stopped. Returns false if `deadline` passes first.
    pub(super) fn wait_for_capacity(&self, deadline: Instant) -> bool {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_until(&mut state, |state| state.is_full(), deadline);
        !state.is_full()
    }

    /// Blocks until a started mailbox has run its requests and dropped its handler. Requests that stay
    /// deferred for `DEFERRED_REQUEST_TIMEOUT` are dropped.
    pub fn finish(&self) {
        self.waker().signal(|signals| signals.closed = true);
        let mut state = self.0.state.lock();
        while !state.signals.ended {
            let is_suspended = |state: &State<H>| !state.is_scheduled && state.runner.is_some();
            let should_drop_handler = (is_suspended(&state) && state.signals.stopped)
                || self.0.changed.wait_for(&mut state, DEFERRED_REQUEST_TIMEOUT).timed_out();
            if should_drop_handler && is_suspended(&state) {
                let runner = state.runner.take();
                MutexGuard::unlocked(&mut state, || drop(runner));
            }
        }
    }

    pub(super) fn report_stall(&self) {
        self.waker().signal(|signals| signals.stalled = true);
    }

    pub(super) fn report_budget_starvation(&self) {
        self.waker().signal(|signals| signals.budget_starved = true);
    }
}

impl<H: Handler> Drop for Mailbox<H> {
    fn drop(&mut self) {
        self.waker().signal(|signals| signals.abandoned = true);
    }
}

impl Waker {
    /// Schedules a retry of the deferred requests.
    pub fn wake(&self) {
        self.signal(|signals| signals.woken = true);
    }

    /// Schedules a call of [`Handler::on_notify`].
    pub fn notify(&self) {
        self.signal(|signals| signals.notified = true);
    }

    /// Schedules dropping the handler and all remaining requests on a worker.
    pub fn stop(&self) {
        self.signal(|signals| signals.stopped = true);
    }

    fn signal(&self, set_signal: fn(&mut Signals)) {
        if let Some(mailbox) = self.0.upgrade() {
            mailbox.signal(set_signal);
        }
    }
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        self.0.signal(|signals| {
            signals.stopped = true;
            signals.ended = true;
        });
    }
}

impl<H: Handler> Signal for Shared<H> {
    fn signal(self: Arc<Self>, set_signal: fn(&mut Signals)) {
        let mut state = self.state.lock();
        set_signal(&mut state.signals);
        if state.signals.stopped {
            self.changed.notify_all();
        }
        self.schedule(state);
    }
}

impl<H: Handler> Shared<H> {
    /// Submits a batch to the workers if there is work and no batch is scheduled.
    fn schedule(self: &Arc<Self>, mut state: MutexGuard<'_, State<H>>) {
        if state.is_scheduled || !state.has_work() {
            return;
        }
        state.is_scheduled = true;
        drop(state);
        let shared = Arc::clone(self);
        if self.workers.submit(move || shared.run_batch()).is_err() {
            // The caller may hold the broker's locks, so dropping the handler is left to `finish`.
            let mut state = self.state.lock();
            state.is_scheduled = false;
            state.signals.stopped = true;
            self.changed.notify_all();
        }
    }

    fn run_batch(self: Arc<Self>) {
        let mut state = self.state.lock();
        let Some(mut runner) = state.runner.take() else { return };
        if mem::take(&mut state.signals.woken) && !runner.deferred.is_empty() {
            runner.handler.on_retry();
            runner.deferred.append(&mut runner.ready);
            runner.ready = mem::take(&mut runner.deferred);
        }
        if runner.ready.is_empty() {
            mem::swap(&mut runner.ready, &mut state.queued);
        }
        let reader_stalled = mem::take(&mut state.signals.stalled);
        let budget_starved = mem::take(&mut state.signals.budget_starved);
        let is_stalled = budget_starved || (reader_stalled && !runner.deferred.is_empty());
        let Signals { closed, abandoned, stopped, .. } = state.signals;
        let should_stop =
            stopped || (runner.ready.is_empty() && (abandoned || (closed && runner.deferred.is_empty())));
        let is_notified = !is_stalled && mem::take(&mut state.signals.notified);
        drop(state);

        let (step, freed_bytes) = if should_stop {
            (Step::Stop, 0)
        } else if is_stalled {
            (runner.handler.on_stall(), 0)
        } else if is_notified {
            (runner.handler.on_notify(), 0)
        } else {
            runner.handle_requests()
        };
        self.finish_batch(runner, step, freed_bytes);
    }

    fn finish_batch(self: Arc<Self>, mut runner: Box<Runner<H>>, step: Step<H>, freed_bytes: usize) {
        runner.handler.flush();
        match step {
            Step::Done => {}
            Step::Defer(request) => runner.deferred.push_back((request, 0)),
            Step::Wait(work) => {
                // If the pool rejects the job, dropping it drops `runner`, which ends the mailbox.
                let _ = self.blocking_pool.clone().submit(move || {
                    let step = work(&mut runner.handler);
                    self.finish_batch(runner, step, freed_bytes);
                });
                return;
            }
            Step::Stop => return,
        }
        if runner.ready.is_empty() {
            runner.ready.shrink_to(RETAINED_REQUEST_CAPACITY);
        }
        let mut state = self.state.lock();
        state.bytes -= freed_bytes;
        if let Some(deferral) = &mut state.deferral {
            deferral.is_charged = !runner.deferred.is_empty() && (deferral.budget.is_cause_local)();
        }
        state.update_reservation();
        state.runner = Some(runner);
        state.is_scheduled = false;
        self.changed.notify_all();
        self.schedule(state);
    }
}

impl<H: Handler> State<H> {
    fn is_full(&self) -> bool {
        let is_contended = self.reservation.is_contended()
            || self.deferral.as_ref().is_some_and(|deferral| deferral.reservation.is_contended());
        let limit_bytes = if is_contended { LOW_MEMORY_LIMIT_BYTES } else { self.limit_bytes };
        self.bytes >= limit_bytes && !self.signals.stopped
    }

    fn update_reservation(&mut self) {
        let bytes = self.bytes.saturating_sub(UNRESERVED_BYTES);
        let Some(deferral) = &mut self.deferral else { return self.reservation.resize(bytes) };
        let (charged, released) = if deferral.is_charged {
            (&mut deferral.reservation, &mut self.reservation)
        } else {
            (&mut self.reservation, &mut deferral.reservation)
        };
        // In this order, so that a reader never finds the bytes in neither account.
        charged.resize(bytes);
        released.resize(0);
    }

    fn has_work(&self) -> bool {
        let Some(runner) = &self.runner else { return false };
        let signals = &self.signals;
        let has_signal =
            if runner.deferred.is_empty() { signals.closed } else { signals.woken || signals.stalled };
        has_signal
            || signals.notified
            || signals.budget_starved
            || signals.stopped
            || signals.abandoned
            || !self.queued.is_empty()
            || !runner.ready.is_empty()
    }
}

impl<H: Handler> Runner<H> {
    /// Handles one batch of requests. Returns the next step, and the size of the handled requests.
    fn handle_requests(&mut self) -> (Step<H>, usize) {
        let mut handled_count = 0;
        let mut freed_bytes = 0;
        while handled_count < MAX_BATCH_REQUESTS && freed_bytes < MAX_BATCH_BYTES {
            let Some((request, bytes)) = self.ready.pop_front() else { break };
            let can_run = self.deferred.is_empty() || self.handler.can_bypass_deferred(&request);
            let step = if can_run { self.handler.handle(request) } else { Step::Defer(request) };
            match step {
                Step::Done => {
                    handled_count += 1;
                    freed_bytes += bytes;
                }
                Step::Defer(request) => self.deferred.push_back((request, bytes)),
                step => return (step, freed_bytes + bytes),
            }
        }
        (Step::Done, freed_bytes)
    }
}
