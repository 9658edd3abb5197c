//! When a queue's messages expire.
//!
//! Messages normally expire in the order of their sub-log, so only each head is checked. An index
//! entry is needed only for a message that is behind the cursor, or that expires before one ahead
//! of it.

use std::collections::BTreeMap;

use super::bounded_deadline_set::{BoundedDeadlineSet, DueEntry};
use crate::queue::settings::QueueSettings;
use crate::store::{Entry, Log, Position, SubLogId};
use crate::threads::Timestamp;

/// How long a message that arrived while consumers had credit is exempt from expiry, so that the
/// dispatcher has time to wake.
const DISPATCH_GRACE_MILLIS: u64 = 250;

/// The timestamps that determine a message's age and expiry.
#[derive(Clone, Copy)]
pub(super) struct MessageTimes {
    pub position: Position,
    pub enqueued_at: Timestamp,
    /// From the message's `expiration` property.
    own_deadline: Timestamp,
}

impl MessageTimes {
    #[inline]
    pub fn new(position: Position, entry: &Entry) -> Self {
        Self { position, enqueued_at: entry.enqueued_at, own_deadline: entry.deadline(position.sub_log()) }
    }

    /// When a message of a priority sub-log expires, by its own TTL or the queue's.
    #[inline]
    pub fn compute_expiry(self, settings: &QueueSettings) -> Timestamp {
        let queue_ttl = settings.message_ttl_for(self.enqueued_at);
        queue_ttl.map_or(Timestamp::NEVER, |ttl| self.enqueued_at.after(ttl)).min(self.own_deadline)
    }
}

pub(super) struct ExpiryIndex {
    /// When to check which message. A stale entry is harmless, since the check recomputes the expiry.
    checks: BoundedDeadlineSet,
    /// The latest per-message deadline among the messages ahead of the cursors. The queue's TTL is
    /// excluded, because it expires messages in order and can change.
    latest_own_deadline: Timestamp,
    /// Whether any of those messages may have a TTL of its own.
    has_own_ttls: bool,
    /// The last known head of each sub-log, so that its body need not stay in memory.
    head_times: BTreeMap<SubLogId, MessageTimes>,
    /// The earliest expiry among the heads.
    next_head_expiry: Timestamp,
    /// When messages arrived in an empty queue whose consumers had credit, until they are dispatched.
    grace_started_at: Option<Timestamp>,
    /// Incremented when the queue's TTL changes, which invalidates the expiry in a delivery handle.
    ttl_version: u16,
}

impl ExpiryIndex {
    pub fn new() -> Self {
        Self {
            checks: BoundedDeadlineSet::new(),
            latest_own_deadline: Timestamp::default(),
            has_own_ttls: false,
            head_times: BTreeMap::new(),
            next_head_expiry: Timestamp::NEVER,
            grace_started_at: None,
            ttl_version: 0,
        }
    }

    /// The number of tree entries, for memory accounting.
    pub fn index_size(&self) -> usize {
        self.checks.index_size()
    }

    #[inline]
    pub fn set_max_entries(&mut self, max_entries: usize) {
        self.checks.set_max_entries(max_entries);
    }

    #[inline]
    pub fn prune_blocks(&mut self, log: &Log) {
        self.checks.prune_blocks(log);
    }

    pub fn has_own_ttls(&self) -> bool {
        self.has_own_ttls
    }

    pub fn ttl_version(&self) -> u16 {
        self.ttl_version
    }

    #[inline]
    pub fn next_check_at(&self) -> Timestamp {
        self.checks.next_deadline()
    }

    pub fn next_head_expiry(&self) -> Timestamp {
        self.next_head_expiry
    }

    #[inline]
    pub fn has_expired(&self, expires_at: Timestamp, now: Timestamp) -> bool {
        match self.grace_started_at {
            Some(started_at) if now < started_at.plus(DISPATCH_GRACE_MILLIS) => expires_at < started_at,
            _ => expires_at <= now,
        }
    }

    /// Records a message that was appended to a priority sub-log.
    #[inline]
    pub fn record_append(&mut self, position: Position, own_deadline: Timestamp) {
        self.has_own_ttls |= own_deadline != Timestamp::NEVER;
        if own_deadline < self.latest_own_deadline {
            self.checks.insert(own_deadline, position);
        } else {
            self.latest_own_deadline = own_deadline;
        }
    }

    /// Call only when no message is ahead of a cursor.
    pub fn reset_own_ttls(&mut self) {
        self.latest_own_deadline = Timestamp::default();
        self.has_own_ttls = false;
    }

    /// Schedules an immediate check of the messages that are not covered by a head check.
    pub fn record_ttl_change(&mut self, unordered: impl Iterator<Item = Position>) {
        self.ttl_version = self.ttl_version.wrapping_add(1);
        for position in unordered {
            self.checks.insert(Timestamp::default(), position);
        }
    }

    pub fn schedule_check(&mut self, position: Position, check_at: Timestamp) {
        self.checks.insert(check_at, position);
    }

    #[inline]
    pub fn cancel_checks(&mut self, position: Position, entry: &Entry, settings: &QueueSettings) {
        if self.checks.index_size() > 0 {
            let times = MessageTimes::new(position, entry);
            self.checks.remove(times.own_deadline, position);
            self.checks.remove(times.compute_expiry(settings), position);
        }
    }

    pub fn pop_due_check(&mut self, now: Timestamp) -> Option<DueEntry> {
        self.checks.pop_due(now)
    }

    /// Call only when no message is ready or waits for its retry.
    #[inline]
    pub fn clear_checks(&mut self) {
        if self.checks.index_size() > 0 {
            self.checks.clear();
        }
        self.reset_own_ttls();
    }

    pub fn get_head_times(&self, sub_log: SubLogId) -> Option<MessageTimes> {
        self.head_times.get(&sub_log).copied()
    }

    #[inline]
    pub fn set_head_times(&mut self, times: MessageTimes) {
        self.head_times.insert(times.position.sub_log(), times);
    }

    pub fn reset_head_expiry(&mut self) {
        self.next_head_expiry = Timestamp::NEVER;
    }

    pub fn record_head_expiry(&mut self, expires_at: Timestamp) {
        self.next_head_expiry = self.next_head_expiry.min(expires_at);
    }

    pub fn start_grace_period(&mut self, now: Timestamp) {
        self.grace_started_at = Some(now);
    }

    /// Makes the current grace period, if any, cover a message whose timestamp was taken before it
    /// was routed, which can be a clock tick before the period started.
    #[inline]
    pub fn extend_grace_period(&mut self, enqueued_at: Timestamp) {
        self.grace_started_at = self.grace_started_at.map(|started_at| started_at.min(enqueued_at));
    }

    pub fn end_grace_period(&mut self) {
        self.grace_started_at = None;
    }
}
