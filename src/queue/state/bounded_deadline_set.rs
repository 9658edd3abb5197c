//! Positions ordered by deadline, with a limit on the number of entries.
//!
//! Only the earliest deadlines have an entry each. The others are evicted to their *block*, a range of
//! consecutive positions of which only the earliest deadline is kept. When that is due, the owner reads
//! the block's messages from the log and inserts their deadlines again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::store::{Log, Position};
use crate::threads::Timestamp;

/// The number of positions in a block. A block never spans two sub-logs.
const BLOCK_LEN: u64 = 256;

type DeadlineKey = (Timestamp, Position);

pub(super) enum DueEntry {
    Message(Position),
    Block(EvictedBlock),
}

/// A block, identified by the earliest of its evicted deadlines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EvictedBlock(DeadlineKey);

impl EvictedBlock {
    pub fn live_positions(self, log: &Log) -> impl Iterator<Item = Position> {
        let range = self.to_range();
        log.live_from(range.start).take_while(move |position| *position < range.end)
    }

    /// Whether `deadline` of the message at `position` may be one of the evicted ones.
    pub fn covers(self, deadline: Timestamp, position: Position) -> bool {
        self.to_range().contains(&position) && self.0 <= (deadline, position)
    }

    fn to_range(self) -> Range<Position> {
        let (_, position) = self.0;
        let start = position.0 - position.0 % BLOCK_LEN;
        Position(start)..Position(start + BLOCK_LEN)
    }
}

pub(super) struct BoundedDeadlineSet {
    entries: BTreeSet<DeadlineKey>,
    max_entries: usize,
    blocks: BTreeSet<EvictedBlock>,
    blocks_by_start: BTreeMap<Position, EvictedBlock>,
    /// The number of blocks after the last search for empty ones.
    pruned_block_count: usize,
}

impl BoundedDeadlineSet {
    pub fn new() -> Self {
        Self {
            entries: BTreeSet::new(),
            max_entries: usize::MAX,
            blocks: BTreeSet::new(),
            blocks_by_start: BTreeMap::new(),
            pruned_block_count: 0,
        }
    }

    /// The number of tree entries, for memory accounting.
    #[inline]
    pub fn index_size(&self) -> usize {
        self.entries.len() + 2 * self.blocks.len()
    }

    /// `max_entries` must not be zero. Later insertions evict the excess.
    #[inline]
    pub fn set_max_entries(&mut self, max_entries: usize) {
        self.max_entries = max_entries;
    }

    /// Ignores a `deadline` of [`Timestamp::NEVER`].
    pub fn insert(&mut self, deadline: Timestamp, position: Position) {
        if deadline == Timestamp::NEVER {
            return;
        }
        self.entries.insert((deadline, position));
        // The second eviction makes the set converge on a limit that was lowered.
        for _ in 0..2 {
            if self.entries.len() > self.max_entries {
                self.evict_latest();
            }
        }
    }

    /// Does nothing if the deadline was evicted. Its block then becomes due without it.
    pub fn remove(&mut self, deadline: Timestamp, position: Position) {
        self.entries.remove(&(deadline, position));
    }

    pub fn clear(&mut self) {
        *self = Self { max_entries: self.max_entries, ..Self::new() };
    }

    /// Removes the earliest message or block, if it is due at `now`.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<DueEntry> {
        if self.next_deadline() > now {
            return None;
        }
        match self.blocks.first().copied() {
            Some(block) if self.entries.first().is_none_or(|first| block.0 <= *first) => {
                self.blocks.pop_first();
                self.blocks_by_start.remove(&block.to_range().start);
                self.pruned_block_count = self.pruned_block_count.min(self.blocks.len());
                Some(DueEntry::Block(block))
            }
            _ => self.entries.pop_first().map(|(_, position)| DueEntry::Message(position)),
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        let get_deadline =
            |key: Option<&DeadlineKey>| key.map_or(Timestamp::NEVER, |(deadline, _)| *deadline);
        get_deadline(self.entries.first()).min(get_deadline(self.blocks.first().map(|block| &block.0)))
    }

    /// Removes the blocks that have no live message in `log`, each time their number has doubled.
    #[inline]
    pub fn prune_blocks(&mut self, log: &Log) {
        if self.blocks.len() > 2 * self.pruned_block_count {
            self.blocks_by_start.retain(|_, block| block.live_positions(log).next().is_some());
            self.blocks = self.blocks_by_start.values().copied().collect();
            self.pruned_block_count = self.blocks.len();
        }
    }

    fn evict_latest(&mut self) {
        let Some(evicted) = self.entries.pop_last().map(EvictedBlock) else { return };
        let block = self.blocks_by_start.entry(evicted.to_range().start).or_insert(evicted);
        if evicted <= *block {
            self.blocks.remove(block);
            self.blocks.insert(evicted);
            *block = evicted;
        }
    }
}
