//! The state that a command is validated against.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use crate::broker::settings::Limits;
use crate::broker::topology::event::{TopologyEvent, VhostEvent};
use crate::broker::topology::exchange::find_built_in_exchange;
use crate::broker::topology::queue_definition::QueueDefinition;
use crate::broker::topology::state::Topology;
use crate::model::{Entity, Error, ExchangeSpec, Password, Result, VhostMetadata};

/// Read-only access to the topology and to the limits on it.
#[derive(Clone, Copy)]
pub(in crate::broker) struct TopologyView<'a> {
    pub topology: &'a Topology<'a>,
    pub limits: &'a Limits,
}

/// A view plus the events of the current command so far.
///
/// Lookups include what those events create, so each entry of an import sees the earlier ones. They do
/// not reflect deletions: no command looks up what it has deleted.
pub(super) struct StagedTopology<'a> {
    pub view: TopologyView<'a>,
    events: Vec<TopologyEvent>,
    vhosts: HashMap<String, StagedVhost>,
    passwords: HashMap<String, Password>,
}

#[derive(Default)]
struct StagedVhost {
    metadata: Option<VhostMetadata>,
    exchanges: HashMap<String, ExchangeSpec>,
    queues: HashMap<String, Arc<QueueDefinition>>,
}

impl<'a> StagedTopology<'a> {
    pub fn new(view: TopologyView<'a>) -> Self {
        Self { view, events: Vec::new(), vhosts: HashMap::default(), passwords: HashMap::default() }
    }

    pub fn push_event(&mut self, event: TopologyEvent) {
        match &event {
            TopologyEvent::VhostSet { name, metadata } => {
                self.vhosts.entry(name.clone()).or_default().metadata = Some(metadata.clone());
            }
            TopologyEvent::UserSet(user) => {
                self.passwords.insert(user.name.clone(), user.password.clone().unwrap_or(Password::Disabled));
            }
            TopologyEvent::InVhost { vhost, event: VhostEvent::ExchangeCreated(spec) } => {
                self.vhosts
                    .entry(vhost.clone())
                    .or_default()
                    .exchanges
                    .insert(spec.name.clone(), spec.clone());
            }
            TopologyEvent::InVhost { vhost, event: VhostEvent::QueueCreated(definition) } => {
                let queues = &mut self.vhosts.entry(vhost.clone()).or_default().queues;
                queues.insert(definition.spec.name.clone(), Arc::clone(definition));
            }
            _ => {}
        }
        self.events.push(event);
    }

    pub fn push_events(&mut self, events: impl IntoIterator<Item = TopologyEvent>) {
        for event in events {
            self.push_event(event);
        }
    }

    pub fn count_created_queues(&self, vhost: &str) -> usize {
        self.vhosts.get(vhost).map_or(0, |staged| staged.queues.len())
    }

    pub fn events(&self) -> &[TopologyEvent] {
        &self.events
    }

    pub fn into_events(self) -> Vec<TopologyEvent> {
        self.events
    }

    /// Fails if the vhost does not exist.
    pub fn get_metadata(&self, vhost: &str) -> Result<&VhostMetadata> {
        match self.vhosts.get(vhost).and_then(|staged| staged.metadata.as_ref()) {
            Some(metadata) => Ok(metadata),
            None => Ok(&self.view.topology.get_vhost(vhost)?.metadata),
        }
    }

    /// Fails if the user does not exist.
    pub fn get_password(&self, user: &str) -> Result<&Password> {
        match self.passwords.get(user) {
            Some(password) => Ok(password),
            None => Ok(&self.view.topology.users.get_user(user)?.credential.hash),
        }
    }

    pub fn get_exchange(&self, vhost: &str, name: &str) -> Result<Cow<'_, ExchangeSpec>> {
        let existing = self
            .view
            .topology
            .vhosts
            .get(vhost)
            .and_then(|vhost| Some(&vhost.exchanges[vhost.get_exchange_index(name)?].spec));
        existing
            .or_else(|| self.vhosts.get(vhost)?.exchanges.get(name))
            .map(Cow::Borrowed)
            // A staged vhost has no events for its built-in exchanges.
            .or_else(|| find_built_in_exchange(name).map(Cow::Owned))
            .ok_or_else(|| Error::not_found(Entity::Exchange, name))
    }

    pub fn get_queue(&self, vhost: &str, name: &str) -> Result<&QueueDefinition> {
        let existing = self.view.topology.vhosts.get(vhost).and_then(|vhost| vhost.get_queue(name));
        existing
            .or_else(|| self.vhosts.get(vhost)?.queues.get(name).map(Arc::as_ref))
            .ok_or_else(|| Error::not_found(Entity::Queue, name))
    }
}
