//! One vhost's topology, together with the live queue of each queue definition.

use std::ops::{Deref, Index};
use std::sync::Arc;

use super::queue_entry::QueueEntry;
use crate::broker::access::{Authorizer, Principal};
use crate::broker::topology::{QueueIndex, QueueKind, SessionId, TopologyEvent, VhostEvent, VhostState};
use crate::model::{Entity, Error, Result};
use crate::queue::{Queue, TotalsHistory, VhostMemory};
use crate::store::QueueId;

/// The contents of a vhost's lock. Each queue definition has an entry at the same index.
pub(in crate::broker) struct VhostSlot {
    pub(super) name: Arc<str>,
    /// `None` before the vhost is created and after it is deleted.
    state: Option<VhostState>,
    queues: QueueTable,
    pub(super) memory: Arc<VhostMemory>,
    history: Arc<TotalsHistory>,
}

/// The live queues of one vhost. A slot is `None` while its index is vacant in the topology.
#[derive(Default)]
pub(in crate::broker) struct QueueTable(Vec<Option<QueueEntry>>);

/// The vhost in a [`VhostSlot`]. Dereferences to the [`VhostState`].
#[derive(Clone, Copy)]
pub(in crate::broker) struct LiveVhost<'a> {
    state: &'a VhostState,
    pub queues: &'a QueueTable,
    pub history: &'a Arc<TotalsHistory>,
}

impl VhostSlot {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            state: None,
            queues: QueueTable::default(),
            memory: Arc::default(),
            history: Arc::default(),
        }
    }

    #[inline]
    pub fn get_vhost(&self) -> Result<LiveVhost<'_>> {
        let state = self.state.as_ref().ok_or_else(|| Error::not_found(Entity::Vhost, &*self.name))?;
        Ok(LiveVhost { state, queues: &self.queues, history: &self.history })
    }

    pub(super) fn state(&self) -> Option<&VhostState> {
        self.state.as_ref()
    }

    /// Applies an event of this vhost. After `QueueCreated` and `QueueUpdated`,
    /// [`Self::set_queue_entry`] must follow.
    pub(super) fn apply_event(&mut self, event: &TopologyEvent) {
        match event {
            TopologyEvent::VhostSet { name, metadata } => {
                self.state.get_or_insert_with(|| VhostState::new(name)).metadata = metadata.clone();
            }
            TopologyEvent::VhostDeleted { .. } => self.clear(),
            TopologyEvent::InVhost { event, .. } => {
                if let VhostEvent::QueueDeleted { name } = event
                    && let Some(slot) = self.find_queue_slot(name)
                {
                    *slot = None;
                }
                if let Some(state) = &mut self.state {
                    state.apply_event(event);
                }
            }
            TopologyEvent::UserSet(_)
            | TopologyEvent::UserLimitSet(_)
            | TopologyEvent::UserLimitDeleted(_)
            | TopologyEvent::UserDeleted { .. } => {}
        }
    }

    pub(super) fn clear(&mut self) {
        self.state = None;
        self.queues = QueueTable::default();
    }

    /// Stores `entry` at the index of its definition.
    pub(super) fn set_queue_entry(&mut self, entry: QueueEntry) {
        if let Some(slot) = self.find_queue_slot(entry.queue.name()) {
            *slot = Some(entry);
        }
    }

    fn find_queue_slot(&mut self, name: &str) -> Option<&mut Option<QueueEntry>> {
        let index = self.state.as_ref()?.get_queue_index(name)?;
        let QueueTable(slots) = &mut self.queues;
        if slots.len() <= index {
            slots.resize(index + 1, None);
        }
        Some(&mut slots[index])
    }
}

impl QueueTable {
    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.0.iter().flatten()
    }
}

impl Index<QueueIndex> for QueueTable {
    type Output = QueueEntry;

    #[inline]
    fn index(&self, index: QueueIndex) -> &QueueEntry {
        self.0[index].as_ref().expect("each queue definition has a live queue")
    }
}

impl<'a> LiveVhost<'a> {
    #[inline]
    pub fn create_authorizer(self, principal: &'a Principal) -> Authorizer<'a> {
        self.state.create_authorizer(principal)
    }

    pub fn find_queue_entry(self, name: &str) -> Result<&'a QueueEntry> {
        Ok(&self.queues[self.find_queue(name)?])
    }

    /// The index of the queue with `name` and `id`, unless it was deleted. A later queue with the same name does not match.
    pub fn find_queue_instance(self, name: &str, id: QueueId) -> Option<QueueIndex> {
        self.get_queue_index(name).filter(|index| self.queues[*index].queue.id() == id)
    }

    /// The queues that lists show.
    pub fn iter_standard_queues(self) -> impl Iterator<Item = &'a QueueEntry> {
        self.queues.iter().filter(|entry| entry.definition.kind == QueueKind::Standard)
    }

    pub fn list_exclusive_queues(self, owner: SessionId) -> Vec<Arc<Queue>> {
        self.iter_exclusive_queues(owner)
            .filter_map(|index| self.queues[index].queue.as_standard().cloned())
            .collect()
    }
}

impl Deref for LiveVhost<'_> {
    type Target = VhostState;

    #[inline]
    fn deref(&self) -> &VhostState {
        self.state
    }
}
