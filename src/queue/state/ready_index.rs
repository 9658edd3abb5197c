//! A queue's ready messages. Those ahead of a sub-log's cursor are only counted; those behind it,
//! which were requeued or parked, are indexed by position.

use std::collections::{BTreeMap, BTreeSet};

use super::ordered_groups::{GroupAdmission, OrderedGroups};
use crate::model::Envelope;
use crate::queue::length::Length;
use crate::store::{Entry, ErrorTextLocation, Log, Position, ReadPlan, SubLogId};

/// The maximum number of requeued or parked messages that are read from disk at once.
const MAX_READ_COUNT: usize = 256;

#[derive(Default)]
pub(super) struct ReadyIndex {
    length: Length,
    /// Deliverable messages behind the cursor.
    requeued: BTreeSet<Position>,
    groups: OrderedGroups,
    /// The entries of the first requeued or parked messages, read back from disk.
    cached: BTreeMap<Position, Entry>,
    /// Counts deliveries and overflow drops, for the weighted priorities of a quorum queue.
    dequeue_count: u64,
}

impl ReadyIndex {
    #[inline]
    pub fn length(&self) -> Length {
        self.length
    }

    pub fn parked_count(&self) -> u64 {
        self.groups.parked_count()
    }

    /// As [`OrderedGroups::list_blocking_messages`].
    pub fn list_blocking_messages(&self) -> Vec<(Position, u64)> {
        self.groups.list_blocking_messages()
    }

    pub fn dequeue_count(&self) -> u64 {
        self.dequeue_count
    }

    /// The number of tree and table entries, for memory accounting.
    pub fn index_size(&self) -> usize {
        self.requeued.len() + 2 * self.groups.len()
    }

    pub fn cached_bytes(&self) -> usize {
        self.cached.values().map(|entry| entry.envelope.as_bytes().len()).sum()
    }

    /// Whether the cursors may advance, which can park more messages.
    #[inline]
    pub fn can_scan_ahead(&self) -> bool {
        self.groups.can_scan_ahead()
    }

    #[inline]
    pub fn has_unparked(&self) -> bool {
        self.length.count > self.parked_count()
    }

    #[inline]
    pub fn has_requeued(&self) -> bool {
        !self.requeued.is_empty()
    }

    pub fn contains_behind_cursor(&self, position: Position) -> bool {
        self.requeued.contains(&position) || self.groups.is_parked(position)
    }

    pub fn iter_behind_cursor(&self) -> impl Iterator<Item = Position> {
        self.requeued.iter().copied().chain(self.groups.parked_from(Position::default()))
    }

    #[inline]
    pub fn first_requeued(&self) -> Option<Position> {
        self.requeued.first().copied()
    }

    pub fn first_parked(&self) -> Option<Position> {
        self.groups.parked_from(Position::default()).next()
    }

    pub fn get_cached(&self, position: Position) -> Option<&Entry> {
        self.cached.get(&position)
    }

    pub fn clear_cached(&mut self) {
        self.cached.clear();
    }

    /// Counts `count` more messages, with `body_bytes` in total, as ready.
    #[inline]
    pub fn increase_length(&mut self, count: u64, body_bytes: u64) {
        self.length.count += count;
        self.length.body_bytes += body_bytes;
    }

    /// Stops counting the message at `position` as ready.
    #[inline]
    pub fn decrease_length(&mut self, position: Position, body_bytes: u64) {
        self.length.count -= 1;
        self.length.body_bytes = self.length.body_bytes.saturating_sub(body_bytes);
        if !self.cached.is_empty() {
            self.cached.remove(&position);
        }
    }

    #[inline]
    pub fn record_dequeue(&mut self) {
        self.dequeue_count += 1;
    }

    pub fn insert_requeued(&mut self, position: Position) {
        self.requeued.insert(position);
    }

    pub fn remove_requeued(&mut self, position: Position) {
        self.requeued.remove(&position);
    }

    /// Advances past the head at `position`, whether it was requeued or at its cursor in `log`.
    #[inline]
    pub fn advance_past(&mut self, position: Position, log: &mut Log) {
        if !self.requeued.remove(&position) {
            log.sub_log_mut(position.sub_log()).advance_past(position);
        }
    }

    /// Makes a message the active one of its ordered group, or parks it behind that one.
    pub fn admit_to_group(&mut self, position: Position, envelope: &Envelope) -> GroupAdmission {
        let admission = self.groups.admit(position, envelope);
        if admission == GroupAdmission::Parked {
            self.cached.remove(&position);
        }
        admission
    }

    /// After a restart, makes a message that waits for its retry the active one of its group again.
    pub fn restore_active(&mut self, position: Position, envelope: &Envelope) {
        self.groups.try_activate(position, envelope);
    }

    /// Removes a message from its ordered group, which makes the group's next message deliverable.
    #[inline]
    pub fn leave_group(&mut self, position: Position) {
        if let Some(next) = self.groups.remove(position) {
            self.requeued.insert(next);
        }
    }

    /// Makes every parked message deliverable, and removes all groups.
    pub fn dissolve_groups(&mut self) {
        self.requeued.extend(std::mem::take(&mut self.groups).take_parked());
    }

    /// Removes all ready messages, and returns the positions of those behind the cursor.
    pub fn remove_all(&mut self) -> Vec<Position> {
        let mut positions = self.groups.take_parked();
        positions.extend(std::mem::take(&mut self.requeued));
        self.length = Length::default();
        self.cached.clear();
        positions
    }

    /// After [`Self::remove_all`], releases the groups whose active message is no longer in `log`.
    pub fn release_orphaned_groups(&mut self, log: &Log) {
        self.groups.retain(|position| log.is_live(position));
    }

    /// Plans to read the message at `position` and some that follow it, or their error texts if only those
    /// are uncached.
    pub fn plan_read(&self, position: Position, log: &Log) -> ReadPlan {
        if matches!(log.find_error_text(position), ErrorTextLocation::OnDisk)
            && log.cached_entry(position).or_else(|| self.get_cached(position)).is_some()
        {
            self.plan_error_text_read(position, log)
        } else if self.requeued.contains(&position) {
            log.plan_read(self.requeued.range(position..).take(MAX_READ_COUNT).copied())
        } else if self.groups.is_parked(position) {
            log.plan_read(self.groups.parked_from(position).take(MAX_READ_COUNT))
        } else {
            log.plan_read_ahead(position)
        }
    }

    /// Caches the result of [`Self::plan_read`]: here if it is behind the cursor, otherwise in `log`.
    pub fn cache_entries(&mut self, mut entries: Vec<(Position, Entry)>, log: &mut Log) {
        if entries.first().is_some_and(|(position, _)| position.sub_log() == SubLogId::ERROR_TEXTS) {
            return log.cache_error_texts(entries);
        }
        let behind_cursor: BTreeMap<_, _> =
            entries.extract_if(.., |(position, _)| self.contains_behind_cursor(*position)).collect();
        if !behind_cursor.is_empty() {
            self.cached = behind_cursor;
        }
        log.store_read_ahead(entries);
    }

    fn plan_error_text_read(&self, position: Position, log: &Log) -> ReadPlan {
        if self.requeued.contains(&position) {
            log.plan_error_text_read_ahead(self.requeued.range(position..).take(MAX_READ_COUNT).copied())
        } else {
            log.plan_error_text_read_ahead(log.iter_failed_from(position).take(MAX_READ_COUNT))
        }
    }
}
