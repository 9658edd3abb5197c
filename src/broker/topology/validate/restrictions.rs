//! Validates changes to topic permissions, limits, operator policies and deletion protection.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use super::staged::StagedTopology;
use crate::broker::access::TopicGrant;
use crate::broker::error::TopologyError;
use crate::broker::topology::Result;
use crate::broker::topology::event::{TopologyEvent, VhostEvent};
use crate::broker::topology::policy::CompiledPolicy;
use crate::broker::topology::queue_definition::QueueKind;
use crate::broker::topology::refusals::Refusals;
use crate::broker::topology::restrictions::{CompiledRestrictions, RestrictionCommand, RestrictionEvent};
use crate::broker::topology::vhost_state::VhostState;
use crate::model::{Entity, Error, Limit, LimitKind, VhostMetadata, check_name_length};

pub(super) fn change_restriction(
    staged: &mut StagedTopology<'_>,
    command: RestrictionCommand<'_>,
) -> Result<()> {
    match command {
        RestrictionCommand::SetTopicPermission(grant) => set_topic_permission(staged, grant),
        RestrictionCommand::ClearTopicPermissions { vhost, user, exchange } => {
            let topology = staged.view.topology;
            topology.users.get_user(user)?;
            delete_topic_permissions(staged, topology.get_vhost(vhost)?, user, exchange);
            Ok(())
        }
        RestrictionCommand::SetLimit(limit) => set_limit(staged, limit),
        RestrictionCommand::ClearLimit { owner, kind } => clear_limit(staged, owner, kind),
        RestrictionCommand::SetOperatorPolicy(compiled) => {
            staged.get_metadata(&compiled.policy.vhost)?;
            let queue_events = store_operator_policies(staged, vec![Arc::new(compiled)]);
            staged.push_events(queue_events);
            Ok(())
        }
        RestrictionCommand::DeleteOperatorPolicy { vhost, name } => {
            delete_operator_policy(staged, vhost, name)
        }
        RestrictionCommand::SetDeletionProtection { vhost, is_protected } => {
            let protected_from_deletion = is_protected.then_some(true);
            let metadata = VhostMetadata { protected_from_deletion, ..staged.get_metadata(vhost)?.clone() };
            staged.push_event(TopologyEvent::VhostSet { name: vhost.into(), metadata });
            Ok(())
        }
    }
}

/// Returns the events that apply the operator policies to existing queues. They must follow all policy changes of the
/// import: an intermediate length limit could drop messages.
#[must_use]
pub(super) fn import_restrictions(
    staged: &mut StagedTopology<'_>,
    imported: CompiledRestrictions,
    refusals: &mut Refusals,
) -> Vec<TopologyEvent> {
    for grant in imported.topic_grants {
        let user = grant.permission.user.clone();
        let vhost = grant.permission.vhost.clone();
        refusals.check_entry(
            "the topic permission of",
            &user,
            Some(&vhost),
            set_topic_permission(staged, grant),
        );
    }
    for limit in imported.limits {
        refusals.check_entry("a limit of", &limit.owner, None, set_limit(staged, limit.clone()));
    }
    let mut policies = Vec::new();
    for compiled in imported.operator_policies {
        let policy = &compiled.policy;
        let metadata = staged.get_metadata(&policy.vhost).map_err(TopologyError::from);
        if refusals.check_entry("operator policy", &policy.name, Some(&policy.vhost), metadata).is_some() {
            policies.push(compiled);
        }
    }
    store_operator_policies(staged, policies)
}

fn set_topic_permission(staged: &mut StagedTopology<'_>, grant: TopicGrant) -> Result<()> {
    let permission = &grant.permission;
    staged.get_password(&permission.user)?;
    staged.get_metadata(&permission.vhost)?;
    check_name_length("the exchange's name", permission.exchange.as_bytes())?;
    let vhost = permission.vhost.clone();
    stage_event(staged, &vhost, RestrictionEvent::TopicPermissionSet(Arc::new(grant)));
    Ok(())
}

/// Deletes the topic permission of `user` on `exchange`, or else on all exchanges.
pub(super) fn delete_topic_permissions(
    staged: &mut StagedTopology<'_>,
    vhost: &VhostState,
    user: &str,
    exchange: Option<&str>,
) {
    for (name, grant) in vhost.restrictions.topic_grants.get(user).into_iter().flatten() {
        if exchange.is_none_or(|exchange| exchange == name) {
            stage_event(
                staged,
                &vhost.name,
                RestrictionEvent::TopicPermissionDeleted(grant.permission.clone()),
            );
        }
    }
}

fn set_limit(staged: &mut StagedTopology<'_>, limit: Limit) -> Result<()> {
    if limit.kind.owner_entity() == Entity::User {
        staged.get_password(&limit.owner)?;
        staged.push_event(TopologyEvent::UserLimitSet(limit));
    } else {
        staged.get_metadata(&limit.owner)?;
        stage_event(staged, &limit.owner, RestrictionEvent::LimitSet(limit.clone()));
    }
    Ok(())
}

fn clear_limit(staged: &mut StagedTopology<'_>, owner: &str, kind: LimitKind) -> Result<()> {
    let topology = staged.view.topology;
    if kind.owner_entity() == Entity::User {
        topology.users.get_user(owner)?;
        let limit = topology.users.get_limits(owner).and_then(|limits| limits.get(kind));
        staged.push_events(limit.cloned().map(TopologyEvent::UserLimitDeleted));
    } else if let Some(limit) = topology.get_vhost(owner)?.restrictions.limits.get(kind) {
        stage_event(staged, owner, RestrictionEvent::LimitDeleted(limit.clone()));
    }
    Ok(())
}

/// Fails if the new queue `name` would exceed the `max-queues` that `vhost` had before this command. So an export
/// can be imported even if its own limit is below its number of queues.
pub(super) fn check_queue_limit(staged: &StagedTopology<'_>, vhost: &str, name: &str) -> Result<()> {
    let Some(existing) = staged.view.topology.vhosts.get(vhost) else { return Ok(()) };
    if let Some(max_count) = existing.restrictions.limits.get_max_count(LimitKind::VhostQueues)
        && QueueKind::from_name(name) == QueueKind::Standard
        && existing.standard_queue_count() + staged.count_created_queues(vhost) >= max_count
    {
        return Err(TopologyError::QueueLimit { queue: name.into(), vhost: vhost.into(), max_count });
    }
    Ok(())
}

/// Adds or replaces `policies`, whose vhosts must exist. Returns the events that reconfigure the affected queues.
fn store_operator_policies(
    staged: &mut StagedTopology<'_>,
    policies: Vec<Arc<CompiledPolicy>>,
) -> Vec<TopologyEvent> {
    let mut by_vhost: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for compiled in policies {
        stage_event(
            staged,
            &compiled.policy.vhost,
            RestrictionEvent::OperatorPolicySet(Arc::clone(&compiled)),
        );
        by_vhost.entry(compiled.policy.vhost.clone()).or_default().push(compiled);
    }
    let mut queue_events = Vec::new();
    for (name, stored) in by_vhost {
        if let Some(vhost) = staged.view.topology.vhosts.get(name.as_str()) {
            let changed = vhost.restrictions.operator_policies.list_changed(&stored, &[]);
            queue_events.extend(list_queue_events(vhost, &changed));
        }
    }
    queue_events
}

fn delete_operator_policy(staged: &mut StagedTopology<'_>, vhost: &str, name: &str) -> Result<()> {
    let vhost = staged.view.topology.get_vhost(vhost)?;
    let policies = &vhost.restrictions.operator_policies;
    let deleted = &policies.get(name).ok_or_else(|| Error::not_found(Entity::Policy, name))?.policy;
    stage_event(staged, &vhost.name, RestrictionEvent::OperatorPolicyDeleted(deleted.clone()));
    staged.push_events(list_queue_events(vhost, &policies.list_changed(&[], slice::from_ref(deleted))));
    Ok(())
}

/// Returns an event for each queue that one of the `changed` policies matches.
fn list_queue_events(vhost: &VhostState, changed: &[Arc<CompiledPolicy>]) -> Vec<TopologyEvent> {
    let queues = vhost.queue_definitions.iter().map(|(_, queue)| queue);
    queues
        .filter(|queue| {
            changed.iter().any(|policy| policy.matches_queue(&queue.spec.name, queue.queue_type()))
        })
        .map(|queue| VhostEvent::QueuePolicyOutdated { name: queue.spec.name.clone() }.in_vhost(&vhost.name))
        .collect()
}

/// Deletes the restrictions of a vhost that is being deleted. Fails if it is protected.
pub(super) fn delete_vhost_restrictions(staged: &mut StagedTopology<'_>, vhost: &VhostState) -> Result<()> {
    if vhost.metadata.is_protected() {
        return Err(TopologyError::VhostProtected { vhost: vhost.name.clone() });
    }
    let restrictions = &vhost.restrictions;
    let events = (restrictions
        .iter_topic_permissions()
        .cloned()
        .map(RestrictionEvent::TopicPermissionDeleted))
    .chain(restrictions.limits.iter().cloned().map(RestrictionEvent::LimitDeleted))
    .chain(restrictions.operator_policies.iter().cloned().map(RestrictionEvent::OperatorPolicyDeleted));
    for event in events {
        stage_event(staged, &vhost.name, event);
    }
    Ok(())
}

fn stage_event(staged: &mut StagedTopology<'_>, vhost: &str, event: RestrictionEvent) {
    staged.push_event(VhostEvent::Restriction(event).in_vhost(vhost));
}
