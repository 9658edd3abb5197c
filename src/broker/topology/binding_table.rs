//! The bindings of a vhost, indexed by destination and by source.

use std::collections::BTreeSet;

use super::index::{ExchangeIndex, Target};
use crate::model::{Result, Table};

/// A binding's identity. The field order is the sort order that [`BindingTable`] relies on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding {
    pub destination: Target,
    pub source: ExchangeIndex,
    pub key: String,
    /// The result of [`encode_sorted_arguments`].
    pub arguments: Vec<u8>,
}

/// Encodes `arguments` sorted by name, so that their order does not distinguish two bindings.
pub(super) fn encode_sorted_arguments(arguments: &Table) -> Result<Vec<u8>> {
    let mut entries: Vec<_> = arguments.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    entries.sort_by(|(left, _), (right, _)| left.cmp(right));
    Table::from_iter(entries).to_bytes()
}

#[derive(Default)]
pub(super) struct BindingTable {
    by_destination: BTreeSet<Binding>,
    /// Each pair of source and destination that has at least one binding.
    by_source: BTreeSet<(ExchangeIndex, Target)>,
}

impl BindingTable {
    pub fn len(&self) -> usize {
        self.by_destination.len()
    }

    pub fn contains(&self, binding: &Binding) -> bool {
        self.by_destination.contains(binding)
    }

    /// Returns whether `binding` is new.
    pub fn insert(&mut self, binding: Binding) -> bool {
        self.by_source.insert((binding.source, binding.destination));
        self.by_destination.insert(binding)
    }

    /// Returns whether `binding` existed.
    pub fn remove(&mut self, binding: &Binding) -> bool {
        let existed = self.by_destination.remove(binding);
        if self.iter_between(binding.source, binding.destination).next().is_none() {
            self.by_source.remove(&(binding.source, binding.destination));
        }
        existed
    }

    pub fn iter(&self) -> impl Iterator<Item = &Binding> {
        self.by_destination.iter()
    }

    pub fn iter_to(&self, destination: Target) -> impl Iterator<Item = &Binding> {
        self.iter_starting_at(0, destination).take_while(move |binding| binding.destination == destination)
    }

    pub fn iter_from(&self, source: ExchangeIndex) -> impl Iterator<Item = &Binding> {
        let pairs = self.by_source.range((source, Target::Queue(0))..(source + 1, Target::Queue(0)));
        pairs.flat_map(|&(source, destination)| self.iter_between(source, destination))
    }

    /// The bindings to and from `target`. A binding of an exchange to itself occurs twice.
    pub fn iter_attached(&self, target: Target) -> impl Iterator<Item = &Binding> {
        let outgoing = match target {
            Target::Queue(_) => None,
            Target::Exchange(source) => Some(self.iter_from(source)),
        };
        self.iter_to(target).chain(outgoing.into_iter().flatten())
    }

    fn iter_between(&self, source: ExchangeIndex, destination: Target) -> impl Iterator<Item = &Binding> {
        self.iter_starting_at(source, destination)
            .take_while(move |binding| binding.destination == destination && binding.source == source)
    }

    fn iter_starting_at(&self, source: ExchangeIndex, destination: Target) -> impl Iterator<Item = &Binding> {
        self.by_destination
            .range(Binding { destination, source, key: String::new(), arguments: Vec::new() }..)
    }
}
