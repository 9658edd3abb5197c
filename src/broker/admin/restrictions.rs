//! Listing and changing topic permissions, limits, operator policies and deletion protection.

use super::Admin;
use crate::broker::access::{Role, TopicGrant};
use crate::broker::error::Result;
use crate::broker::topology::{RestrictionCommand, TopologyCommand, compile_operator_policy};
use crate::model::{Limit, LimitKind, Policy, TopicPermission};
use crate::threads::Pending;

impl Admin {
    /// Sorted by user, vhost and exchange.
    pub fn list_topic_permissions(&self) -> Result<Vec<TopicPermission>> {
        self.check_administrator()?;
        let mut permissions = self.collect_visible(|vhost, permissions| {
            permissions.extend(vhost.restrictions.iter_topic_permissions().cloned());
        });
        sort_topic_permissions(&mut permissions);
        Ok(permissions)
    }

    pub fn set_topic_permission(&self, permission: TopicPermission) -> Result<Pending<()>> {
        self.check_administrator()?;
        self.change_restriction(RestrictionCommand::SetTopicPermission(TopicGrant::new(permission)?))
    }

    /// Without an `exchange`, clears all topic permissions of `user` in `vhost`.
    pub fn clear_topic_permissions(
        &self,
        user: &str,
        vhost: &str,
        exchange: Option<&str>,
    ) -> Result<Pending<()>> {
        self.change_restriction(RestrictionCommand::ClearTopicPermissions { vhost, user, exchange })
    }

    /// The limits of users, and then those of the visible vhosts. Other users' limits need the monitoring role.
    pub fn list_limits(&self) -> Vec<Limit> {
        let mut limits = self.services.topology.get_users().list_limits();
        if !self.has_role(Role::Monitoring) {
            limits.retain(|limit| self.principal.user_name() == Some(&limit.owner));
        }
        limits.extend(
            self.collect_visible(|vhost, limits| limits.extend(vhost.restrictions.limits.iter().cloned())),
        );
        limits
    }

    /// Closes and deletes nothing that already exceeds `limit`.
    pub fn set_limit(&self, limit: Limit) -> Result<Pending<()>> {
        self.change_restriction(RestrictionCommand::SetLimit(limit))
    }

    pub fn clear_limit(&self, owner: &str, kind: LimitKind) -> Result<Pending<()>> {
        self.change_restriction(RestrictionCommand::ClearLimit { owner, kind })
    }

    /// Those of the visible vhosts, sorted by vhost and name.
    pub fn list_operator_policies(&self) -> Result<Vec<Policy>> {
        self.check_management()?;
        Ok(self.collect_visible(|vhost, policies| {
            policies.extend(vhost.restrictions.operator_policies.iter().cloned());
        }))
    }

    pub fn set_operator_policy(&self, policy: Policy) -> Result<Pending<()>> {
        self.check_administrator()?;
        let compiled = compile_operator_policy(policy, self.services.topology.limits())?;
        self.change_restriction(RestrictionCommand::SetOperatorPolicy(compiled))
    }

    pub fn delete_operator_policy(&self, vhost: &str, name: &str) -> Result<Pending<()>> {
        self.change_restriction(RestrictionCommand::DeleteOperatorPolicy { vhost, name })
    }

    pub fn set_deletion_protection(&self, vhost: &str, is_protected: bool) -> Result<Pending<()>> {
        self.change_restriction(RestrictionCommand::SetDeletionProtection { vhost, is_protected })
    }

    fn change_restriction(&self, command: RestrictionCommand<'_>) -> Result<Pending<()>> {
        self.execute_command(TopologyCommand::ChangeRestriction(command))
    }
}

pub(super) fn sort_topic_permissions(permissions: &mut [TopicPermission]) {
    permissions.sort_unstable_by(|left, right| {
        (&left.user, &left.vhost, &left.exchange).cmp(&(&right.user, &right.vhost, &right.exchange))
    });
}
