//! A stream's consumers, in the order in which they subscribed. Of those with one name, the earliest is active.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::consumer::{ConsumerStatus, StreamConsumer};
use super::stored_offsets::StoredOffsets;
use crate::queue::consumer::DeliverySink;
use crate::queue::scheduler::ConsumerId;
use crate::store::Position;

#[derive(Default)]
pub(super) struct ConsumerTable {
    consumers: BTreeMap<ConsumerId, StreamConsumer>,
    /// The consumers that are not cancelled.
    subscribed_count: usize,
    last_serial: u64,
    /// The next batch starts after this consumer.
    pub last_served: Option<ConsumerId>,
}

impl ConsumerTable {
    pub fn subscribed_count(&self) -> usize {
        self.subscribed_count
    }

    pub fn get(&self, id: ConsumerId) -> Option<&StreamConsumer> {
        self.consumers.get(&id)
    }

    pub fn get_mut(&mut self, id: ConsumerId) -> Option<&mut StreamConsumer> {
        self.consumers.get_mut(&id)
    }

    pub fn add(&mut self, mut consumer: StreamConsumer, stored_offsets: &mut StoredOffsets) -> ConsumerId {
        let has_same_name =
            |other: &StreamConsumer| other.status == ConsumerStatus::Active && other.name == consumer.name;
        if consumer.name.is_none() || !self.consumers.values().any(has_same_name) {
            consumer.activate(stored_offsets);
        }
        self.subscribed_count += 1;
        self.last_serial += 1;
        let id = ConsumerId::from_serial(self.last_serial);
        self.consumers.insert(id, consumer);
        id
    }

    /// Ends a subscription, and activates the next consumer with the same name.
    pub fn cancel(&mut self, id: ConsumerId, stored_offsets: &mut StoredOffsets) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let previous_status = std::mem::replace(&mut consumer.status, ConsumerStatus::Cancelled);
        if previous_status == ConsumerStatus::Cancelled {
            return;
        }
        self.subscribed_count -= 1;
        if let Some(name) = consumer.name.clone().filter(|_| previous_status == ConsumerStatus::Active)
            && let Some(successor) = self
                .consumers
                .values_mut()
                .find(|other| other.status == ConsumerStatus::Standby && other.name.as_ref() == Some(&name))
        {
            successor.activate(stored_offsets);
        }
        self.remove_if_finished(id);
    }

    /// Removes a consumer that is cancelled and has no unacked deliveries.
    pub fn remove_if_finished(&mut self, id: ConsumerId) {
        if self.get(id).is_some_and(|consumer| {
            consumer.status == ConsumerStatus::Cancelled && consumer.unacked_count() == 0
        }) {
            self.consumers.remove(&id);
        }
    }

    /// Removes all consumers, and returns the sinks of those that are subscribed.
    pub fn remove_all(&mut self) -> Vec<Arc<dyn DeliverySink>> {
        self.subscribed_count = 0;
        let consumers = std::mem::take(&mut self.consumers).into_values();
        let subscribed = consumers.filter(|consumer| consumer.status != ConsumerStatus::Cancelled);
        subscribed.filter_map(|consumer| consumer.sink.upgrade()).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &StreamConsumer> {
        self.consumers.values()
    }

    pub fn count_unacked(&self) -> usize {
        self.consumers.values().map(StreamConsumer::unacked_count).sum()
    }

    /// The cursors of the active consumers, in no order.
    pub fn iter_cursors(&self) -> impl Iterator<Item = Position> {
        let active = self.consumers.values().filter(|consumer| consumer.status == ConsumerStatus::Active);
        active.filter_map(StreamConsumer::get_position)
    }

    pub fn list_sorted_cursors(&self) -> Vec<Position> {
        let mut cursors: Vec<_> = self.iter_cursors().collect();
        cursors.sort_unstable();
        cursors
    }

    /// The consumers that have credit and are before `end`, round-robin.
    pub fn iter_ready(&self, end: Position) -> impl Iterator<Item = ConsumerId> {
        let last_served = self.last_served.unwrap_or(ConsumerId::from_serial(0));
        let later = self.consumers.range((Bound::Excluded(last_served), Bound::Unbounded));
        later
            .chain(self.consumers.range(..=last_served))
            .filter(move |(_, consumer)| {
                consumer.compute_credit() > 0 && consumer.get_position().is_none_or(|position| position < end)
            })
            .map(|(id, _)| *id)
    }
}
