//! Deduplication with a window: the keys of recently published messages.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashSet;

use super::key::DedupKey;
use crate::store::{Entry, Position, SubLogId};
use crate::threads::Timestamp;

#[derive(Default)]
pub(super) struct KeyWindow {
    keys: HashSet<DedupKey>,
    /// Each key with its insertion time and the position of its log entry.
    oldest_first: VecDeque<(Timestamp, Position, DedupKey)>,
}

impl KeyWindow {
    #[inline]
    pub fn len(&self) -> usize {
        self.oldest_first.len()
    }

    pub fn contains(&self, key: DedupKey) -> bool {
        self.keys.contains(&key)
    }

    #[inline]
    pub fn oldest_time(&self) -> Option<Timestamp> {
        self.oldest_first.front().map(|(inserted_at, ..)| *inserted_at)
    }

    /// Indexes the key that is the body of `key_entry`.
    pub fn insert(&mut self, position: Position, key_entry: &Entry) {
        if let Some(key) = DedupKey::from_bytes(key_entry.envelope.body()) {
            let key = key.with_persistence_of(&key_entry.envelope);
            self.keys.insert(key);
            self.oldest_first.push_back((key_entry.enqueued_at, position, key));
        }
    }

    /// Removes the keys that are older than `window_millis`, and returns the log range to settle.
    pub fn expire(&mut self, window_millis: u64, now: Timestamp) -> Range<Position> {
        let mut expired = SubLogId::DEDUP_KEYS.start()..SubLogId::DEDUP_KEYS.start();
        while let Some((_, position, key)) =
            self.oldest_first.pop_front_if(|(inserted_at, ..)| inserted_at.after(window_millis) <= now)
        {
            self.keys.remove(&key);
            expired.end = position.next();
        }
        if !expired.is_empty() && self.len() < self.oldest_first.capacity() / 4 {
            self.oldest_first.shrink_to(self.len() * 2);
            self.keys.shrink_to(self.len() * 2);
        }
        expired
    }
}
