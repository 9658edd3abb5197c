//! One publisher's waits, and whether its client has been notified that it is blocked.
//!
//! A publish that does not wait takes no lock and reads no clock here. It updates atomics, and the monitor
//! times a wait from the first check that finds it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::cause::StallCause;
use super::monitor::{MonitoredPublisher, StallMonitor, WaitStatus};
use crate::broker::sink::Sink;
use crate::store::{CommitNumber, FlowStatus, PublisherKind, Store};
use crate::threads::Timestamp;

/// A wait of this length is a stall.
const STALL_THRESHOLD_MILLIS: u64 = 1000;

pub(in crate::broker) struct WaitTracker {
    monitor: Arc<StallMonitor>,
    store: Arc<Store>,
    /// `None` for a request without a connection.
    sink: Option<Arc<dyn Sink>>,
    /// Incremented at the start and at the end of each batch, so it is odd during one.
    enqueue_sequence: AtomicU64,
    /// The last commit that a confirm or a reply waits for.
    latest_commit: AtomicU64,
    /// Whether the last flow status was `Ready`.
    is_flow_ready: AtomicBool,
    is_monitored: AtomicBool,
    /// Notifications enter the sink under this lock, which keeps them in order.
    state: Mutex<WaitState>,
}

#[derive(Default)]
struct WaitState {
    /// `enqueue_sequence` at the last check, and the first check that found this value.
    checked_sequence: (u64, Timestamp),
    throttled_since: Option<(Timestamp, PublisherKind)>,
    /// Only one commit at a time is timed. Once that is fsynced, the latest one replaces it.
    sync_wait: Option<(CommitNumber, Timestamp)>,
    /// Blocks the publisher immediately, like an alarm.
    index_full_since: Option<Timestamp>,
    /// Blocks the publisher immediately, unlike a stall.
    alarm_reason: Option<&'static str>,
    stall_cause: Option<StallCause>,
    is_client_blocked: bool,
}

/// Ends the wait that [`WaitTracker::begin_enqueue`] started.
pub(in crate::broker) struct EnqueueGuard<'a> {
    enqueue_sequence: &'a AtomicU64,
}

impl WaitTracker {
    pub fn new(monitor: &Arc<StallMonitor>, store: &Arc<Store>, sink: Option<Arc<dyn Sink>>) -> Arc<Self> {
        Arc::new(Self {
            monitor: Arc::clone(monitor),
            store: Arc::clone(store),
            sink,
            enqueue_sequence: AtomicU64::new(0),
            latest_commit: AtomicU64::new(0),
            is_flow_ready: AtomicBool::new(true),
            is_monitored: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    pub fn is_blocked(&self) -> bool {
        self.state.lock().is_client_blocked
    }

    /// Records the result of polling the flow control as a publisher of `kind`, and notifies the client of
    /// the start or the end of an alarm.
    #[inline]
    pub fn record_flow_status(self: &Arc<Self>, status: FlowStatus, kind: PublisherKind) {
        if status != FlowStatus::Ready || !self.is_flow_ready.load(Relaxed) {
            self.update_flow_wait(status, kind);
        }
    }

    #[cold]
    fn update_flow_wait(self: &Arc<Self>, status: FlowStatus, kind: PublisherKind) {
        let mut state = self.state.lock();
        self.is_flow_ready.store(status == FlowStatus::Ready, Relaxed);
        state.alarm_reason = match status {
            FlowStatus::Blocked(reason) => Some(reason),
            FlowStatus::Ready | FlowStatus::Throttled => None,
        };
        if status == FlowStatus::Throttled {
            state.throttled_since.get_or_insert_with(|| (self.now(), kind));
            self.start_monitoring();
        } else {
            state.throttled_since = None;
        }
        self.notify_and_unlock(state);
    }

    /// Records that a batch stopped at a queue's full index, and notifies the client.
    pub fn start_index_wait(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.index_full_since = Some(self.now());
        self.start_monitoring();
        self.notify_and_unlock(state);
    }

    pub fn end_index_wait(&self) {
        let mut state = self.state.lock();
        state.index_full_since = None;
        state.stall_cause.take_if(|cause| *cause == StallCause::Index);
        self.notify_and_unlock(state);
    }

    /// Call it before locking the vhost for a batch. A publisher enqueues one batch at a time.
    #[inline]
    pub fn begin_enqueue(self: &Arc<Self>) -> EnqueueGuard<'_> {
        self.enqueue_sequence.fetch_add(1, SeqCst);
        self.start_monitoring();
        EnqueueGuard { enqueue_sequence: &self.enqueue_sequence }
    }

    /// Records that a confirm or a reply waits for `commit`, if any.
    #[inline]
    pub fn record_commit(self: &Arc<Self>, commit: Option<CommitNumber>) {
        let Some(commit) = commit else { return };
        self.latest_commit.store(commit.0, SeqCst);
        self.start_monitoring();
    }

    fn now(&self) -> Timestamp {
        self.monitor.executors.now()
    }

    #[inline]
    fn start_monitoring(self: &Arc<Self>) {
        if !self.is_monitored.load(SeqCst) && !self.is_monitored.swap(true, SeqCst) {
            self.monitor.add_publisher(Arc::downgrade(self) as Weak<dyn MonitoredPublisher>);
        }
    }

    fn notify_and_unlock(&self, mut state: MutexGuard<'_, WaitState>) {
        let cause = state.index_full_since.map(|_| StallCause::Index).or(state.stall_cause);
        let reason = state.alarm_reason.or(cause.map(StallCause::reason));
        if std::mem::replace(&mut state.is_client_blocked, reason.is_some()) != reason.is_some()
            && let Some(sink) = &self.sink
        {
            sink.notify_blocked(reason);
            drop(state);
            sink.flush();
        }
    }

    fn load_progress(&self) -> (u64, CommitNumber) {
        (self.enqueue_sequence.load(SeqCst), CommitNumber(self.latest_commit.load(SeqCst)))
    }

    /// Returns false if monitoring must continue, because the publisher has advanced past `checked_progress`
    /// and found `is_monitored` still set.
    fn try_stop_monitoring(&self, checked_progress: (u64, CommitNumber)) -> bool {
        self.is_monitored.store(false, SeqCst);
        self.load_progress() == checked_progress || self.is_monitored.swap(true, SeqCst)
    }

    /// Returns `None` if a publisher of `kind` is no longer throttled.
    fn find_throttle_cause(&self, kind: PublisherKind) -> Option<StallCause> {
        let flow_control = &self.store.flow_control;
        if flow_control.poll_publish(kind) != FlowStatus::Throttled {
            None
        } else if flow_control.is_journal_full() {
            Some(StallCause::Journal)
        } else if flow_control.poll_publish(PublisherKind::Regular) == FlowStatus::Throttled {
            Some(StallCause::Spill)
        } else {
            Some(StallCause::Fanout)
        }
    }
}

impl MonitoredPublisher for WaitTracker {
    fn check_waits(&self, now: Timestamp) -> WaitStatus {
        let mut state = self.state.lock();
        let progress @ (sequence, latest_commit) = self.load_progress();
        let has_published = sequence != state.checked_sequence.0;
        if has_published {
            state.checked_sequence = (sequence, now);
        }
        // A failed journal syncs no commit, and its waiters have received the error.
        let is_healthy = self.monitor.executors.health.check().is_ok();
        let mut sync_waits = state.sync_wait.into_iter().chain([(latest_commit, now)]);
        state.sync_wait = sync_waits.find(|(commit, _)| is_healthy && !self.store.journal.is_synced(*commit));
        let waits = [
            state.sync_wait.map(|(_, since)| (since, StallCause::Journal)),
            state.throttled_since.and_then(|(since, kind)| Some((since, self.find_throttle_cause(kind)?))),
            (sequence % 2 == 1).then_some((state.checked_sequence.1, StallCause::Topology)),
            state.index_full_since.map(|since| (since, StallCause::Index)),
        ];
        let longest_wait = waits.into_iter().flatten().min_by_key(|(since, _)| *since);
        let stall = longest_wait.filter(|(since, _)| since.plus(STALL_THRESHOLD_MILLIS) <= now);
        state.stall_cause = stall.map(|(_, cause)| cause);
        let status = match stall {
            Some((_, cause)) => WaitStatus::Stalled(cause),
            // An active publisher stays monitored, so that its batches do not reschedule the timer.
            None if longest_wait.is_none() && !has_published && self.try_stop_monitoring(progress) => {
                WaitStatus::Idle
            }
            None => WaitStatus::Active,
        };
        self.notify_and_unlock(state);
        status
    }
}

impl Drop for EnqueueGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.enqueue_sequence.store(self.enqueue_sequence.load(Relaxed) + 1, Relaxed);
    }
}
