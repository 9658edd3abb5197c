//! Validates changes to users and permissions.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::restrictions::delete_topic_permissions;
use super::staged::StagedTopology;
use crate::broker::access::{Grant, Role};
use crate::broker::error::TopologyError;
use crate::broker::topology::Result;
use crate::broker::topology::checks::check_user;
use crate::broker::topology::event::{TopologyEvent, VhostEvent};
use crate::broker::topology::limit_set::LimitSet;
use crate::model::{Password, UserSpec};

pub(super) fn set_user(staged: &mut StagedTopology<'_>, user: UserSpec) -> Result<()> {
    check_user(&user)?;
    let password = user.password.or_else(|| staged.get_password(&user.name).ok().cloned());
    staged.push_event(TopologyEvent::UserSet(UserSpec {
        password: password.or(Some(Password::Disabled)),
        ..user
    }));
    Ok(())
}

pub(super) fn delete_users(staged: &mut StagedTopology<'_>, names: &[&str]) -> Result<()> {
    let topology = staged.view.topology;
    for name in names {
        topology.users.get_user(name)?;
    }
    let names: BTreeSet<_> = names.iter().copied().collect();
    for vhost in topology.vhosts.values() {
        for name in &names {
            delete_topic_permissions(staged, vhost, name, None);
        }
        for permission in vhost.iter_permissions().filter(|permission| names.contains(&*permission.user)) {
            staged.push_event(VhostEvent::PermissionDeleted(permission.clone()).in_vhost(&vhost.name));
        }
    }
    for name in names {
        let limits = topology.users.get_limits(name).into_iter().flat_map(LimitSet::iter);
        staged.push_events(limits.cloned().map(TopologyEvent::UserLimitDeleted));
        staged.push_event(TopologyEvent::UserDeleted { name: name.into() });
    }
    Ok(())
}

pub(super) fn set_permission(staged: &mut StagedTopology<'_>, grant: Grant) -> Result<()> {
    let permission = &grant.permission;
    staged.get_password(&permission.user)?;
    staged.get_metadata(&permission.vhost)?;
    let vhost = permission.vhost.clone();
    staged.push_event(VhostEvent::PermissionSet(Arc::new(grant)).in_vhost(&vhost));
    Ok(())
}

pub(super) fn clear_permission(staged: &mut StagedTopology<'_>, vhost: &str, user: &str) -> Result<()> {
    let topology = staged.view.topology;
    topology.users.get_user(user)?;
    if let Some(grant) = topology.get_vhost(vhost)?.grants.get(user) {
        staged.push_event(VhostEvent::PermissionDeleted(grant.permission.clone()).in_vhost(vhost));
    }
    Ok(())
}

/// Fails if the staged events would remove the last administrator who can log in.
pub(super) fn check_administrator_remains(staged: &StagedTopology<'_>) -> Result<()> {
    let can_administer = |tags: &[String], password: &Password| {
        Role::Administrator.is_granted_by(tags) && *password != Password::Disabled
    };
    let users = staged.view.topology.users.by_name.iter();
    let mut administrators: BTreeSet<&String> = users
        .filter(|(_, user)| can_administer(&user.tags, &user.credential.hash))
        .map(|(name, _)| name)
        .collect();
    let Some(&first_administrator) = administrators.first() else { return Ok(()) };
    for event in staged.events() {
        match event {
            TopologyEvent::UserSet(UserSpec { name, password: Some(password), tags })
                if can_administer(tags, password) =>
            {
                administrators.insert(name);
            }
            TopologyEvent::UserSet(UserSpec { name, .. }) | TopologyEvent::UserDeleted { name } => {
                administrators.remove(name);
            }
            _ => {}
        }
    }
    if administrators.is_empty() {
        return Err(TopologyError::LastAdministrator { user: first_administrator.clone() });
    }
    Ok(())
}
