//! The policies of one vhost: which one applies to a queue or an exchange, and the resulting settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::operator_policy::merge_operator_settings;
use super::policy::{AppliedPolicy, CompiledPolicy, to_policy_definition};
use super::queue_definition::{QueueDefinition, QueueKind};
use crate::model::{Policy, QueueType, Table};

#[derive(Default)]
pub(in crate::broker) struct PolicySet {
    by_name: BTreeMap<String, Arc<CompiledPolicy>>,
}

impl PolicySet {
    /// Sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.by_name.values().map(|compiled| &compiled.policy)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Merges the queue's policy and the matching one of `operator_policies` into its own arguments.
    pub(super) fn apply_policy(
        &self,
        definition: &QueueDefinition,
        operator_policies: &Self,
    ) -> Option<AppliedPolicy> {
        let own = definition.current_spec().arguments;
        let policy = match (&definition.retained_policy, definition.kind) {
            (Some(retained), _) => {
                Some((&retained.name, to_policy_definition(&retained.arguments), &retained.arguments))
            }
            (None, QueueKind::DirectReply) => return None,
            (None, QueueKind::Standard) => {
                self.find_queue_policy(&definition.spec.name, &own).map(|compiled| {
                    (&compiled.policy.name, compiled.policy.definition.clone(), &compiled.arguments)
                })
            }
        };
        let Some(operator) = operator_policies.find_queue_policy(&definition.spec.name, &own) else {
            return policy
                .map(|(name, keys, arguments)| AppliedPolicy::new(Some(name), None, keys, arguments, own));
        };
        let name = policy.as_ref().map(|(name, ..)| name.as_str());
        let (mut keys, mut arguments) =
            policy.map(|(_, keys, arguments)| (keys, arguments.clone())).unwrap_or_default();
        merge_operator_settings(&mut keys, &operator.policy.definition);
        merge_operator_settings(&mut arguments, &operator.arguments);
        Some(AppliedPolicy::new(name, Some(&operator.policy.name), keys, &arguments, own))
    }

    pub(super) fn get(&self, name: &str) -> Option<&CompiledPolicy> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    /// The previous and the new version of each policy that [`Self::update`] would change. Only a name
    /// that one of them matches can get other settings.
    pub(super) fn list_changed(
        &self,
        stored: &[Arc<CompiledPolicy>],
        deleted: &[Policy],
    ) -> Vec<Arc<CompiledPolicy>> {
        let mut changed: Vec<_> =
            deleted.iter().filter_map(|policy| self.by_name.get(&policy.name)).collect();
        let mut latest_by_name = BTreeMap::new();
        for compiled in stored {
            let name = &compiled.policy.name;
            let previous = latest_by_name.insert(name, compiled).or_else(|| self.by_name.get(name));
            if !previous.is_some_and(|previous| previous.is_equivalent(compiled)) {
                changed.extend(previous);
                changed.push(compiled);
            }
        }
        changed.into_iter().cloned().collect()
    }

    pub(super) fn update(&mut self, stored: &[Arc<CompiledPolicy>], deleted: &[Policy]) {
        for policy in deleted {
            self.by_name.remove(&policy.name);
        }
        for compiled in stored {
            self.by_name.insert(compiled.policy.name.clone(), Arc::clone(compiled));
        }
    }

    pub(super) fn find_exchange_policy(&self, name: &str) -> Option<&CompiledPolicy> {
        self.find_policy(|policy| policy.matches_exchange(name))
    }

    /// The policy with the highest priority that satisfies `predicate`. The first name wins a tie.
    pub(super) fn find_policy(&self, predicate: impl Fn(&CompiledPolicy) -> bool) -> Option<&CompiledPolicy> {
        self.by_name.values().map(Arc::as_ref).fold(None, |best: Option<&CompiledPolicy>, candidate| {
            let outranks = best.is_none_or(|best| candidate.policy.priority > best.policy.priority);
            if outranks && predicate(candidate) { Some(candidate) } else { best }
        })
    }

    fn find_queue_policy(&self, name: &str, own_arguments: &Table) -> Option<&CompiledPolicy> {
        let queue_type = QueueType::from_arguments(own_arguments);
        self.find_policy(|policy| {
            policy.is_applicable(queue_type, own_arguments) && policy.matches_queue(name, queue_type)
        })
    }
}
