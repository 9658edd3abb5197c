//! The transitions into a queue: a publish, a move from another queue, or the end of a delay.

use super::QueueState;
use super::dedup::DedupKey;
use super::expiry_index::MessageTimes;
use crate::model::Overflow;
use crate::queue::delivery::MessageSummary;
use crate::queue::settings::Deduplication;
use crate::store::{DeadLetterReason, Entry, Position, SubLogId};
use crate::threads::Timestamp;

/// The highest `priority` that a quorum queue treats as normal. Any higher one is high.
const MAX_NORMAL_PRIORITY: u8 = 4;

/// Only a `Published` message can be rejected. For the others, the caller has checked the capacity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EnqueueOrigin {
    Published,
    /// Published in a transaction.
    Committed,
    /// A dead letter or a redriven message. It is never a duplicate.
    Moved,
    /// Its delay has elapsed. It was counted and deduplicated when it was published.
    DelayElapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EnqueueStatus {
    Queued,
    Duplicate,
    Rejected,
}

/// The status of an enqueue, and the log entries that the caller must journal if they are durable.
pub(in crate::queue) struct EnqueueResult {
    pub status: EnqueueStatus,
    pub position: Option<Position>,
    pub key_entry: Option<(Position, Entry)>,
}

impl QueueState {
    /// Whether `entry`, if published at `now`, would be ready instead of delayed or a duplicate.
    pub fn needs_capacity(&mut self, entry: &Entry, now: Timestamp) -> bool {
        entry.envelope.delay_millis().is_none()
            && !self.compute_dedup_key(entry).is_some_and(|key| self.is_duplicate(key, entry, now))
    }

    /// Whether [`Self::must_defer_publish`] is true of any entry.
    #[inline]
    pub(in crate::queue) fn may_defer_publishes(&self) -> bool {
        self.is_dedup_index_full() || self.is_dead_letter_backlog_full()
    }

    /// Whether publishing `entry` would add to an index that has reached the queue's share.
    pub fn must_defer_publish(&self, entry: &Entry) -> bool {
        self.log.corruption.is_none()
            && (self.is_dedup_index_full() && self.compute_dedup_key(entry).is_some()
                || self.is_dead_letter_backlog_full()
                    && self.settings.overflow != Overflow::Refuse
                    && !self.capacity().fits_in_limits(entry.envelope.body().len() as u64))
    }

    #[inline]
    pub(in crate::queue) fn enqueue(
        &mut self,
        entry: &Entry,
        origin: EnqueueOrigin,
        now: Timestamp,
    ) -> EnqueueResult {
        let is_new = matches!(origin, EnqueueOrigin::Published | EnqueueOrigin::Committed);
        // A due message reacquires the key that it had while it was delayed.
        let needs_key = is_new
            || origin == EnqueueOrigin::DelayElapsed
                && self.settings.deduplication == Some(Deduplication::WhileQueued);
        let key = if needs_key { self.compute_dedup_key(entry) } else { None };
        if is_new && key.is_some_and(|key| self.is_duplicate(key, entry, now)) {
            self.meter.counters_mut().duplicates += 1;
            return EnqueueResult { status: EnqueueStatus::Duplicate, position: None, key_entry: None };
        }
        let is_delayed = is_new && entry.envelope.delay_millis().is_some();
        if origin == EnqueueOrigin::Published
            && !self.capacity().accepts(1, entry.envelope.body().len() as u64)
            && (!is_delayed || self.log.corruption.is_some())
        {
            let position = self.dead_letter_rejected(entry);
            return EnqueueResult { status: EnqueueStatus::Rejected, position, key_entry: None };
        }
        let position = if is_delayed { self.push_delayed(entry) } else { self.push_ready(entry, now) };
        let key_entry =
            key.and_then(|key| self.dedup.insert(key, position, entry, &mut self.log, &self.settings));
        self.meter.counters_mut().published += u64::from(origin != EnqueueOrigin::DelayElapsed);
        self.last_active = now;
        EnqueueResult { status: EnqueueStatus::Queued, position: Some(position), key_entry }
    }

    #[inline]
    fn compute_dedup_key(&self, entry: &Entry) -> Option<DedupKey> {
        DedupKey::from_envelope(&entry.envelope, self.settings.deduplication?)
    }

    fn is_duplicate(&mut self, key: DedupKey, entry: &Entry, now: Timestamp) -> bool {
        self.dedup.expire_keys(&mut self.log, &self.settings, now);
        // A durable message is not a duplicate of one that a restart would lose.
        let is_durable = self.log.is_durable() && (entry.envelope.is_persistent() || self.settings.is_quorum);
        self.dedup.contains(key.to_persistent()) || !is_durable && self.dedup.contains(key.to_transient())
    }

    #[inline]
    fn push_ready(&mut self, entry: &Entry, now: Timestamp) -> Position {
        let position = self.log.push(self.select_sub_log(entry), entry);
        if self.ready.length().count == 0 {
            // After a restart, messages that wait for a retry can still be ahead of the cursor.
            if self.retries.is_empty() {
                self.expiry.reset_own_ttls();
            }
            self.expiry.set_head_times(MessageTimes::new(position, entry));
            if self.usable_credit() > 0 {
                self.expiry.start_grace_period(now);
            } else {
                self.expiry.end_grace_period();
            }
        }
        self.expiry.extend_grace_period(entry.enqueued_at);
        self.ready.increase_length(1, entry.envelope.body().len() as u64);
        self.expiry.record_append(position, entry.deadline(position.sub_log()));
        position
    }

    fn push_delayed(&mut self, entry: &Entry) -> Position {
        let position = self.log.push(SubLogId::DELAYED, entry);
        self.delays.insert(position, entry.deadline(SubLogId::DELAYED));
        position
    }

    /// Stores a rejected message as a dead letter, if `overflow` is `reject-publish-dlx`.
    fn dead_letter_rejected(&mut self, entry: &Entry) -> Option<Position> {
        if self.settings.overflow != Overflow::RefuseAndDeadLetter
            || self.settings.dead_letter_exchange.is_none()
            || self.log.corruption.is_some()
        {
            return None;
        }
        let position = self.log.push(self.select_sub_log(entry), entry);
        self.mark_dead_letter(position, MessageSummary::new(&entry.envelope), DeadLetterReason::Overflowed);
        Some(position)
    }

    #[inline]
    fn select_sub_log(&self, entry: &Entry) -> SubLogId {
        let get_priority = || entry.envelope.properties().priority().unwrap_or(0);
        SubLogId::for_priority(match self.settings.max_priority {
            0 if self.settings.is_quorum => u8::from(get_priority() > MAX_NORMAL_PRIORITY),
            0 => 0,
            max => get_priority().min(max),
        })
    }
}
