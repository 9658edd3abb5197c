//! Permission checks for one principal in one vhost.

use super::{AccessKind, Grant, Principal, TopicAccess, TopicGrant, TopicGrants};
use crate::broker::error::AccessError;
use crate::model::{Entity, ExchangeKind, ExchangeSpec};

#[derive(Clone, Copy)]
pub(in crate::broker) struct Authorizer<'a> {
    pub principal: &'a Principal,
    pub vhost: &'a str,
    /// The user's permission in `vhost`, if there is one.
    pub grant: Option<&'a Grant>,
    /// The user's topic permissions in `vhost`, if there are any.
    pub topic_grants: Option<&'a TopicGrants>,
}

impl Authorizer<'_> {
    pub fn can_access_vhost(&self) -> bool {
        self.principal.user_name().is_none() || self.grant.is_some()
    }

    #[inline]
    pub fn check_access(&self, kind: AccessKind, entity: Entity, name: &str) -> Result<(), AccessError> {
        let name = if name.is_empty() && entity == Entity::Exchange { "amq.default" } else { name };
        match self.principal.user_name() {
            None => Ok(()),
            Some(_) if self.grant.is_some_and(|grant| grant.allows(kind, name)) => Ok(()),
            Some(user) => Err(AccessError::ResourceDenied {
                access: kind.name(),
                entity,
                name: name.into(),
                vhost: self.vhost.into(),
                user: user.to_string(),
            }),
        }
    }

    /// Returns the permission that restricts the principal's keys on `exchange`. Only a topic exchange has one.
    #[inline]
    pub fn find_topic_grant(&self, exchange: &ExchangeSpec) -> Option<&TopicGrant> {
        let grants = self.topic_grants.filter(|_| exchange.kind == ExchangeKind::Topic)?;
        grants.get(&exchange.name).map(AsRef::as_ref)
    }

    pub fn check_topic_access(
        &self,
        access: TopicAccess,
        exchange: &ExchangeSpec,
        key: &[u8],
    ) -> Result<(), AccessError> {
        if self.find_topic_grant(exchange).is_none_or(|grant| grant.allows(access, key)) {
            return Ok(());
        }
        Err(AccessError::TopicDenied {
            access: access.name(),
            key: String::from_utf8_lossy(key).into(),
            exchange: exchange.name.clone(),
            vhost: self.vhost.into(),
            user: self.principal.name().into(),
        })
    }

    pub fn vhost_access_error(&self) -> AccessError {
        AccessError::VhostDenied { vhost: self.vhost.into(), user: self.principal.name().into() }
    }
}
