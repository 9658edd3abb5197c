//! Rate-limited logging of discarded dead letters.

use parking_lot::Mutex;

use crate::model::format_count;
use crate::threads::Timestamp;

/// The minimum interval between two log lines about one queue.
pub(crate) const DISCARD_LOG_INTERVAL_MILLIS: u64 = 10_000;
/// The maximum number of lines for all queues together in one such interval.
const MAX_LINES_PER_INTERVAL: u32 = 20;

/// Why a dead letter was discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DiscardCause {
    /// The queue has no dead-letter exchange. Holds the `x-death` reason.
    NoExchange(&'static str),
    Unroutable,
    Cycle,
    HeldLimit,
    Purged,
    QueueDeleted,
}

/// The discards of one queue that are not logged yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Discards {
    pub count: u64,
    pub last_cause: DiscardCause,
}

/// Accumulates one queue's discards between its log lines.
#[derive(Default)]
pub(super) struct DiscardBuffer {
    unlogged: Option<Discards>,
    /// The earliest time for the queue's next log line.
    log_at: Timestamp,
}

impl DiscardBuffer {
    pub fn add(&mut self, count: u64, cause: DiscardCause) {
        let count = count + self.unlogged.map_or(0, |discards| discards.count);
        self.unlogged = Some(Discards { count, last_cause: cause });
    }

    #[inline]
    pub fn next_log_at(&self) -> Timestamp {
        if self.unlogged.is_some() { self.log_at } else { Timestamp::NEVER }
    }

    pub fn take_if_due(&mut self, now: Timestamp) -> Option<Discards> {
        if now < self.next_log_at() {
            return None;
        }
        self.log_at = now.plus(DISCARD_LOG_INTERVAL_MILLIS);
        self.take()
    }

    pub fn take(&mut self) -> Option<Discards> {
        self.unlogged.take()
    }
}

/// The rate limit that all queues share.
#[derive(Default)]
pub(crate) struct DiscardLog(Mutex<Interval>);

#[derive(Default)]
struct Interval {
    ends_at: Timestamp,
    line_count: u32,
    /// Discards whose line was suppressed since the last line.
    suppressed_count: u64,
}

impl DiscardLog {
    /// Logs `discards`, or adds their count to the next line if the rate limit is reached.
    pub fn write(&self, vhost: &str, queue: &str, discards: Discards, now: Timestamp) {
        let mut interval = self.0.lock();
        if interval.ends_at <= now {
            interval.ends_at = now.plus(DISCARD_LOG_INTERVAL_MILLIS);
            interval.line_count = 0;
        }
        if interval.line_count == MAX_LINES_PER_INTERVAL {
            interval.suppressed_count += discards.count;
            return;
        }
        interval.line_count += 1;
        let suppressed = match std::mem::take(&mut interval.suppressed_count) {
            0 => String::new(),
            count => format!(" ({count} earlier discards in other queues were not logged)"),
        };
        drop(interval);

        let cause = match discards.last_cause {
            DiscardCause::NoExchange(reason) => {
                &format!("the queue has no dead-letter exchange (reason: {reason})")
            }
            DiscardCause::Unroutable => "its dead-letter exchange routes it to no queue",
            DiscardCause::Cycle => "dead-lettering it would form a cycle without a rejection",
            DiscardCause::HeldLimit => "the held dead letters exceed the queue's length limit",
            DiscardCause::Purged => "the queue was purged while it was held",
            DiscardCause::QueueDeleted => "the queue was deleted while it was held",
        };
        log::warn!(
            "queue {queue:?} in vhost {vhost:?} discarded {}, the last because {cause}{suppressed}",
            format_count(discards.count, "dead letter")
        );
    }
}
