//! Publish backpressure for one session: the broker's flow control, and throttling by congested queues.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use super::services::SessionServices;
use crate::broker::publish::PublishOutcome;
use crate::broker::sink::Sink;
use crate::broker::stall::WaitTracker;
use crate::model::Envelope;
use crate::store::{FlowStatus, FlowWaiter, PublisherKind, Store, is_large_envelope};
use crate::threads::{BackgroundTask, Executors, Timestamp};

/// A publisher to a congested queue pauses for one millisecond per this many bytes in its batch, up
/// to `MAX_THROTTLE_MILLIS`. A publisher of smaller batches is not the cause of the congestion.
const BYTES_PER_THROTTLE_MILLI: usize = 48 * 1024;
const MAX_THROTTLE_MILLIS: usize = 3;
/// How often a publish that waits for a queue's full index is attempted again.
const FULL_INDEX_RETRY_MILLIS: u64 = 100;

pub(in crate::broker) struct PublishFlow {
    pub waits: Arc<WaitTracker>,
    sink: Arc<dyn Sink>,
    store: Arc<Store>,
    executors: Arc<Executors>,
    is_waiting_for_flow_control: AtomicBool,
    /// See [`PublisherKind::CopyBacklogSource`].
    is_copy_backlog_source: AtomicBool,
    /// Whether the last batch stopped at a queue's full index.
    is_waiting_for_index: AtomicBool,
    /// The timestamp at which it may publish again, or zero.
    throttled_until: AtomicU64,
    resume_task: BackgroundTask,
}

impl PublishFlow {
    pub(super) fn new(sink: &Arc<dyn Sink>, services: &SessionServices) -> Self {
        let SessionServices { store, executors, stall_monitor, .. } = services;
        let resumed_sink = Arc::clone(sink);
        Self {
            waits: WaitTracker::new(stall_monitor, store, Some(Arc::clone(sink))),
            sink: Arc::clone(sink),
            store: Arc::clone(store),
            executors: Arc::clone(executors),
            is_waiting_for_flow_control: AtomicBool::new(false),
            is_copy_backlog_source: AtomicBool::new(false),
            is_waiting_for_index: AtomicBool::new(false),
            throttled_until: AtomicU64::new(0),
            resume_task: BackgroundTask::new(&executors.timer, &executors.workers, move |_task| {
                resumed_sink.resume_publishing();
            }),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.waits.is_blocked()
    }

    /// Whether the session may publish now. After `false`, [`Sink::resume_publishing`] follows.
    pub fn poll_publish(self: &Arc<Self>) -> bool {
        let throttled_until = self.throttled_until.load(Relaxed);
        if throttled_until != 0 && self.executors.now().0 < throttled_until {
            self.resume_task.request_at(Timestamp(throttled_until));
            return false;
        }
        self.throttled_until.store(0, Relaxed);

        let flow_control = &self.store.flow_control;
        let kind = if self.is_copy_backlog_source.load(Relaxed) {
            PublisherKind::CopyBacklogSource
        } else {
            PublisherKind::Regular
        };
        let status = flow_control.poll_publish(kind);
        // A failed broker lets publishes through, so that they fail instead of waiting forever.
        let is_allowed = status == FlowStatus::Ready || self.executors.health.check().is_err();
        self.waits.record_flow_status(status, kind);
        if !is_allowed && !self.is_waiting_for_flow_control.swap(true, SeqCst) {
            flow_control.add_waiter(Arc::downgrade(self) as Weak<dyn FlowWaiter>, kind);
        }
        if is_allowed {
            self.is_copy_backlog_source.store(false, Relaxed);
        }
        is_allowed
    }

    /// Schedules another attempt for the unprocessed messages of a batch, if it has any.
    #[inline]
    pub fn record_outcome(&self, outcome: &PublishOutcome) {
        if self.is_waiting_for_index.load(Relaxed) != outcome.is_index_full {
            self.is_waiting_for_index.store(outcome.is_index_full, Relaxed);
            if outcome.is_index_full {
                self.waits.start_index_wait();
            } else {
                self.waits.end_index_wait();
            }
        }
        if outcome.is_index_full {
            let retry_at = self.executors.now().plus(FULL_INDEX_RETRY_MILLIS);
            self.throttled_until.store(retry_at.0, Relaxed);
            self.resume_task.request_at(retry_at);
        } else if outcome.unprocessed_count > 0 {
            self.sink.resume_publishing();
        }
    }

    /// Unblocks the client after its deferred publishes were discarded.
    pub fn cancel_waits(&self) {
        self.waits.record_flow_status(FlowStatus::Ready, PublisherKind::Regular);
        self.record_outcome(&PublishOutcome::default());
    }

    /// Briefly delays the next publish, so that a congested queue can drain. Delivery from memory is
    /// so much cheaper than from disk that the publisher's throughput benefits too.
    ///
    /// If `batch` may have added to a copy backlog, the next publish waits for that too.
    pub fn throttle_after_batch(&self, batch: &[Envelope]) {
        if self.store.flow_control.has_copy_backlog() && batch.iter().any(is_large_envelope) {
            self.is_copy_backlog_source.store(true, Relaxed);
        }
        // Large messages cost far less per byte to deliver than small ones.
        let weigh_bytes = |bytes: usize| bytes.min(Envelope::MAX_SHARED_BYTES + bytes / 16);
        let weighted_bytes: usize = batch.iter().map(|message| weigh_bytes(message.as_bytes().len())).sum();
        let millis = (weighted_bytes / BYTES_PER_THROTTLE_MILLI).min(MAX_THROTTLE_MILLIS);
        self.throttled_until.store(self.executors.now().plus(millis as u64).0, Relaxed);
    }
}

impl FlowWaiter for PublishFlow {
    fn on_flow_changed(&self) {
        self.is_waiting_for_flow_control.store(false, SeqCst);
        self.sink.resume_publishing();
    }
}
