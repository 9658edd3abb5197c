//! The dead letters that have not left their queue yet, and what each one waits for.
//!
//! A dead letter is *pending* until the broker has tried to move it, and *held* if that failed.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::queue::delivery::MessageSummary;
use crate::queue::length::Length;
use crate::store::{DeadLetterMark, DeadLetterReason, Position, QueueId};

/// What a dead letter waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WaitReason {
    /// The next attempt to move it.
    Pending,
    /// Capacity in this target queue.
    Capacity(QueueId),
    /// A topology change: it has no target, or is larger than its target's `max_length_bytes`.
    Route,
    /// A dead-letter exchange in its queue's settings.
    Exchange,
}

impl WaitReason {
    fn describe(self) -> &'static str {
        match self {
            Self::Pending => "it is being forwarded",
            Self::Capacity(_) => "the target queue is full or stopped",
            Self::Route => "the target queue is missing, or too small for the message",
            Self::Exchange => "the queue has no dead-letter exchange",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct DeadLetter {
    pub mark: DeadLetterMark,
    pub message: MessageSummary,
}

/// Sorts dead letters oldest first.
type OrderKey = (u64, Position);

/// Held dead letters that count towards a length limit.
#[derive(Default)]
struct HeldSet {
    oldest_first: BTreeSet<OrderKey>,
    body_bytes: u64,
}

#[derive(Default)]
pub(crate) struct DeadLetterBacklog {
    entries: HashMap<Position, (DeadLetter, WaitReason)>,
    /// No set is empty.
    by_wait_reason: BTreeMap<WaitReason, BTreeSet<OrderKey>>,
    /// Those that a length limit dropped or rejected. A held dead letter stays in its `HeldSet` while
    /// it is pending again, so that a retry frees no capacity for publishers.
    held_overflowed: HeldSet,
    held_other: HeldSet,
    last_sequence: u64,
}

impl DeadLetterBacklog {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number of tree and table entries, for memory accounting. The table's entries count twice.
    #[inline]
    pub(super) fn index_size(&self) -> usize {
        4 * self.len()
    }

    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        !self.entries.is_empty() && self.entries.contains_key(&position)
    }

    pub fn get_reason(&self, position: Position) -> Option<DeadLetterReason> {
        self.get(position).map(|dead_letter| dead_letter.mark.reason)
    }

    /// Why the message at `position` is a dead letter, and what it waits for.
    pub fn describe_hold(&self, position: Position) -> Option<String> {
        let (dead_letter, wait_reason) = self.entries.get(&position)?;
        Some(format!("dead-lettered as {}; {}", dead_letter.mark.reason.name(), wait_reason.describe()))
    }

    /// What the oldest held dead letter waits for.
    pub(super) fn describe_first_held_target(&self) -> Option<&'static str> {
        let held_reasons = self.by_wait_reason.keys().filter(|reason| **reason != WaitReason::Pending);
        Some(held_reasons.min_by_key(|reason| self.first_key(**reason))?.describe())
    }

    /// Whether the dead letter at `position` was stored in data format 1.
    pub fn is_format_1(&self, position: Position) -> bool {
        self.get(position).is_some_and(|dead_letter| dead_letter.mark.sequence == 0)
    }

    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// The sequence number of the oldest pending dead letter.
    pub fn first_pending_sequence(&self) -> Option<u64> {
        self.first_key(WaitReason::Pending).map(|(sequence, _)| sequence)
    }

    /// The dead letters that wait for `wait_reason`, oldest first.
    pub fn iter_waiting(&self, wait_reason: WaitReason) -> impl Iterator<Item = Position> {
        self.by_wait_reason.get(&wait_reason).into_iter().flatten().map(|(_, position)| *position)
    }

    /// The distinct reasons for which dead letters wait, by the age of the oldest for each.
    pub fn list_wait_reasons(&self) -> Vec<WaitReason> {
        let mut wait_reasons: Vec<_> = self.by_wait_reason.keys().copied().collect();
        wait_reasons.sort_by_cached_key(|reason| self.first_key(*reason));
        wait_reasons
    }

    /// The queues for whose capacity dead letters wait.
    pub fn awaited_targets(&self) -> impl Iterator<Item = QueueId> {
        self.by_wait_reason.keys().filter_map(|reason| match reason {
            WaitReason::Capacity(target) => Some(*target),
            _ => None,
        })
    }

    pub fn has_held(&self) -> bool {
        self.by_wait_reason.keys().any(|reason| *reason != WaitReason::Pending)
    }

    /// Whether a dead letter older than the one at `position` is held for `target`.
    pub fn has_older_for(&self, target: QueueId, position: Position) -> bool {
        let first = self.first_key(WaitReason::Capacity(target));
        first
            .zip(self.get(position))
            .is_some_and(|(first, dead_letter)| first < (dead_letter.mark.sequence, position))
    }

    /// Makes the dead letters that wait for `wait_reason` pending again.
    pub(super) fn retry_all(&mut self, wait_reason: WaitReason) {
        for (_, position) in self.by_wait_reason.remove(&wait_reason).unwrap_or_default() {
            self.set_wait_reason(position, WaitReason::Pending);
        }
    }

    pub(super) fn get(&self, position: Position) -> Option<DeadLetter> {
        self.entries.get(&position).map(|(dead_letter, _)| *dead_letter)
    }

    pub(super) fn create_mark(&mut self, reason: DeadLetterReason) -> DeadLetterMark {
        self.last_sequence += 1;
        DeadLetterMark { sequence: self.last_sequence, reason }
    }

    /// Adds a pending dead letter.
    pub(super) fn insert(&mut self, position: Position, dead_letter: DeadLetter) {
        self.last_sequence = self.last_sequence.max(dead_letter.mark.sequence);
        self.entries.insert(position, (dead_letter, WaitReason::Pending));
        let pending = self.by_wait_reason.entry(WaitReason::Pending).or_default();
        pending.insert((dead_letter.mark.sequence, position));
    }

    pub(super) fn hold(&mut self, position: Position, wait_reason: WaitReason) {
        self.set_wait_reason(position, wait_reason);
        if let Some(dead_letter) = self.get(position).filter(|dead_letter| dead_letter.mark.sequence > 0) {
            let held = self.get_held_set(dead_letter.mark.reason);
            if held.oldest_first.insert((dead_letter.mark.sequence, position)) {
                held.body_bytes += u64::from(dead_letter.message.body_bytes);
            }
        }
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<DeadLetter> {
        let (dead_letter, wait_reason) = self.entries.remove(&position)?;
        let key = (dead_letter.mark.sequence, position);
        self.unindex(key, wait_reason);
        let held = self.get_held_set(dead_letter.mark.reason);
        if held.oldest_first.remove(&key) {
            held.body_bytes -= u64::from(dead_letter.message.body_bytes);
        }
        if self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
        Some(dead_letter)
    }

    pub(super) fn remove_all(&mut self) -> impl Iterator<Item = Position> + use<> {
        let empty = Self { last_sequence: self.last_sequence, ..Self::default() };
        std::mem::replace(self, empty).entries.into_keys()
    }

    /// The held dead letters that a queue that rejects publishes counts as part of its length.
    #[inline]
    pub(super) fn held_length(&self) -> Length {
        Length { count: self.held_other.oldest_first.len() as u64, body_bytes: self.held_other.body_bytes }
    }

    /// The length and the oldest member of the held dead letters that overflowed.
    pub(super) fn summarize_overflowed_held(&self) -> Option<(Length, Position)> {
        Self::summarize(&[&self.held_overflowed])
    }

    /// The length and the oldest member of all held dead letters.
    pub(super) fn summarize_all_held(&self) -> Option<(Length, Position)> {
        Self::summarize(&[&self.held_overflowed, &self.held_other])
    }

    fn summarize(sets: &[&HeldSet]) -> Option<(Length, Position)> {
        let (_, oldest) = sets.iter().filter_map(|set| set.oldest_first.first()).min()?;
        let count = sets.iter().map(|set| set.oldest_first.len() as u64).sum();
        Some((Length { count, body_bytes: sets.iter().map(|set| set.body_bytes).sum() }, *oldest))
    }

    fn first_key(&self, wait_reason: WaitReason) -> Option<OrderKey> {
        self.by_wait_reason.get(&wait_reason)?.first().copied()
    }

    fn get_held_set(&mut self, reason: DeadLetterReason) -> &mut HeldSet {
        if reason == DeadLetterReason::Overflowed { &mut self.held_overflowed } else { &mut self.held_other }
    }

    fn set_wait_reason(&mut self, position: Position, wait_reason: WaitReason) {
        let Some((dead_letter, current)) = self.entries.get_mut(&position) else { return };
        let key = (dead_letter.mark.sequence, position);
        let previous = std::mem::replace(current, wait_reason);
        self.unindex(key, previous);
        self.by_wait_reason.entry(wait_reason).or_default().insert(key);
    }

    fn unindex(&mut self, key: OrderKey, wait_reason: WaitReason) {
        if let Some(keys) = self.by_wait_reason.get_mut(&wait_reason)
            && keys.remove(&key)
            && keys.is_empty()
        {
            self.by_wait_reason.remove(&wait_reason);
        }
    }
}
