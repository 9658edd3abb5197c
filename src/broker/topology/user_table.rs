//! All users.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::limit_set::LimitSet;
use crate::broker::access::{Credential, Principal, Role, User};
use crate::broker::error::AccessError;
use crate::model::{Entity, Error, Limit, Password, Result, UserSpec};

#[derive(Clone, Default)]
pub(in crate::broker) struct UserTable {
    pub(super) by_name: BTreeMap<String, Arc<User>>,
    /// By user name.
    limits: BTreeMap<String, LimitSet>,
}

impl UserTable {
    pub fn get_user(&self, name: &str) -> Result<&User> {
        self.by_name.get(name).map(Arc::as_ref).ok_or_else(|| Error::not_found(Entity::User, name))
    }

    /// With their password hashes, sorted by name.
    pub fn list_users(&self) -> Vec<UserSpec> {
        let to_spec = |(name, user): (&String, &Arc<User>)| UserSpec {
            name: name.clone(),
            password: Some(user.credential.hash.clone()),
            tags: user.tags.clone(),
        };
        self.by_name.iter().map(to_spec).collect()
    }

    pub fn get_limits(&self, user: &str) -> Option<&LimitSet> {
        self.limits.get(user)
    }

    /// Sorted by user.
    pub fn list_limits(&self) -> Vec<Limit> {
        self.limits.values().flat_map(LimitSet::iter).cloned().collect()
    }

    pub fn set_limit(&mut self, limit: &Limit) {
        self.limits.entry(limit.owner.clone()).or_default().insert(limit);
    }

    pub fn remove_limit(&mut self, limit: &Limit) {
        if let Some(limits) = self.limits.get_mut(&limit.owner) {
            limits.remove(limit.kind);
        }
    }

    pub fn has_role(&self, principal: &Principal, role: Role) -> bool {
        principal
            .user_name()
            .is_none_or(|name| self.by_name.get(name).is_some_and(|user| role.is_granted_by(&user.tags)))
    }

    pub fn check_role(&self, principal: &Principal, role: Role) -> Result<(), AccessError> {
        if self.has_role(principal, role) {
            return Ok(());
        }
        Err(AccessError::MissingTag { user: principal.name().into(), tag: role.tags()[0] })
    }

    pub fn set_user(&mut self, user: &UserSpec) {
        let hash = user.password.clone().unwrap_or(Password::Disabled);
        // Reusing an unchanged credential keeps its cached verification.
        let credential = match self.by_name.get(&user.name) {
            Some(existing) if existing.credential.hash == hash => Arc::clone(&existing.credential),
            _ => Arc::new(Credential::new(hash)),
        };
        self.by_name.insert(user.name.clone(), Arc::new(User { credential, tags: user.tags.clone() }));
    }

    pub fn remove_user(&mut self, name: &str) {
        self.by_name.remove(name);
        self.limits.remove(name);
    }
}
