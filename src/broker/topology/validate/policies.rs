//! Validates changes to policies.

use std::sync::Arc;

use super::staged::StagedTopology;
use crate::broker::error::TopologyError;
use crate::broker::topology::Result;
use crate::broker::topology::event::{TtlScope, VhostEvent};
use crate::broker::topology::policy::{CompiledPolicy, find_unknown_key};
use crate::broker::topology::queue_definition::{QueueDefinition, QueueKind};
use crate::broker::topology::vhost_state::VhostState;
use crate::model::{Entity, Error, Policy};

/// Unlike an import, this rejects a key that neither RabbitMQ nor this broker defines.
pub(super) fn set_policy(staged: &mut StagedTopology<'_>, compiled: CompiledPolicy) -> Result<()> {
    let vhost = compiled.policy.vhost.clone();
    staged.get_metadata(&vhost)?;
    if let Some(key) = find_unknown_key(&compiled.policy) {
        return Err(TopologyError::UnknownPolicyKey { key: key.clone() });
    }
    store_policies(staged, &vhost, &[Arc::new(compiled)]);
    Ok(())
}

pub(super) fn delete_policy(staged: &mut StagedTopology<'_>, vhost: &str, name: &str) -> Result<()> {
    let vhost = staged.view.topology.get_vhost(vhost)?;
    let deleted = vhost.policies.get(name).ok_or_else(|| Error::not_found(Entity::Policy, name))?;
    change_policies(staged, &vhost.name, Vec::new(), vec![deleted.policy.clone()]);
    Ok(())
}

/// Adds or replaces `policies`, which all belong to `vhost`.
pub(super) fn store_policies(staged: &mut StagedTopology<'_>, vhost: &str, policies: &[Arc<CompiledPolicy>]) {
    change_policies(staged, vhost, policies.to_vec(), Vec::new());
}

fn change_policies(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    stored: Vec<Arc<CompiledPolicy>>,
    deleted: Vec<Policy>,
) {
    let existing = staged.view.topology.vhosts.get(vhost);
    let changes = existing.map(|existing| (existing, existing.policies.list_changed(&stored, &deleted)));
    staged.push_event(VhostEvent::PoliciesChanged { stored, deleted }.in_vhost(vhost));
    if let Some((vhost, changed)) = changes.filter(|(_, changed)| !changed.is_empty()) {
        stage_affected_queues(staged, vhost, &changed);
    }
}

/// Stages an event for each queue that one of the `changed` policies matches. That clears a retained
/// policy, unless it is another one with a higher priority.
///
/// These events must follow `PoliciesChanged`, or the outdated policies would apply.
fn stage_affected_queues(
    staged: &mut StagedTopology<'_>,
    vhost: &VhostState,
    changed: &[Arc<CompiledPolicy>],
) {
    for (_, queue) in vhost.queue_definitions.iter().filter(|(_, queue)| queue.kind == QueueKind::Standard) {
        let retained = queue.retained_policy.as_ref().and_then(|retained| vhost.policies.get(&retained.name));
        let queue_type = queue.queue_type();
        let affects_queue = |changed: &Arc<CompiledPolicy>| {
            let is_outranked = retained.is_some_and(|retained| {
                retained.policy.name != changed.policy.name
                    && retained.policy.priority > changed.policy.priority
            });
            !is_outranked && changed.matches_queue(&queue.spec.name, queue_type)
        };
        if !changed.iter().any(affects_queue) {
            continue;
        }
        let event = if queue.retained_policy.is_some() {
            let definition =
                Arc::new(QueueDefinition { retained_policy: None, ..QueueDefinition::clone(queue) });
            VhostEvent::QueueUpdated { definition, ttl_scope: TtlScope::LaterMessages }
        } else {
            VhostEvent::QueuePolicyOutdated { name: queue.spec.name.clone() }
        };
        staged.push_event(event.in_vhost(&vhost.name));
    }
}
