//! The reasons for which a queue's messages wait. The broker's diagnosis describes them.

use std::sync::Weak;

use crate::model::Severity;
use crate::queue::consumer::DeliverySink;
use crate::store::{Log, Position};
use crate::threads::Timestamp;

/// How long a queue or a consumer with messages must make no progress to be reported.
pub(super) const STALL_MILLIS: u64 = 60_000;
/// The delivery count from which a message that is requeued without a back-off is reported.
const POISON_DELIVERY_COUNT: u32 = 5;

/// Drop it under no queue's lock once its sink has been upgraded.
#[derive(Clone)]
pub(crate) enum Symptom {
    Corrupt {
        error: String,
    },
    HeldDeadLetters {
        count: u64,
        target: &'static str,
    },
    PoisonMessage {
        delivery_count: u32,
    },
    /// Describes the hung consumer with the most unacked deliveries.
    HungConsumer {
        sink: Weak<dyn DeliverySink>,
        unacked_count: u64,
        idle_millis: u64,
        hung_count: u64,
    },
    Paused,
    RetryWait {
        ready_count: u64,
        retry_count: u64,
        due_in_millis: u64,
        is_prolonged: bool,
    },
    RateLimited {
        ready_count: u64,
    },
    Stalled {
        ready_count: u64,
        unacked_count: u64,
        idle_millis: u64,
    },
    NoConsumers {
        ready_count: u64,
    },
}

/// A consumer that has settled none of its unacked deliveries for `idle_millis`.
pub(in crate::queue) struct IdleConsumer<'a> {
    pub sink: &'a Weak<dyn DeliverySink>,
    pub unacked_count: u64,
    pub idle_millis: u64,
}

impl IdleConsumer<'_> {
    pub fn is_hung(&self) -> bool {
        self.idle_millis >= STALL_MILLIS
    }
}

impl Symptom {
    pub(in crate::queue) fn find_hung_consumer<'a>(
        consumers: impl Iterator<Item = IdleConsumer<'a>>,
    ) -> Option<Self> {
        let hung: Vec<_> = consumers.filter(IdleConsumer::is_hung).collect();
        let &IdleConsumer { sink, unacked_count, idle_millis } =
            hung.iter().max_by_key(|consumer| consumer.unacked_count)?;
        Some(Self::HungConsumer {
            sink: sink.clone(),
            unacked_count,
            idle_millis,
            hung_count: hung.len() as u64,
        })
    }

    pub fn severity(&self) -> Severity {
        match self {
            Self::Corrupt { .. } | Self::HeldDeadLetters { .. } | Self::PoisonMessage { .. } => {
                Severity::Critical
            }
            Self::RetryWait { is_prolonged: false, .. } | Self::RateLimited { .. } => Severity::Info,
            _ => Severity::Warning,
        }
    }
}

/// What the symptoms need to know about a queue's past.
pub(super) struct ProgressTracker {
    /// When a message was last delivered or settled, or the queue last had none to deliver or settle.
    last_progress_at: Timestamp,
    last_repeat: Option<RepeatedRequeue>,
    /// The first message with requeues that its delivery count omits, and their number.
    uncounted: Option<(Position, u32)>,
}

#[derive(Clone, Copy)]
pub(super) struct RepeatedRequeue {
    pub position: Position,
    pub delivery_count: u32,
    pub requeued_at: Timestamp,
}

impl ProgressTracker {
    pub fn new(now: Timestamp) -> Self {
        Self { last_progress_at: now, last_repeat: None, uncounted: None }
    }

    #[inline]
    pub fn record_progress(&mut self, now: Timestamp) {
        self.last_progress_at = now;
    }

    /// Records a requeue without a back-off.
    #[inline]
    pub fn record_requeue(&mut self, position: Position, delivery_count: u32, now: Timestamp) {
        if delivery_count >= POISON_DELIVERY_COUNT {
            self.last_repeat = Some(RepeatedRequeue { position, delivery_count, requeued_at: now });
        }
    }

    /// Records a requeue without a back-off that has not increased the delivery count. Only the first such message
    /// in `log` is tracked.
    pub fn record_uncounted_requeue(&mut self, position: Position, log: &Log, now: Timestamp) {
        let count = match self.uncounted {
            Some((tracked, count)) if tracked == position => count.saturating_add(1),
            Some((tracked, _)) if tracked < position && log.is_live(tracked) => return,
            _ => 1,
        };
        self.uncounted = Some((position, count));
        self.record_requeue(position, count, now);
    }

    pub fn compute_idle_millis(&self, now: Timestamp) -> u64 {
        now.0.saturating_sub(self.last_progress_at.0)
    }

    pub fn last_repeat(&self) -> Option<RepeatedRequeue> {
        self.last_repeat
    }
}
