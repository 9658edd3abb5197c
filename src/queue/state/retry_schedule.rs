//! The requeued messages that wait for their retry backoff to elapse.

use std::collections::BTreeMap;

use super::deadline_set::DeadlineSet;
use crate::store::{Log, Position};
use crate::threads::Timestamp;

#[derive(Default)]
pub(super) struct RetrySchedule {
    body_bytes_by_position: BTreeMap<Position, u32>,
    deadlines: DeadlineSet,
}

impl RetrySchedule {
    pub fn len(&self) -> usize {
        self.body_bytes_by_position.len()
    }

    pub fn is_empty(&self) -> bool {
        self.body_bytes_by_position.is_empty()
    }

    /// The number of tree entries, for memory accounting.
    pub fn index_size(&self) -> usize {
        self.len() + self.deadlines.len()
    }

    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        self.body_bytes_by_position.contains_key(&position)
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.body_bytes_by_position.keys().copied()
    }

    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        self.deadlines.next_deadline()
    }

    pub fn insert(&mut self, position: Position, body_bytes: u32, retry_at: Timestamp) {
        self.body_bytes_by_position.insert(position, body_bytes);
        self.deadlines.insert(retry_at, position);
    }

    /// Removes the message at `position`, whose retry time is in `log`, and returns its body size.
    pub fn remove(&mut self, position: Position, log: &Log) -> Option<u32> {
        let body_bytes = self.body_bytes_by_position.remove(&position)?;
        self.deadlines.remove(log.redelivery_state(position).retry_at(), position);
        Some(body_bytes)
    }

    /// The next message whose backoff has elapsed. The caller must [remove](Self::remove) it.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<Position> {
        self.deadlines.pop_due(now)
    }
}
