//! Exports the topology as definitions that can be imported.

use super::exchange::find_built_in_exchange;
use super::index::Target;
use super::vhost_state::VhostState;
use crate::model::Definitions;

/// Appends the contents of `vhost`, except the built-in exchanges, and the exclusive queues with their
/// bindings. They are unsorted, so that the caller can sort them after releasing the lock.
pub(in crate::broker) fn export_vhost(vhost: &VhostState, definitions: &mut Definitions) {
    let list_bindings =
        |target| vhost.list_bindings_to(target).into_iter().map(|spec| (vhost.name.clone(), spec));
    definitions.vhosts.push(vhost.name.clone());
    definitions.vhost_metadata.push((vhost.name.clone(), vhost.metadata.clone()));
    definitions.permissions.extend(vhost.iter_permissions().cloned());
    definitions.policies.extend(vhost.policies.iter().cloned());
    definitions.operator_policies.extend(vhost.restrictions.operator_policies.iter().cloned());
    definitions.topic_permissions.extend(vhost.restrictions.iter_topic_permissions().cloned());
    definitions.limits.extend(vhost.restrictions.limits.iter().cloned());
    definitions
        .schedules
        .extend(vhost.schedules.iter().map(|schedule| (vhost.name.clone(), schedule.spec.clone())));
    definitions
        .shovels
        .extend(vhost.shovels.values().map(|shovel| (vhost.name.clone(), shovel.spec.clone().paused())));
    for (index, queue) in vhost.queue_definitions.iter().filter(|(_, queue)| !queue.spec.exclusive) {
        let mut spec = queue.current_spec();
        // Otherwise an import would assign the vhost's default type to a classic queue.
        if queue.queue_type() != vhost.metadata.default_queue_type.unwrap_or_default() {
            spec = spec.queue_type(queue.queue_type());
        }
        definitions.queues.push((vhost.name.clone(), spec));
        definitions.bindings.extend(list_bindings(Target::Queue(index)));
    }
    for (index, exchange) in &vhost.exchanges {
        if find_built_in_exchange(&exchange.spec.name).is_none() {
            definitions.exchanges.push((vhost.name.clone(), exchange.spec.clone()));
        }
        definitions.bindings.extend(list_bindings(Target::Exchange(index)));
    }
}
