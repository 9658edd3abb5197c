//! A sorted multiset of binding destinations.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// Bounds the entries that one insertion or removal moves.
const MAX_VECTOR_LENGTH: usize = 1024;

/// Each target with its number of bindings, sorted by target.
pub(crate) enum TargetSet<T> {
    /// Smaller than a tree, and faster to iterate over.
    Vector(Vec<(T, u32)>),
    Tree(BTreeMap<T, u32>),
}

impl<T> Default for TargetSet<T> {
    fn default() -> Self {
        Self::Vector(Vec::new())
    }
}

impl<T> TargetSet<T> {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Vector(entries) => entries.is_empty(),
            Self::Tree(counts) => counts.is_empty(),
        }
    }
}

impl<T: Copy + Ord> TargetSet<T> {
    pub(super) fn insert(&mut self, target: T) {
        match self {
            Self::Vector(entries) => {
                match find_index(entries, target) {
                    Ok(index) => entries[index].1 += 1,
                    Err(index) => entries.insert(index, (target, 1)),
                }
                if entries.len() > MAX_VECTOR_LENGTH {
                    *self = Self::Tree(entries.drain(..).collect());
                }
            }
            Self::Tree(counts) => *counts.entry(target).or_default() += 1,
        }
    }

    /// Removes one occurrence of `target`.
    pub(super) fn remove(&mut self, target: T) {
        match self {
            Self::Vector(entries) => {
                let Ok(index) = find_index(entries, target) else { return };
                entries[index].1 -= 1;
                if entries[index].1 == 0 {
                    entries.remove(index);
                }
            }
            Self::Tree(counts) => {
                let Entry::Occupied(mut count) = counts.entry(target) else { return };
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }

    /// Calls `visit` once for each distinct target, in ascending order.
    #[inline]
    pub(super) fn visit_targets(&self, visit: &mut impl FnMut(T)) {
        match self {
            Self::Vector(entries) => entries.iter().for_each(|(target, _)| visit(*target)),
            Self::Tree(counts) => counts.keys().copied().for_each(visit),
        }
    }
}

fn find_index<T: Copy + Ord>(entries: &[(T, u32)], target: T) -> Result<usize, usize> {
    entries.binary_search_by_key(&target, |(existing, _)| *existing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_counts_are_preserved_in_both_representations() {
        for length in [MAX_VECTOR_LENGTH, MAX_VECTOR_LENGTH + 1, 100_000] {
            let mut set = TargetSet::default();
            for target in (0..length).step_by(2).chain((0..length).rev()) {
                set.insert(target);
            }
            assert_eq!(matches!(set, TargetSet::Tree(_)), length > MAX_VECTOR_LENGTH);
            for target in 0..length {
                set.remove(target);
            }
            let mut remaining = Vec::new();
            set.visit_targets(&mut |target| remaining.push(target));
            assert!(remaining.iter().copied().eq((0..length).step_by(2)));
            for target in remaining {
                set.remove(target);
            }
            assert!(set.is_empty());
        }
    }
}
