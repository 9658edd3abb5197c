//! The messages of the delayed sub-log, by the time at which their `x-delay` elapses.

use super::bounded_deadline_set::{BoundedDeadlineSet, DueEntry, EvictedBlock};
use crate::store::{Log, Position};
use crate::threads::Timestamp;

pub(super) struct DelaySchedule {
    /// Includes messages whose delay has elapsed but that have not been moved yet.
    message_count: u64,
    deadlines: BoundedDeadlineSet,
    /// The block that is being read. No message is due meanwhile, since it could overtake one of these.
    loading_block: Option<EvictedBlock>,
}

impl DelaySchedule {
    pub fn new() -> Self {
        Self { message_count: 0, deadlines: BoundedDeadlineSet::new(), loading_block: None }
    }

    pub fn message_count(&self) -> u64 {
        self.message_count
    }

    /// The number of tree entries, for memory accounting.
    pub fn index_size(&self) -> usize {
        self.deadlines.index_size()
    }

    #[inline]
    pub fn set_max_entries(&mut self, max_entries: usize) {
        self.deadlines.set_max_entries(max_entries);
    }

    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        if self.loading_block.is_some() { Timestamp::NEVER } else { self.deadlines.next_deadline() }
    }

    pub fn insert(&mut self, position: Position, due_at: Timestamp) {
        self.insert_run(position, 1, due_at);
    }

    /// Adds `count` messages from `first`, as the log's index summarizes them.
    pub fn insert_run(&mut self, first: Position, count: u64, due_at: Timestamp) {
        self.message_count += count;
        self.deadlines.insert(due_at, first);
    }

    pub fn remove(&mut self, position: Position, due_at: Timestamp) {
        self.message_count -= 1;
        self.deadlines.remove(due_at, position);
    }

    pub fn clear(&mut self) {
        self.message_count = 0;
        self.deadlines.clear();
        self.loading_block = None;
    }

    #[inline]
    pub fn prune_blocks(&mut self, log: &Log) {
        self.deadlines.prune_blocks(log);
    }

    /// The next message whose delay has elapsed, which is counted until it is [removed](Self::remove).
    /// After a block, call [`Self::load_deadline`] for each of its messages, then [`Self::finish_loading`].
    pub fn pop_due(&mut self, now: Timestamp) -> Option<DueEntry> {
        if self.loading_block.is_some() {
            return None;
        }
        let due = self.deadlines.pop_due(now)?;
        if let DueEntry::Block(block) = due {
            self.loading_block = Some(block);
        }
        Some(due)
    }

    pub fn load_deadline(&mut self, position: Position, due_at: Timestamp) {
        // An earlier deadline still has its entry, or is due and waits for capacity.
        if self.loading_block.is_some_and(|block| block.covers(due_at, position)) {
            self.deadlines.insert(due_at, position);
        }
    }

    pub fn finish_loading(&mut self) {
        self.loading_block = None;
    }
}
