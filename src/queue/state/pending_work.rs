//! Expiry checks and elapsed delays. Both need the message's entry, which may be only on disk.
//!
//! A batch is taken under the queue's lock, read outside it, processed, and then finished.

use std::collections::VecDeque;

use super::capacity::Capacity;
use crate::store::{Entry, Log, Position};

/// The maximum number of messages in one batch.
const MAX_BATCH_COUNT: usize = 2048;
/// While this many messages of one kind are pending, further deadlines stay in their index.
const MAX_PENDING_COUNT: usize = 2 * MAX_BATCH_COUNT;

/// Why a message must be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::queue) enum WorkKind {
    /// It may have expired.
    ExpiryCheck,
    /// Its delay has elapsed, so it must move to a priority sub-log.
    DelayElapsed,
    /// Its delay was evicted from the schedule, and its block is due.
    DelayLoad,
}

/// Messages to read, in processing order.
pub(in crate::queue) struct WorkBatch {
    pub(super) kind: WorkKind,
    positions: Vec<Position>,
}

impl WorkBatch {
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.positions.iter().copied()
    }
}

#[derive(Default)]
pub(super) struct PendingWork {
    /// Indexed by [`WorkKind`].
    positions_by_kind: [VecDeque<Position>; 3],
    /// The due message that last found the queue full, and its body size.
    blocked: Option<(Position, u64)>,
    /// Due messages that are larger than `max_length_bytes`. They wait for a change of settings.
    oversized: Vec<Position>,
}

impl PendingWork {
    pub fn len(&self) -> usize {
        self.positions_by_kind.iter().map(VecDeque::len).sum::<usize>() + self.oversized.len()
    }

    #[inline]
    pub fn contains_kind(&self, kind: WorkKind) -> bool {
        !self.positions_by_kind[kind as usize].is_empty()
    }

    #[inline]
    pub fn is_full(&self, kind: WorkKind) -> bool {
        self.positions_by_kind[kind as usize].len() >= MAX_PENDING_COUNT
    }

    /// Whether [`Self::take_batch`] would return any position.
    #[inline]
    pub fn is_runnable(&self, log: &Log, capacity: &Capacity<'_>) -> bool {
        self.contains_kind(WorkKind::ExpiryCheck)
            || self.contains_kind(WorkKind::DelayLoad)
            || self.can_move_due(log, capacity)
    }

    pub fn push(&mut self, kind: WorkKind, position: Position) {
        self.positions_by_kind[kind as usize].push_back(position);
    }

    pub fn retry_oversized(&mut self) {
        for position in std::mem::take(&mut self.oversized).into_iter().rev() {
            self.positions_by_kind[WorkKind::DelayElapsed as usize].push_front(position);
        }
    }

    /// Takes the next batch, which must be passed to [`Self::finish_batch`].
    pub fn take_batch(&mut self, log: &Log, capacity: &Capacity<'_>) -> WorkBatch {
        // Expiry goes first, so that expired messages use no capacity that a due message needs.
        let (kind, max_count) = if self.contains_kind(WorkKind::ExpiryCheck) {
            (WorkKind::ExpiryCheck, MAX_BATCH_COUNT)
        } else if self.can_move_due(log, capacity) {
            (WorkKind::DelayElapsed, self.count_due_to_read(log, capacity))
        } else {
            (WorkKind::DelayLoad, MAX_BATCH_COUNT)
        };
        let pending = &mut self.positions_by_kind[kind as usize];
        let taken = pending.drain(..pending.len().min(max_count));
        let positions = taken.filter(|position| log.is_live(*position)).collect();
        pending.shrink_to(pending.len() * 4);
        WorkBatch { kind, positions }
    }

    /// Requeues the rest of `batch`: the messages beyond `entries`, which were not read, and the due
    /// messages that did not fit.
    pub fn finish_batch(
        &mut self,
        batch: WorkBatch,
        entries: &[(Position, Entry)],
        log: &Log,
        capacity: &Capacity<'_>,
    ) {
        let pending = &mut self.positions_by_kind[batch.kind as usize];
        let oversized_count = self.oversized.len();
        for (index, position) in batch.positions.into_iter().enumerate().rev() {
            match entries.get(index).map(|(_, entry)| entry.envelope.body().len() as u64) {
                None => pending.push_front(position),
                Some(_) if batch.kind != WorkKind::DelayElapsed || !log.is_live(position) => {}
                Some(body_bytes) if capacity.never_accepts(body_bytes) => self.oversized.push(position),
                Some(body_bytes) => {
                    pending.push_front(position);
                    self.blocked = Some((position, body_bytes));
                }
            }
        }
        self.oversized[oversized_count..].reverse();
    }

    #[inline]
    fn can_move_due(&self, log: &Log, capacity: &Capacity<'_>) -> bool {
        self.contains_kind(WorkKind::DelayElapsed) && self.count_due_to_read(log, capacity) > 0
    }

    /// How many due messages can be expected to fit. Zero while the queue is full.
    fn count_due_to_read(&self, log: &Log, capacity: &Capacity<'_>) -> usize {
        let blocked = self
            .blocked
            .filter(|(position, body_bytes)| log.is_live(*position) && !capacity.never_accepts(*body_bytes));
        if !capacity.accepts(1, blocked.map_or(0, |(_, body_bytes)| body_bytes)) {
            return 0;
        }
        capacity.estimate_free().count.clamp(1, MAX_BATCH_COUNT as u64) as usize
    }
}
