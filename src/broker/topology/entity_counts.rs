//! The numbers of queues, exchanges and bindings, whose limits span all vhosts.

use std::iter::Sum;
use std::ops::{Add, Sub};

use super::event::{TopologyEvent, VhostEvent};
use super::vhost_state::VhostState;
use crate::broker::settings::{Limits, check_count_limit};
use crate::model::Result;

#[derive(Clone, Copy, Default)]
pub(in crate::broker) struct EntityCounts {
    pub(super) queues: usize,
    /// Excludes the built-in exchanges.
    pub(super) exchanges: usize,
    pub(super) bindings: usize,
}

impl EntityCounts {
    pub fn count_existing(vhost: &VhostState) -> Self {
        Self {
            queues: vhost.queue_definitions.len(),
            exchanges: vhost.declared_exchange_count(),
            bindings: vhost.bindings.len(),
        }
    }

    pub fn count_created(events: &[TopologyEvent]) -> Self {
        let mut counts = Self::default();
        for event in events {
            match event {
                TopologyEvent::InVhost { event: VhostEvent::QueueCreated(_), .. } => counts.queues += 1,
                TopologyEvent::InVhost { event: VhostEvent::ExchangeCreated(_), .. } => counts.exchanges += 1,
                TopologyEvent::InVhost { event: VhostEvent::BindingCreated(_), .. } => counts.bindings += 1,
                _ => {}
            }
        }
        counts
    }

    /// Adds `created`, unless that raises a count above its limit.
    pub fn reserve(&mut self, created: Self, limits: &Limits) -> Result<()> {
        for (label, existing_count, created_count, limit) in [
            ("queues", self.queues, created.queues, limits.queues),
            ("exchanges", self.exchanges, created.exchanges, limits.exchanges),
            ("bindings", self.bindings, created.bindings, limits.bindings),
        ] {
            if created_count > 0 {
                check_count_limit(label, existing_count + created_count, limit)?;
            }
        }
        *self = *self + created;
        Ok(())
    }
}

impl Add for EntityCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            queues: self.queues + other.queues,
            exchanges: self.exchanges + other.exchanges,
            bindings: self.bindings + other.bindings,
        }
    }
}

impl Sub for EntityCounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            queues: self.queues - other.queues,
            exchanges: self.exchanges - other.exchanges,
            bindings: self.bindings - other.bindings,
        }
    }
}

impl Sum for EntityCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Self::add)
    }
}
