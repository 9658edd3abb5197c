//! Ordered groups: one message of each group is active, and those that follow it are parked.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::model::{Envelope, argument};
use crate::store::Position;

/// The maximum number of messages that are parked while scanning for one whose group is idle.
const MAX_PARKED: usize = 65_536;

/// A hash of a group's id. Two groups whose hashes collide are processed as one.
type GroupKey = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupAdmission {
    /// The message has no group, or is its group's active message.
    Deliverable,
    Parked,
}

#[derive(Default)]
pub(super) struct OrderedGroups {
    hasher: RandomState,
    active_by_group: HashMap<GroupKey, Position>,
    /// The inverse of `active_by_group`.
    in_flight: HashMap<Position, GroupKey>,
    /// The parked messages in queue order. All of them count as ready.
    parked: BTreeMap<Position, GroupKey>,
    parked_by_group: BTreeSet<(GroupKey, Position)>,
}

impl OrderedGroups {
    pub fn len(&self) -> usize {
        self.in_flight.len() + self.parked.len()
    }

    pub fn parked_count(&self) -> u64 {
        self.parked.len() as u64
    }

    pub fn can_scan_ahead(&self) -> bool {
        self.parked.len() < MAX_PARKED
    }

    pub fn is_parked(&self, position: Position) -> bool {
        self.parked.contains_key(&position)
    }

    pub fn parked_from(&self, from: Position) -> impl Iterator<Item = Position> {
        self.parked.range(from..).map(|(position, _)| *position)
    }

    /// Returns the active message of each group that has parked messages, and their number.
    pub fn list_blocking_messages(&self) -> Vec<(Position, u64)> {
        let mut counts: Vec<(GroupKey, u64)> = Vec::new();
        for &(key, _) in &self.parked_by_group {
            match counts.last_mut() {
                Some((last_key, count)) if *last_key == key => *count += 1,
                _ => counts.push((key, 1)),
            }
        }
        counts
            .into_iter()
            .filter_map(|(key, count)| Some((*self.active_by_group.get(&key)?, count)))
            .collect()
    }

    /// Activates a message, or parks it if its group already has an active one.
    pub fn admit(&mut self, position: Position, envelope: &Envelope) -> GroupAdmission {
        let Some(busy_group) = self.try_activate(position, envelope) else {
            return GroupAdmission::Deliverable;
        };
        self.parked.insert(position, busy_group);
        self.parked_by_group.insert((busy_group, position));
        GroupAdmission::Parked
    }

    /// Activates a message if its group is idle. Otherwise returns the key of that group.
    pub fn try_activate(&mut self, position: Position, envelope: &Envelope) -> Option<GroupKey> {
        let id = envelope.properties().header(argument::GROUP)?.as_key();
        let key = (!id.is_empty()).then(|| self.hasher.hash_one(id))?;
        if *self.active_by_group.entry(key).or_insert(position) != position {
            return Some(key);
        }
        self.in_flight.insert(position, key);
        None
    }

    /// Removes a message. Returns the message that becomes active as a result.
    #[inline]
    pub fn remove(&mut self, position: Position) -> Option<Position> {
        if self.in_flight.is_empty() {
            return None;
        }
        if let Some(key) = self.parked.remove(&position) {
            self.parked_by_group.remove(&(key, position));
            return None;
        }
        let key = self.in_flight.remove(&position)?;
        self.active_by_group.remove(&key);
        let group_range = (key, Position::default())..=(key, Position(u64::MAX));
        let (_, next) = self.parked_by_group.extract_if(group_range, |_| true).next()?;
        self.parked.remove(&next);
        self.active_by_group.insert(key, next);
        self.in_flight.insert(next, key);
        Some(next)
    }

    /// Removes and returns the parked messages.
    pub fn take_parked(&mut self) -> Vec<Position> {
        self.parked_by_group.clear();
        std::mem::take(&mut self.parked).into_keys().collect()
    }

    /// Releases the groups whose active message fails `is_live`. No message may be parked.
    pub fn retain(&mut self, is_live: impl Fn(Position) -> bool) {
        self.active_by_group.retain(|_, position| is_live(*position));
        self.in_flight.retain(|position, _| is_live(*position));
    }
}
