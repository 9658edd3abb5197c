//! A shared reference to a queue of either kind, with the operations that both kinds have.

use std::sync::{Arc, Weak};

use super::Queue;
use super::error::QueueError;
use super::history::HistorySnapshot;
use super::meter::{MessageCounts, Meter, QueueCounters};
use super::scheduler::ConsumerId;
use super::state::Symptom;
use super::stream::Stream;
use crate::model::{PeekPage, PeekSpec};
use crate::store::QueueId;
use crate::threads::Timestamp;

#[derive(Clone)]
pub(crate) enum QueueRef {
    /// A classic or quorum queue.
    Standard(Arc<Queue>),
    Stream(Arc<Stream>),
}

pub(crate) enum WeakQueueRef {
    Standard(Weak<Queue>),
    Stream(Weak<Stream>),
}

/// A queue's contribution to the broker's status.
#[derive(Default)]
pub(crate) struct QueueSummary {
    /// For a stream, the retained messages.
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    pub held: u64,
    pub consumer_count: usize,
    pub is_corrupt: bool,
    pub counters: QueueCounters,
    pub symptoms: Vec<Symptom>,
    pub deliver_rate: f64,
    pub deliver_for_ack_rate: f64,
    pub redeliver_rate: f64,
    pub ack_rate: f64,
    pub ready_rate: f64,
    pub unacked_rate: f64,
}

/// Evaluates `$body` with `$queue` bound to the [`Queue`] or the [`Stream`].
macro_rules! with_queue {
    ($reference:expr, |$queue:ident| $body:expr) => {
        match $reference {
            QueueRef::Standard($queue) => $body,
            QueueRef::Stream($queue) => $body,
        }
    };
}

impl QueueRef {
    #[inline]
    pub fn id(&self) -> QueueId {
        with_queue!(self, |queue| queue.id)
    }

    pub fn vhost(&self) -> &str {
        with_queue!(self, |queue| &queue.vhost)
    }

    pub fn name(&self) -> &str {
        with_queue!(self, |queue| &queue.name)
    }

    pub fn as_standard(&self) -> Option<&Arc<Queue>> {
        match self {
            Self::Standard(queue) => Some(queue),
            Self::Stream(_) => None,
        }
    }

    /// For an `operation` that removes messages, which a stream does not support.
    pub fn require_standard(&self, operation: &'static str) -> Result<&Arc<Queue>, QueueError> {
        self.as_standard()
            .ok_or_else(|| QueueError::UnsupportedByStream { operation, queue: self.name().to_owned() })
    }

    pub fn downgrade(&self) -> WeakQueueRef {
        match self {
            Self::Standard(queue) => WeakQueueRef::Standard(Arc::downgrade(queue)),
            Self::Stream(stream) => WeakQueueRef::Stream(Arc::downgrade(stream)),
        }
    }

    /// Schedules the timers of a new or recovered queue.
    pub fn start_maintenance(&self) {
        with_queue!(self, |queue| queue.start_maintenance());
    }

    /// Restarts the `x-expires` lease, which a stream does not have.
    pub fn renew_lease(&self) {
        if let Self::Standard(queue) = self {
            queue.update(|state| state.renew_lease());
        }
    }

    pub fn set_prefetch(&self, id: ConsumerId, prefetch: u32) {
        with_queue!(self, |queue| queue.update(|state| state.set_prefetch(id, prefetch)));
    }

    pub fn resume_consumer(&self, id: ConsumerId) {
        with_queue!(self, |queue| queue.update(|state| state.resume_consumer(id)));
    }

    /// As [`QueueGuard::offer_delivery`](super::QueueGuard::offer_delivery).
    pub fn offer_delivery(&self, id: ConsumerId) -> bool {
        with_queue!(self, |queue| queue.update(|state| state.offer_delivery(id)))
    }

    pub fn unsubscribe(&self, id: ConsumerId) {
        with_queue!(self, |queue| queue.update(|state| state.unsubscribe(id)));
    }

    /// Closes the queue without notifying its consumers.
    pub fn close(&self) {
        with_queue!(self, |queue| queue.update(|state| state.close()));
    }

    /// Blocks for disk reads.
    pub fn peek(&self, spec: &PeekSpec) -> Result<PeekPage, QueueError> {
        match self {
            Self::Standard(queue) => queue.browse().peek(spec),
            Self::Stream(stream) => stream.peek(spec),
        }
    }

    pub fn get_counters(&self) -> QueueCounters {
        with_queue!(self, |queue| queue.inspect(|state| state.counters()))
    }

    /// Brings the totals up to date with this queue, and frees its expired history.
    pub fn flush_history(&self) {
        with_queue!(self, |queue| queue.lock().flush_history());
    }

    pub fn read_history(&self) -> HistorySnapshot {
        with_queue!(self, |queue| queue.lock().read_history())
    }

    pub fn get_summary(&self) -> QueueSummary {
        match self {
            Self::Standard(queue) => queue.inspect(|state| {
                let depth = state.depth();
                QueueSummary {
                    ready: depth.ready,
                    unacked: depth.unacked,
                    delayed: depth.delayed,
                    held: depth.held,
                    consumer_count: state.scheduler().len(),
                    is_corrupt: state.corruption().is_some(),
                    symptoms: state.list_symptoms(state.now()),
                    ..QueueSummary::from_meter(state.meter(), state.count_messages(), state.now())
                }
            }),
            Self::Stream(stream) => stream.inspect(|state| QueueSummary {
                ready: state.message_count(),
                unacked: state.unacked_count(),
                consumer_count: state.consumer_count(),
                symptoms: state.list_symptoms(state.now()),
                is_corrupt: state.corruption().is_some(),
                ..QueueSummary::from_meter(state.meter(), state.count_messages(), state.now())
            }),
        }
    }
}

impl WeakQueueRef {
    pub fn upgrade(&self) -> Option<QueueRef> {
        match self {
            Self::Standard(queue) => queue.upgrade().map(QueueRef::Standard),
            Self::Stream(stream) => stream.upgrade().map(QueueRef::Stream),
        }
    }
}

impl QueueSummary {
    fn from_meter(meter: &Meter, counts: MessageCounts, now: Timestamp) -> Self {
        Self {
            counters: meter.counters(),
            deliver_rate: meter.measure_activity(now, |counters| counters.delivered).per_second,
            ack_rate: meter.measure_activity(now, |counters| counters.acked).per_second,
            deliver_for_ack_rate: meter
                .measure_activity(now, |counters| counters.delivered_for_ack)
                .per_second,
            redeliver_rate: meter.measure_activity(now, |counters| counters.redelivered).per_second,
            ready_rate: meter.measure_change(now, counts, |counts| counts.ready),
            unacked_rate: meter.measure_change(now, counts, |counts| counts.unacked),
            ..Self::default()
        }
    }
}
