//! The contents of one vhost, and how events change them.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::binding_table::{Binding, BindingTable, encode_sorted_arguments};
use super::event::VhostEvent;
use super::exchange::{BUILT_IN_EXCHANGES, Exchange, find_built_in_exchange};
use super::index::{ExchangeIndex, QueueIndex, Target};
use super::policy::AppliedPolicy;
use super::policy_set::PolicySet;
use super::queue_definition::{QueueDefinition, QueueKind, SessionId};
use super::restrictions::VhostRestrictions;
use super::schedule_set::ScheduleSet;
use super::shovel::Shovel;
use crate::broker::access::{Authorizer, Grant, Principal};
use crate::model::{
    BindingSpec, Destination, Entity, Error, ExchangeSpec, Permission, Result, Table, Text, VhostMetadata,
};

pub(in crate::broker) struct VhostState {
    pub name: String,
    pub metadata: VhostMetadata,
    pub exchanges: Slab<Exchange>,
    pub policies: PolicySet,
    pub restrictions: VhostRestrictions,
    pub schedules: ScheduleSet,
    /// By name.
    pub shovels: BTreeMap<String, Arc<Shovel>>,
    /// By user name.
    pub(super) grants: HashMap<String, Arc<Grant>>,
    pub(super) queue_definitions: Slab<Arc<QueueDefinition>>,
    pub(super) bindings: BindingTable,
    queue_indexes: HashMap<Text, QueueIndex>,
    exchange_indexes: HashMap<Text, ExchangeIndex>,
    exclusive_queues: BTreeSet<(SessionId, QueueIndex)>,
    reply_queue_count: usize,
}

impl VhostState {
    pub fn new(name: &str) -> Self {
        let mut vhost = Self {
            name: name.to_owned(),
            metadata: VhostMetadata::new(),
            exchanges: Slab::new(),
            policies: PolicySet::default(),
            restrictions: VhostRestrictions::default(),
            schedules: ScheduleSet::default(),
            shovels: BTreeMap::new(),
            grants: HashMap::default(),
            queue_definitions: Slab::new(),
            bindings: BindingTable::default(),
            queue_indexes: HashMap::default(),
            exchange_indexes: HashMap::default(),
            exclusive_queues: BTreeSet::new(),
            reply_queue_count: 0,
        };
        for spec in BUILT_IN_EXCHANGES.into_iter().filter_map(|(name, _)| find_built_in_exchange(name)) {
            vhost.add_exchange(spec);
        }
        vhost
    }

    #[inline]
    pub fn create_authorizer<'a>(&'a self, principal: &'a Principal) -> Authorizer<'a> {
        let grant = principal.user_name().and_then(|user| self.grants.get(user)).map(Arc::as_ref);
        let topic_grants = principal.user_name().and_then(|user| self.restrictions.topic_grants.get(user));
        Authorizer { principal, vhost: &self.name, grant, topic_grants }
    }

    pub fn iter_permissions(&self) -> impl Iterator<Item = &Permission> {
        self.grants.values().map(|grant| &grant.permission)
    }

    #[inline]
    pub fn get_queue_index(&self, name: impl AsRef<[u8]>) -> Option<QueueIndex> {
        self.queue_indexes.get(name.as_ref()).copied()
    }

    pub fn find_queue(&self, name: &str) -> Result<QueueIndex> {
        self.get_queue_index(name).ok_or_else(|| Error::not_found(Entity::Queue, name))
    }

    pub fn get_queue(&self, name: &str) -> Option<&QueueDefinition> {
        Some(&self.queue_definitions[self.get_queue_index(name)?])
    }

    pub fn iter_exclusive_queues(&self, owner: SessionId) -> impl Iterator<Item = QueueIndex> {
        self.exclusive_queues.range((owner, 0)..=(owner, QueueIndex::MAX)).map(|(_, index)| *index)
    }

    #[inline]
    pub fn get_exchange_index(&self, name: impl AsRef<[u8]>) -> Option<ExchangeIndex> {
        self.exchange_indexes.get(name.as_ref()).copied()
    }

    #[inline]
    pub fn find_exchange(&self, name: impl AsRef<[u8]>) -> Result<ExchangeIndex> {
        self.get_exchange_index(&name)
            .ok_or_else(|| Error::not_found(Entity::Exchange, String::from_utf8_lossy(name.as_ref())))
    }

    pub fn find_target(&self, destination: &Destination) -> Result<Target> {
        match destination {
            Destination::Queue(name) => self.find_queue(name).map(Target::Queue),
            Destination::Exchange(name) => self.find_exchange(name).map(Target::Exchange),
        }
    }

    /// Whether `destination` exists and the catalog stores its bindings. As in RabbitMQ 4.2, every
    /// exchange is stored, even if it is not durable.
    pub fn is_durable_destination(&self, destination: &Destination) -> bool {
        match destination {
            Destination::Queue(name) => self.get_queue(name).is_some_and(QueueDefinition::is_durable),
            Destination::Exchange(name) => self.get_exchange_index(name).is_some(),
        }
    }

    pub fn list_bindings(&self) -> Vec<BindingSpec> {
        self.bindings.iter().map(|binding| self.to_binding_spec(binding)).collect()
    }

    pub fn list_bindings_to(&self, destination: Target) -> Vec<BindingSpec> {
        self.bindings.iter_to(destination).map(|binding| self.to_binding_spec(binding)).collect()
    }

    pub fn list_bindings_from(&self, source: ExchangeIndex) -> Vec<BindingSpec> {
        self.bindings.iter_from(source).map(|binding| self.to_binding_spec(binding)).collect()
    }

    /// The existing binding that `spec` describes.
    pub(super) fn find_binding(&self, spec: &BindingSpec) -> Option<Binding> {
        self.resolve_binding(spec).ok().filter(|binding| self.bindings.contains(binding))
    }

    pub(super) fn to_binding_spec(&self, binding: &Binding) -> BindingSpec {
        BindingSpec {
            source: self.exchanges[binding.source].spec.name.clone(),
            destination: match binding.destination {
                Target::Queue(index) => Destination::Queue(self.queue_definitions[index].spec.name.clone()),
                Target::Exchange(index) => Destination::Exchange(self.exchanges[index].spec.name.clone()),
            },
            key: binding.key.clone(),
            arguments: Table::decode(&binding.arguments).unwrap_or_default(),
        }
    }

    /// Merges the queue's policy and operator policy, if it has either, into its own arguments.
    pub fn apply_policies(&self, definition: &QueueDefinition) -> Option<AppliedPolicy> {
        self.policies.apply_policy(definition, &self.restrictions.operator_policies)
    }

    /// Excludes the queues of direct replies.
    pub(super) fn standard_queue_count(&self) -> usize {
        self.queue_definitions.len() - self.reply_queue_count
    }

    /// Excludes the built-in exchanges.
    pub(super) fn declared_exchange_count(&self) -> usize {
        self.exchanges.len() - BUILT_IN_EXCHANGES.len()
    }

    /// An event that refers to a missing entity has no effect.
    pub fn apply_event(&mut self, event: &VhostEvent) {
        match event {
            VhostEvent::PermissionSet(grant) => {
                self.grants.insert(grant.permission.user.clone(), Arc::clone(grant));
            }
            VhostEvent::PermissionDeleted(permission) => {
                self.grants.remove(&permission.user);
            }
            VhostEvent::PoliciesChanged { stored, deleted } => {
                let changed = self.policies.list_changed(stored, deleted);
                self.policies.update(stored, deleted);
                for (_, exchange) in &mut self.exchanges {
                    if changed.iter().any(|policy| policy.matches_exchange(&exchange.spec.name)) {
                        exchange.apply_policies(&self.policies);
                    }
                }
            }
            VhostEvent::Restriction(event) => self.restrictions.apply_event(event),
            VhostEvent::QueuePolicyOutdated { .. } => {}
            VhostEvent::ExchangeCreated(spec) => self.add_exchange(spec.clone()),
            VhostEvent::ExchangeDeleted(spec) => self.remove_exchange(&spec.name),
            VhostEvent::QueueCreated(definition) => self.add_queue(definition),
            VhostEvent::QueueUpdated { definition, .. } => {
                if let Some(index) = self.get_queue_index(&definition.spec.name) {
                    self.queue_definitions[index] = Arc::clone(definition);
                }
            }
            VhostEvent::QueueDeleted { name } => self.remove_queue(name),
            VhostEvent::ScheduleSet(schedule) => self.schedules.insert(schedule),
            VhostEvent::ScheduleDeleted(schedule) => self.schedules.remove(&schedule.spec.name),
            VhostEvent::ShovelSet(shovel) => {
                _ = self.shovels.insert(shovel.spec.name.clone(), Arc::clone(shovel))
            }
            VhostEvent::ShovelDeleted(shovel) => _ = self.shovels.remove(&shovel.spec.name),
            VhostEvent::BindingCreated(spec) => self.add_binding(spec),
            VhostEvent::BindingDeleted(spec) => {
                if let Ok(binding) = self.resolve_binding(spec) {
                    self.remove_binding(&binding);
                }
            }
        }
    }

    fn add_exchange(&mut self, spec: ExchangeSpec) {
        if let Ok(exchange) = Exchange::new(spec, &self.policies) {
            let name = exchange.spec.name.as_str().into();
            self.exchange_indexes.insert(name, self.exchanges.insert(exchange));
        }
    }

    fn remove_exchange(&mut self, name: &str) {
        if let Some(index) = self.exchange_indexes.remove(name.as_bytes()) {
            self.remove_attached_bindings(Target::Exchange(index));
            self.exchanges.remove(index);
        }
    }

    fn add_queue(&mut self, definition: &Arc<QueueDefinition>) {
        let index = self.queue_definitions.insert(Arc::clone(definition));
        self.queue_indexes.insert(definition.spec.name.as_str().into(), index);
        self.reply_queue_count += usize::from(definition.kind == QueueKind::DirectReply);
        if let Some(owner) = definition.owner {
            self.exclusive_queues.insert((owner, index));
        }
    }

    fn remove_queue(&mut self, name: &str) {
        let Some(index) = self.queue_indexes.remove(name.as_bytes()) else { return };
        self.remove_attached_bindings(Target::Queue(index));
        let definition = self.queue_definitions.remove(index);
        self.reply_queue_count -= usize::from(definition.kind == QueueKind::DirectReply);
        if let Some(owner) = definition.owner {
            self.exclusive_queues.remove(&(owner, index));
        }
    }

    fn add_binding(&mut self, spec: &BindingSpec) {
        let Ok(binding) = self.resolve_binding(spec) else { return };
        if self.bindings.insert(binding.clone()) {
            let spec = self.to_binding_spec(&binding);
            let source = &mut self.exchanges[binding.source];
            source.router.add_binding(&spec, binding.destination);
            source.binding_count += 1;
        }
    }

    fn remove_binding(&mut self, binding: &Binding) {
        if self.bindings.remove(binding) {
            let spec = self.to_binding_spec(binding);
            let source = &mut self.exchanges[binding.source];
            source.router.remove_binding(&spec, binding.destination);
            source.binding_count -= 1;
        }
    }

    /// Ensures that no router refers to a freed index, whichever events preceded the deletion.
    fn remove_attached_bindings(&mut self, target: Target) {
        let attached: Vec<_> = self.bindings.iter_attached(target).cloned().collect();
        for binding in &attached {
            self.remove_binding(binding);
        }
    }

    fn resolve_binding(&self, spec: &BindingSpec) -> Result<Binding> {
        Ok(Binding {
            source: self.find_exchange(&spec.source)?,
            destination: self.find_target(&spec.destination)?,
            key: spec.key.clone(),
            arguments: encode_sorted_arguments(&spec.arguments)?,
        })
    }
}
