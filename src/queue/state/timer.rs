//! Every reason for which a queue's maintenance task must run, and when.

use super::QueueState;
use super::pending_work::WorkKind;
use crate::threads::Timestamp;

/// The deadline of a timer that is already due.
const IMMEDIATELY: Timestamp = Timestamp(0);

#[derive(Clone, Copy)]
pub(super) enum QueueTimer {
    /// The backoff of a requeued message elapses.
    Retry,
    /// The `x-delay` of a message elapses.
    Delay,
    /// The rate limit permits the next delivery, for which a message and a consumer wait.
    RateLimit,
    /// A message may expire that is not at the head of its sub-log.
    ExpiryCheck,
    /// The head of a sub-log expires.
    HeadExpiry,
    /// A head must be read from disk to enforce a TTL or a length limit.
    UncachedHead,
    /// Messages must be read from disk for an expiry check or because their delay has elapsed.
    PendingWork,
    /// Dead letters wait for their first move attempt, or for a retry of it.
    DeadLetterMove,
    /// The oldest deduplication key leaves its window.
    DedupKeyExpiry,
    /// The queue has been unused for its `x-expires`.
    LeaseExpiry,
    /// The queue has capacity for a dead letter that another queue holds for it.
    WaitingSource,
    /// The queue is limited by its index share, which other queues may have increased since.
    IndexShareCheck,
    /// The log's buffers have drained and can be shrunk.
    ShrinkBuffers,
    /// The rate limit allows the next log line about discarded dead letters.
    DiscardLog,
    /// Corruption must be logged, and the consumers cancelled.
    CorruptionReport,
}

impl QueueTimer {
    /// The earliest deadline of all timers, or [`Timestamp::NEVER`].
    pub fn find_next_deadline(state: &QueueState) -> Timestamp {
        // This runs after every update. With constant variants, each `match` is resolved at compile time.
        let housekeeping = Self::ShrinkBuffers
            .get_deadline(state)
            .min(Self::DiscardLog.get_deadline(state))
            .min(Self::CorruptionReport.get_deadline(state));
        if state.log.corruption.is_some() {
            // A stopped queue neither moves nor expires messages.
            return housekeeping;
        }
        housekeeping
            .min(Self::find_next_message_deadline(state))
            .min(Self::RateLimit.get_deadline(state))
            .min(Self::HeadExpiry.get_deadline(state))
            .min(Self::UncachedHead.get_deadline(state))
            .min(Self::PendingWork.get_deadline(state))
            .min(Self::DeadLetterMove.get_deadline(state))
            .min(Self::DedupKeyExpiry.get_deadline(state))
            .min(Self::LeaseExpiry.get_deadline(state))
            .min(Self::WaitingSource.get_deadline(state))
            .min(Self::IndexShareCheck.get_deadline(state))
    }

    /// The earliest deadline of the timers that have an index entry for each message.
    #[inline]
    pub fn find_next_message_deadline(state: &QueueState) -> Timestamp {
        Self::Retry
            .get_deadline(state)
            .min(Self::Delay.get_deadline(state))
            .min(Self::ExpiryCheck.get_deadline(state))
    }

    #[inline(always)]
    fn get_deadline(self, state: &QueueState) -> Timestamp {
        let due_if = |condition| if condition { IMMEDIATELY } else { Timestamp::NEVER };
        match self {
            Self::Retry => state.retries.next_deadline(),
            Self::Delay if state.pending_work.is_full(WorkKind::DelayElapsed) => Timestamp::NEVER,
            Self::Delay => state.delays.next_deadline(),
            Self::RateLimit if state.scheduler.credit() == 0 || state.ready.length().count == 0 => {
                Timestamp::NEVER
            }
            Self::RateLimit => state.limiter.next_deadline(),
            Self::ExpiryCheck if !state.can_check_expiry() => Timestamp::NEVER,
            Self::ExpiryCheck => state.expiry.next_check_at(),
            Self::HeadExpiry => state.expiry.next_head_expiry(),
            Self::UncachedHead => due_if(state.find_uncached_head().is_some()),
            Self::PendingWork => due_if(state.has_pending_work()),
            Self::DeadLetterMove => due_if(state.dead_letters.first_pending_sequence().is_some()),
            Self::DedupKeyExpiry => state.dedup.next_expiry(&state.settings),
            Self::LeaseExpiry => state.lease_expires_at(),
            Self::WaitingSource => due_if(
                !state.waiting_sources.is_empty()
                    && state.waiting_sources.find_next(&state.capacity()).is_some(),
            ),
            Self::IndexShareCheck => state.check_share_at,
            Self::ShrinkBuffers => state.effect_tracker.shrink_at(),
            Self::DiscardLog => state.discards.next_log_at(),
            Self::CorruptionReport => due_if(state.log.corruption.is_some() && !state.is_corruption_reported),
        }
    }
}
