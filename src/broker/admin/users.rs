//! Listing and changing users and permissions.

use foldhash::HashSet;

use super::Admin;
use crate::broker::access::{Grant, Role};
use crate::broker::error::{Result, TopologyError};
use crate::broker::topology::{TopologyCommand, check_user};
use crate::model::{Permission, UserInfo, UserSpec};
use crate::threads::Pending;

impl Admin {
    pub fn get_current_user(&self) -> Result<UserInfo> {
        let tags = match self.principal.user_name() {
            Some(name) => self.services.topology.get_users().get_user(name)?.tags.clone(),
            None => vec![Role::Administrator.tags()[0].into()],
        };
        Ok(UserInfo { name: self.principal.name().into(), tags })
    }

    /// With their password hashes, sorted by name.
    pub fn list_users(&self) -> Result<Vec<UserSpec>> {
        self.check_administrator()?;
        Ok(self.services.topology.get_users().list_users())
    }

    pub fn set_user(&self, mut user: UserSpec) -> Result<Pending<()>> {
        self.check_administrator()?;
        let admin = self.clone();
        Ok(Pending::blocking(move || {
            admin.hash_password(&mut user)?;
            admin.execute_command(TopologyCommand::SetUser(user))?.wait()
        }))
    }

    pub fn delete_user(&self, name: &str) -> Result<Pending<()>> {
        self.delete_users(&[name])
    }

    /// Atomically deletes the users `names` with their permissions, and closes their connections.
    pub fn delete_users(&self, names: &[&str]) -> Result<Pending<()>> {
        let deleted = self.execute_command(TopologyCommand::DeleteUsers { names })?;
        let names: HashSet<_> = names.iter().copied().collect();
        let is_deleted = |user: &str| names.contains(user);
        self.services.sessions.close_matching(
            |session| session.vhost.principal.user_name().is_some_and(is_deleted),
            "its user was deleted",
        );
        self.cancel_unauthorized_consumers(is_deleted);
        Ok(deleted)
    }

    /// Sorted by user and vhost.
    pub fn list_permissions(&self) -> Result<Vec<Permission>> {
        self.check_administrator()?;
        let mut permissions = Vec::new();
        self.services.topology.visit_vhosts(|vhost| permissions.extend(vhost.iter_permissions().cloned()));
        sort_permissions(&mut permissions);
        Ok(permissions)
    }

    /// Also cancels the consumers that the new permission does not cover.
    pub fn set_permission(&self, permission: Permission) -> Result<Pending<()>> {
        self.check_administrator()?;
        let user = permission.user.clone();
        let stored = self.execute_command(TopologyCommand::SetPermission(Grant::new(permission)?))?;
        self.cancel_unauthorized_consumers(|name| name == user);
        Ok(stored)
    }

    /// Revokes the access of `user` to `vhost`, and closes the user's connections to it.
    pub fn clear_permission(&self, user: &str, vhost: &str) -> Result<Pending<()>> {
        let cleared = self.execute_command(TopologyCommand::ClearPermission { vhost, user })?;
        self.services.sessions.close_matching(
            |session| session.vhost.principal.user_name() == Some(user) && session.vhost.name() == vhost,
            "its user's permission was cleared",
        );
        self.cancel_unauthorized_consumers(|name| name == user);
        Ok(cleared)
    }

    /// Replaces a cleartext password with its hash. That blocks, so an invalid user is rejected first.
    pub(super) fn hash_password(&self, user: &mut UserSpec) -> Result<(), TopologyError> {
        check_user(user)?;
        if let Some(password) = user.password.take() {
            user.password = Some(self.services.authenticator.hash_for_storage(password)?);
        }
        Ok(())
    }
}

pub(super) fn sort_permissions(permissions: &mut [Permission]) {
    permissions.sort_unstable_by(|left, right| (&left.user, &left.vhost).cmp(&(&right.user, &right.vhost)));
}
