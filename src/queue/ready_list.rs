//! The round-robin order of the consumers that have credit. No operation scans it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// A circular doubly linked list of slab keys for each rank `R`.
pub(super) struct ReadyList<R> {
    /// The first key of each rank that has any.
    heads: BTreeMap<R, usize>,
    /// By key. Valid only for the keys that are in a list.
    links: Vec<Link>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    previous: usize,
    next: usize,
}

impl<R> Default for ReadyList<R> {
    fn default() -> Self {
        Self { heads: BTreeMap::new(), links: Vec::new() }
    }
}

impl<R: Ord> ReadyList<R> {
    /// The first key of the lowest rank.
    #[inline]
    pub fn first(&self) -> Option<usize> {
        self.heads.first_key_value().map(|(_, key)| *key)
    }

    /// Moves `first_key`, which [`Self::first`] returned, to the end of its rank.
    #[inline]
    pub fn rotate_first(&mut self, first_key: usize) {
        let next = self.links[first_key].next;
        if next != first_key
            && let Some(head) = self.heads.first_entry()
        {
            *head.into_mut() = next;
        }
    }

    /// `key` must not be in any list.
    pub fn push_back(&mut self, rank: R, key: usize) {
        if key >= self.links.len() {
            self.links.resize(key + 1, Link::default());
        }
        let next = *self.heads.entry(rank).or_insert(key);
        let previous = if next == key { key } else { self.links[next].previous };
        self.links[key] = Link { previous, next };
        self.links[previous].next = key;
        self.links[next].previous = key;
    }

    /// `key` must be in the list of `rank`.
    pub fn remove(&mut self, rank: R, key: usize) {
        let Link { previous, next } = self.links[key];
        self.links[previous].next = next;
        self.links[next].previous = previous;
        match self.heads.entry(rank) {
            Entry::Occupied(head) if next == key => _ = head.remove(),
            Entry::Occupied(head) if *head.get() == key => *head.into_mut() = next,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_agrees_with_a_vector() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut list = ReadyList::default();
        let mut expected: Vec<usize> = Vec::new();
        for _ in 0..10_000 {
            let key = rng.usize(..12);
            if let Some(index) = expected.iter().position(|existing| *existing == key) {
                list.remove(key % 3, expected.remove(index));
            } else {
                list.push_back(key % 3, key);
                expected.push(key);
            }
            let first = expected.iter().copied().min_by_key(|key| key % 3);
            assert_eq!(list.first(), first);
            if let Some(first) = first.filter(|_| rng.bool()) {
                list.rotate_first(first);
                expected.retain(|key| *key != first);
                expected.push(first);
            }
        }
    }
}
