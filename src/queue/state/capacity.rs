//! A queue's length limits: `max_length`, `max_length_bytes` and `overflow`.

use super::dead_letter_backlog::DeadLetterBacklog;
use super::ready_index::ReadyIndex;
use crate::model::Overflow;
use crate::queue::length::Length;
use crate::queue::settings::QueueSettings;

/// The capacity that one dead letter needs in its target queue.
#[derive(Clone, Copy)]
pub(crate) struct CapacityRequest {
    pub body_bytes: u64,
    /// Whether only the target's ready messages count, because its held dead letters wait for the source.
    pub ignores_held: bool,
}

impl CapacityRequest {
    pub const SMALLEST: Self = Self { body_bytes: 0, ignores_held: true };
}

/// A read-only view that evaluates the length limits against a queue's current contents.
pub(crate) struct Capacity<'a> {
    pub(super) settings: &'a QueueSettings,
    pub(super) ready: &'a ReadyIndex,
    pub(super) dead_letters: &'a DeadLetterBacklog,
    /// How many ready messages the consumers are about to receive.
    pub(super) credit: u64,
    pub(super) is_corrupt: bool,
    /// Whether the queue has dead letters, and its cursors have stopped at its index share.
    pub(super) is_stopped_by_dead_letters: bool,
}

impl Capacity<'_> {
    /// Whether `count` more ready messages with `body_bytes` in total would all be accepted. Held
    /// dead letters count towards the limits.
    #[inline]
    pub fn accepts(&self, count: u64, body_bytes: u64) -> bool {
        self.accepts_with_held(Length { count, body_bytes }, self.dead_letters.held_length())
    }

    pub fn accepts_request(&self, request: CapacityRequest) -> bool {
        // Queues that wait for each other would deadlock, because no consumer can free capacity here.
        if request.ignores_held && self.is_stopped_by_dead_letters {
            return !self.is_corrupt;
        }
        let held = if request.ignores_held { Length::default() } else { self.dead_letters.held_length() };
        self.accepts_with_held(Length { count: 1, body_bytes: request.body_bytes }, held)
    }

    /// Whether one more ready message would neither be rejected nor cause another to be dropped.
    pub fn fits_in_limits(&self, body_bytes: u64) -> bool {
        let ready = self.ready.length();
        let length = Length { count: ready.count + 1, body_bytes: ready.body_bytes + body_bytes };
        !self.is_corrupt && !self.exceeds_limits(length)
    }

    /// Whether a body of `body_bytes` would be rejected even if the queue were empty.
    pub fn never_accepts(&self, body_bytes: u64) -> bool {
        self.settings.overflow != Overflow::DropOldest
            && self.settings.max_length_bytes.is_some_and(|max| body_bytes > max)
    }

    /// Approximately how much more the queue accepts before it rejects a message.
    pub(in crate::queue) fn estimate_free(&self) -> Length {
        let subtract = |limit: Option<u64>, used| match limit {
            Some(limit) if self.settings.overflow != Overflow::DropOldest => limit.saturating_sub(used),
            _ => u64::MAX,
        };
        let ready = self.ready.length();
        Length {
            count: subtract(self.settings.max_length, ready.count).saturating_add(self.credit),
            body_bytes: subtract(self.settings.max_length_bytes, ready.body_bytes),
        }
    }

    #[inline]
    pub(super) fn must_drop_oldest(&self) -> bool {
        self.is_over_limit(Length::default(), Length::default())
            && self.settings.overflow == Overflow::DropOldest
    }

    #[inline]
    pub(super) fn exceeds_limits(&self, length: Length) -> bool {
        self.settings.max_length.is_some_and(|max| length.count > max)
            || self.settings.max_length_bytes.is_some_and(|max| length.body_bytes > max)
    }

    #[inline]
    fn accepts_with_held(&self, extra: Length, held: Length) -> bool {
        !self.is_corrupt
            && (self.settings.overflow == Overflow::DropOldest || !self.is_over_limit(extra, held))
    }

    /// Whether the ready messages plus `extra` and `held` exceed a limit. Messages that consumers
    /// have credit for are treated as delivered.
    #[inline]
    fn is_over_limit(&self, extra: Length, held: Length) -> bool {
        if self.settings.max_length.is_none() && self.settings.max_length_bytes.is_none() {
            return false;
        }
        let ready = self.ready.length();
        let count = ready.count + extra.count;
        let remaining_count = count.saturating_sub(self.credit).max(self.ready.parked_count());
        let remaining_bytes = u128::from(ready.body_bytes + extra.body_bytes) * u128::from(remaining_count)
            / u128::from(count.max(1));
        self.exceeds_limits(Length {
            count: remaining_count + held.count,
            body_bytes: remaining_bytes as u64 + held.body_bytes,
        })
    }
}
