//! A vhost's topic permissions, limits and operator policies, with the commands and events that change them.

use std::mem;
use std::slice;
use std::sync::Arc;

use foldhash::HashMap;

use super::limit_set::LimitSet;
use super::operator_policy::compile_operator_policy;
use super::policy::CompiledPolicy;
use super::policy_set::PolicySet;
use super::refusals::Refusals;
use crate::broker::access::{TopicGrant, TopicGrants};
use crate::broker::error::TopologyError;
use crate::broker::settings::Limits;
use crate::model::{Definitions, Entity, Limit, LimitKind, Policy, TopicPermission};

pub(in crate::broker) enum RestrictionCommand<'a> {
    SetTopicPermission(TopicGrant),
    /// Without an `exchange`, clears all of the user's topic permissions in the vhost.
    ClearTopicPermissions {
        vhost: &'a str,
        user: &'a str,
        exchange: Option<&'a str>,
    },
    SetLimit(Limit),
    /// Succeeds if the limit is not set.
    ClearLimit {
        owner: &'a str,
        kind: LimitKind,
    },
    SetOperatorPolicy(CompiledPolicy),
    DeleteOperatorPolicy {
        vhost: &'a str,
        name: &'a str,
    },
    SetDeletionProtection {
        vhost: &'a str,
        is_protected: bool,
    },
}

impl RestrictionCommand<'_> {
    /// Returns `None` for a user's limit.
    pub(super) fn get_vhost_name(&self) -> Option<&str> {
        match self {
            Self::SetTopicPermission(grant) => Some(&grant.permission.vhost),
            Self::SetLimit(limit) => as_vhost_name(&limit.owner, limit.kind),
            Self::ClearLimit { owner, kind } => as_vhost_name(owner, *kind),
            Self::SetOperatorPolicy(compiled) => Some(&compiled.policy.vhost),
            Self::ClearTopicPermissions { vhost, .. }
            | Self::DeleteOperatorPolicy { vhost, .. }
            | Self::SetDeletionProtection { vhost, .. } => Some(vhost),
        }
    }
}

fn as_vhost_name(owner: &str, kind: LimitKind) -> Option<&str> {
    (kind.owner_entity() == Entity::Vhost).then_some(owner)
}

#[derive(Clone, Debug)]
pub(in crate::broker) enum RestrictionEvent {
    TopicPermissionSet(Arc<TopicGrant>),
    TopicPermissionDeleted(TopicPermission),
    LimitSet(Limit),
    LimitDeleted(Limit),
    /// Takes effect on a queue with its next `QueuePolicyOutdated`.
    OperatorPolicySet(Arc<CompiledPolicy>),
    OperatorPolicyDeleted(Policy),
}

#[derive(Default)]
pub(in crate::broker) struct VhostRestrictions {
    /// By user name. No entry is empty.
    pub topic_grants: HashMap<String, TopicGrants>,
    pub limits: LimitSet,
    pub operator_policies: PolicySet,
}

impl VhostRestrictions {
    pub fn iter_topic_permissions(&self) -> impl Iterator<Item = &TopicPermission> {
        self.topic_grants.values().flat_map(TopicGrants::values).map(|grant| &grant.permission)
    }

    pub(super) fn apply_event(&mut self, event: &RestrictionEvent) {
        match event {
            RestrictionEvent::TopicPermissionSet(grant) => {
                let TopicPermission { user, exchange, .. } = &grant.permission;
                self.topic_grants
                    .entry(user.clone())
                    .or_default()
                    .insert(exchange.clone(), Arc::clone(grant));
            }
            RestrictionEvent::TopicPermissionDeleted(TopicPermission { user, exchange, .. }) => {
                let Some(grants) = self.topic_grants.get_mut(user) else { return };
                grants.remove(exchange);
                if grants.is_empty() {
                    self.topic_grants.remove(user);
                }
            }
            RestrictionEvent::LimitSet(limit) => self.limits.insert(limit),
            RestrictionEvent::LimitDeleted(limit) => self.limits.remove(limit.kind),
            RestrictionEvent::OperatorPolicySet(compiled) => {
                self.operator_policies.update(slice::from_ref(compiled), &[]);
            }
            RestrictionEvent::OperatorPolicyDeleted(policy) => {
                self.operator_policies.update(&[], slice::from_ref(policy));
            }
        }
    }
}

/// The restrictions of definitions to import.
#[derive(Default)]
pub(in crate::broker) struct CompiledRestrictions {
    pub topic_grants: Vec<TopicGrant>,
    pub limits: Vec<Limit>,
    pub operator_policies: Vec<Arc<CompiledPolicy>>,
}

impl CompiledRestrictions {
    /// Removes the restrictions from `definitions`, and adds the invalid ones to `refusals`.
    pub(super) fn extract(definitions: &mut Definitions, limits: &Limits, refusals: &mut Refusals) -> Self {
        let mut compiled = Self { limits: mem::take(&mut definitions.limits), ..Self::default() };
        for permission in mem::take(&mut definitions.topic_permissions) {
            let grant = TopicGrant::new(permission.clone()).map_err(TopologyError::from);
            let TopicPermission { user, vhost, .. } = &permission;
            compiled.topic_grants.extend(refusals.check_entry(
                "the topic permission of",
                user,
                Some(vhost),
                grant,
            ));
        }
        for policy in mem::take(&mut definitions.operator_policies) {
            let result = compile_operator_policy(policy.clone(), limits).map(Arc::new);
            compiled.operator_policies.extend(refusals.check_entry(
                "operator policy",
                &policy.name,
                Some(&policy.vhost),
                result,
            ));
        }
        compiled
    }

    pub(super) fn iter_vhost_names(&self) -> impl Iterator<Item = &str> {
        let of_grants = self.topic_grants.iter().map(|grant| grant.permission.vhost.as_str());
        of_grants
            .chain(self.limits.iter().filter_map(|limit| as_vhost_name(&limit.owner, limit.kind)))
            .chain(self.operator_policies.iter().map(|compiled| compiled.policy.vhost.as_str()))
    }
}
