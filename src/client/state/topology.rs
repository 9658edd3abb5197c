//! The topology that a disconnect or a broker restart can delete, recorded for recovery.

use std::collections::BTreeMap;

use crate::model::{BindingSpec, Destination, ExchangeSpec, QueueSpec};

/// The temporary queues and exchanges that this connection declared, and its bindings to or from them.
#[derive(Clone, Default)]
pub(crate) struct RecordedTopology {
    pub exchanges: BTreeMap<String, ExchangeSpec>,
    /// By current name. The spec's `name` is empty for a server-named queue.
    pub queues: BTreeMap<String, QueueSpec>,
    /// By destination and binding key.
    bindings: BTreeMap<Destination, BTreeMap<String, Vec<BindingSpec>>>,
}

impl RecordedTopology {
    pub fn add_queue(&mut self, name: &str, spec: QueueSpec) {
        if !spec.durable || spec.exclusive || spec.auto_delete {
            self.queues.entry(name.into()).or_insert(spec);
        }
    }

    pub fn remove_queue(&mut self, name: &str) {
        self.queues.remove(name);
        self.bindings.remove(&Destination::Queue(name.into()));
    }

    pub(super) fn rename_queue(&mut self, old_name: &str, new_name: &str) {
        if let Some(spec) = self.queues.remove(old_name) {
            self.queues.insert(new_name.into(), spec);
        }
        let by_key = self.bindings.remove(&Destination::Queue(old_name.into())).unwrap_or_default();
        for binding in by_key.into_values().flatten() {
            self.add_binding(BindingSpec { destination: Destination::Queue(new_name.into()), ..binding });
        }
    }

    pub fn add_exchange(&mut self, spec: ExchangeSpec) {
        if !spec.durable || spec.auto_delete {
            self.exchanges.insert(spec.name.clone(), spec);
        }
    }

    pub fn remove_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.bindings.remove(&Destination::Exchange(name.into()));
        for bindings in self.bindings.values_mut().flat_map(BTreeMap::values_mut) {
            bindings.retain(|binding| binding.source != name);
        }
    }

    pub fn add_binding(&mut self, binding: BindingSpec) {
        let has_temporary_destination = match &binding.destination {
            Destination::Queue(name) => self.queues.contains_key(name),
            Destination::Exchange(name) => self.exchanges.contains_key(name),
        };
        if has_temporary_destination || self.exchanges.contains_key(&binding.source) {
            self.remove_binding(&binding);
            let by_key = self.bindings.entry(binding.destination.clone()).or_default();
            by_key.entry(binding.key.clone()).or_default().push(binding);
        }
    }

    pub fn remove_binding(&mut self, binding: &BindingSpec) {
        if let Some(by_key) = self.bindings.get_mut(&binding.destination)
            && let Some(bindings) = by_key.get_mut(&binding.key)
        {
            bindings.retain(|existing| existing != binding);
            if bindings.is_empty() {
                by_key.remove(&binding.key);
            }
        }
    }

    pub fn list_bindings(&self) -> Vec<BindingSpec> {
        self.bindings.values().flat_map(BTreeMap::values).flatten().cloned().collect()
    }
}
