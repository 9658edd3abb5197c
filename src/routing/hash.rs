//! Consistent hashing: each message goes to one binding, chosen by weight.
//!
//! Each destination has a score that depends only on its name and the message's key, and the highest
//! score is selected (rendezvous hashing). So keys keep their queues across a restart, and binding or
//! unbinding a queue moves only that queue's share of the keys.
//!
//! The score function must never change, or an upgrade would move keys to other queues. No index can
//! find its maximum without scoring every destination, so the scan is kept to one hash per array element.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use sha2::{Digest, Sha256};

use super::error::RoutingError;
use crate::model::{BindingSpec, PropertiesView, Table, Value, argument};

pub(crate) struct HashRouter<T> {
    source: HashSource,
    by_weight: BTreeMap<u32, Candidates<T>>,
}

/// The part of a message that is hashed.
enum HashSource {
    RoutingKey,
    Header(String),
    MessageId,
    CorrelationId,
    Timestamp,
}

/// The destinations of one weight, in no order.
struct Candidates<T> {
    /// The hash of each destination's name.
    name_hashes: Vec<u64>,
    targets: Vec<T>,
    entries: BTreeMap<T, CandidateEntry>,
}

struct CandidateEntry {
    /// Into `name_hashes` and `targets`.
    index: usize,
    binding_count: u32,
}

impl<T: Copy + Ord> Candidates<T> {
    fn new() -> Self {
        Self { name_hashes: Vec::new(), targets: Vec::new(), entries: BTreeMap::new() }
    }

    fn insert(&mut self, target: T, name_hash: u64) {
        let entry = self.entries.entry(target).or_insert_with(|| {
            self.name_hashes.push(name_hash);
            self.targets.push(target);
            CandidateEntry { index: self.targets.len() - 1, binding_count: 0 }
        });
        entry.binding_count += 1;
    }

    /// Removes one binding of `target`.
    fn remove(&mut self, target: T) {
        let Entry::Occupied(mut entry) = self.entries.entry(target) else { return };
        entry.get_mut().binding_count -= 1;
        if entry.get().binding_count > 0 {
            return;
        }
        let index = entry.remove().index;
        self.name_hashes.swap_remove(index);
        self.targets.swap_remove(index);
        if let Some(moved) = self.targets.get(index).and_then(|target| self.entries.get_mut(target)) {
            moved.index = index;
        }
    }

    /// Returns the highest hash for `key_hash` with its target. A queue and an exchange of the same name
    /// tie, and then the greater target is selected.
    fn find_highest_hash(&self, key_hash: u64) -> Option<(u64, T)> {
        let mut best = (0, *self.targets.first()?);
        for (name_hash, target) in self.name_hashes.iter().zip(&self.targets) {
            let hash = mix_bits(key_hash.wrapping_add(*name_hash));
            if hash >= best.0 {
                best = best.max((hash, *target));
            }
        }
        Some(best)
    }
}

pub(super) fn parse_weight(binding: &BindingSpec) -> Result<u32, RoutingError> {
    let weight = binding.key.parse().ok().filter(|weight| *weight > 0);
    weight.ok_or_else(|| RoutingError::HashWeight { key: binding.key.clone() })
}

impl<T: Copy + Ord> HashRouter<T> {
    pub(super) fn new(arguments: &Table) -> Result<Self, RoutingError> {
        let source = match [argument::HASH_HEADER, argument::HASH_PROPERTY]
            .map(|name| arguments.get(name).map(Value::as_str))
        {
            [None, None] => HashSource::RoutingKey,
            [Some(Some(name)), None] => HashSource::Header(name.to_owned()),
            [None, Some(Some("message_id"))] => HashSource::MessageId,
            [None, Some(Some("correlation_id"))] => HashSource::CorrelationId,
            [None, Some(Some("timestamp"))] => HashSource::Timestamp,
            _ => return Err(RoutingError::HashSource),
        };
        Ok(Self { source, by_weight: BTreeMap::new() })
    }

    pub(super) fn depends_only_on_key(&self) -> bool {
        matches!(self.source, HashSource::RoutingKey)
    }

    pub(super) fn add_binding(&mut self, binding: &BindingSpec, target: T) {
        let name_hash = hash_bytes(binding.destination.name().as_bytes());
        self.by_weight
            .entry(parse_weight(binding).unwrap_or(1))
            .or_insert_with(Candidates::new)
            .insert(target, name_hash);
    }

    pub(super) fn remove_binding(&mut self, binding: &BindingSpec, target: T) {
        if let Entry::Occupied(mut candidates) = self.by_weight.entry(parse_weight(binding).unwrap_or(1)) {
            candidates.get_mut().remove(target);
            if candidates.get().targets.is_empty() {
                candidates.remove();
            }
        }
    }

    pub(super) fn route(&self, key: &[u8], properties: PropertiesView<'_>) -> Option<T> {
        let key_hash = match &self.source {
            HashSource::RoutingKey => hash_bytes(key),
            HashSource::Header(name) => {
                hash_bytes(&properties.header(name).map(|value| value.as_key()).unwrap_or_default())
            }
            HashSource::MessageId => hash_bytes(properties.message_id().unwrap_or_default()),
            HashSource::CorrelationId => hash_bytes(properties.correlation_id().unwrap_or_default()),
            HashSource::Timestamp => hash_bytes(&properties.timestamp().unwrap_or_default().to_be_bytes()),
        };
        // Among equal weights the highest hash has the highest score, so only it needs a logarithm.
        let scored = self.by_weight.iter().filter_map(|(weight, candidates)| {
            let (hash, target) = candidates.find_highest_hash(key_hash)?;
            Some(((hash as f64 / u64::MAX as f64).ln() / f64::from(*weight), target))
        });
        scored.max_by(|(left, _), (right, _)| left.total_cmp(right)).map(|(_, target)| target)
    }
}

/// The SplitMix64 finalizer: every bit of the result depends on every bit of `number`.
fn mix_bits(number: u64) -> u64 {
    let rounds = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
    rounds.into_iter().fold(number, |state, (shift, factor)| (state ^ state >> shift).wrapping_mul(factor))
}

fn hash_bytes(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).first_chunk().copied().map_or(0, u64::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Envelope, Properties};

    fn create_binding(target: usize) -> BindingSpec {
        let key = (1 + target % 3).to_string();
        BindingSpec { key, ..BindingSpec::queue(format!("queue-{target}"), "shards") }
    }

    fn route_keys(router: &HashRouter<usize>) -> Vec<usize> {
        let message = Envelope::new(b"shards", b"", &Properties::default(), b"").unwrap();
        let route_key = |index| router.route(format!("key-{index}").as_bytes(), message.properties());
        (0..8).filter_map(route_key).collect()
    }

    #[test]
    fn mapping_of_keys_to_queues_is_stable() {
        let mut router = HashRouter::new(&Table::new()).unwrap();
        for target in (0..2000).chain((1..2000).step_by(2)) {
            router.add_binding(&create_binding(target), target);
        }
        assert_eq!(route_keys(&router), [1450, 1198, 41, 1957, 993, 1477, 553, 764]);
        for target in 0..2000 {
            router.remove_binding(&create_binding(target), target);
        }
        assert_eq!(route_keys(&router), [1811, 611, 41, 1957, 993, 1477, 553, 811]);
        for target in (1..2000).step_by(2) {
            router.remove_binding(&create_binding(target), target);
        }
        assert!(router.by_weight.is_empty());
    }
}
