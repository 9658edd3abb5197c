//! The state of a message that was requeued, or that is a dead letter and has not left its queue yet.

use crate::threads::Timestamp;

/// Why a message is a dead letter. The values are stored on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeadLetterReason {
    Rejected = 0,
    Expired = 1,
    Overflowed = 2,
    DeliveryLimit = 3,
    /// Rejected by a worker, so it is held if it has no target.
    JobFailed = 4,
}

impl DeadLetterReason {
    pub(super) fn from_code(code: u64) -> Option<Self> {
        let reasons = [Self::Rejected, Self::Expired, Self::Overflowed, Self::DeliveryLimit, Self::JobFailed];
        reasons.into_iter().find(|reason| *reason as u64 == code)
    }

    /// The `reason` field of `x-death`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected | Self::JobFailed => "rejected",
            Self::Expired => "expired",
            Self::Overflowed => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// The part of a dead letter's state that survives a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeadLetterMark {
    /// The order of dead-lettering within the queue. Zero for dead letters of data format 1, which
    /// length limits neither count nor discard.
    pub sequence: u64,
    pub reason: DeadLetterReason,
}

/// `count` is the number of failed deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RedeliveryState {
    /// It is not delivered again before `retry_at`.
    Requeued { count: u32, retry_at: Timestamp },
    /// The fields of a [`DeadLetterMark`], whose padding would make this type half as large again.
    DeadLetter { count: u32, sequence: u64, reason: DeadLetterReason },
}

impl Default for RedeliveryState {
    fn default() -> Self {
        Self::Requeued { count: 0, retry_at: Timestamp::default() }
    }
}

impl RedeliveryState {
    /// Decodes a requeue. Format 1 stores a dead letter as one whose `retry_at` is `u64::MAX` minus the reason.
    pub(super) fn from_stored_requeue(count: u32, retry_at: u64) -> Self {
        match DeadLetterReason::from_code(u64::MAX - retry_at) {
            Some(reason) => Self::DeadLetter { count, sequence: 0, reason },
            None => Self::Requeued { count, retry_at: Timestamp(retry_at) },
        }
    }

    pub fn with_mark(self, DeadLetterMark { sequence, reason }: DeadLetterMark) -> Self {
        Self::DeadLetter { count: self.count(), sequence, reason }
    }

    #[inline]
    pub fn count(self) -> u32 {
        let (Self::Requeued { count, .. } | Self::DeadLetter { count, .. }) = self;
        count
    }

    /// Whether a delivery has returned to the queue. One that was not counted has a retry time.
    #[inline]
    pub fn was_requeued(self) -> bool {
        self.count() > 0
            || matches!(self, Self::Requeued { retry_at, .. } if retry_at != Timestamp::default())
    }

    /// The earliest time of redelivery.
    pub fn retry_at(self) -> Timestamp {
        match self {
            Self::Requeued { retry_at, .. } => retry_at,
            Self::DeadLetter { .. } => Timestamp::NEVER,
        }
    }

    pub fn dead_letter_mark(self) -> Option<DeadLetterMark> {
        let Self::DeadLetter { sequence, reason, .. } = self else { return None };
        Some(DeadLetterMark { sequence, reason })
    }
}
