//! The offsets at which a stream's named consumers resume.
//!
//! Each is an entry of the sub-log [`SubLogId::STORED_OFFSETS`], with the body `offset u64 | name`, and settles
//! the name's previous entry. So it is journalled, replicated and compacted as a deduplication key is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{EnvelopeArena, Result};
use crate::store::{AppendGuard, Durability, Entry, Log, Position, SubLogId};
use crate::threads::Timestamp;

/// The memory of one name, without its text.
const NAME_OVERHEAD_BYTES: usize = 96;

struct StoredOffset {
    next: Position,
    /// The log entry that was last written for this name.
    entry_position: Option<Position>,
}

#[derive(Default)]
pub(super) struct StoredOffsets {
    by_name: BTreeMap<Arc<str>, StoredOffset>,
    /// The names whose offsets are not journalled yet.
    changed_names: BTreeSet<Arc<str>>,
    size_bytes: usize,
}

impl StoredOffsets {
    /// Reads the entries of `log`. Blocks.
    pub fn load(log: &mut Log) -> Result<Self> {
        let mut offsets = Self::default();
        let positions = log.live_from(SubLogId::STORED_OFFSETS.start());
        for (position, entry) in log.plan_read(positions).read(usize::MAX)? {
            let Some((offset, name)) = entry.envelope.body().split_first_chunk() else { continue };
            // A repair can lose the newest messages, and can recover an entry that was replaced.
            let next = Position(u64::from_be_bytes(*offset)).min(log.get_stream_end());
            let stored = StoredOffset { next, entry_position: Some(position) };
            let replaced = offsets.insert(String::from_utf8_lossy(name).into(), stored);
            if let Some(replaced_position) = replaced.and_then(|replaced| replaced.entry_position) {
                log.settle(replaced_position.to_range(), Durability::Durable);
            }
        }
        Ok(offsets)
    }

    pub fn name_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get_offset(&self, name: &str) -> Option<Position> {
        self.by_name.get(name).map(|stored| stored.next)
    }

    pub fn iter_offsets(&self) -> impl Iterator<Item = (&str, Position)> {
        self.by_name.iter().map(|(name, stored)| (&**name, stored.next))
    }

    /// Sets the offset of `name` to `next`, unless it is already higher.
    pub fn advance_offset(&mut self, name: &Arc<str>, next: Position) {
        match self.by_name.get_mut(name) {
            Some(stored) if stored.next >= next => return,
            Some(stored) => stored.next = next,
            None => {
                self.insert(Arc::clone(name), StoredOffset { next, entry_position: None });
            }
        }
        self.changed_names.insert(Arc::clone(name));
    }

    pub fn has_changes(&self) -> bool {
        !self.changed_names.is_empty()
    }

    /// Writes the changed offsets to `log` and `journal`. The caller must then append the changes of `log` to the
    /// same guard, since they settle the replaced entries.
    pub fn append_changes(&mut self, log: &mut Log, journal: &mut AppendGuard<'_>, now: Timestamp) {
        let mut arena = EnvelopeArena::default();
        while let Some(name) = self.changed_names.pop_first() {
            let Some(stored) = self.by_name.get_mut(&name) else { continue };
            let body = [&stored.next.0.to_be_bytes(), name.as_bytes()].concat();
            let entry = Entry::for_key(&mut arena, &body, now, true).expect("the constant parts are valid");
            let position = log.push(SubLogId::STORED_OFFSETS, &entry);
            journal.append_key(log.id(), position, &entry);
            if let Some(replaced_position) = stored.entry_position.replace(position) {
                log.settle(replaced_position.to_range(), Durability::Durable);
            }
        }
    }

    /// Returns the value that `stored` replaces.
    fn insert(&mut self, name: Arc<str>, stored: StoredOffset) -> Option<StoredOffset> {
        if !self.by_name.contains_key(&name) {
            self.size_bytes += name.len() + NAME_OVERHEAD_BYTES;
        }
        self.by_name.insert(name, stored)
    }
}
