//! Reports which requests the principal is authorized for, without performing them.

use super::Vhost;
use crate::broker::access::AccessKind;
use crate::broker::error::Result;
use crate::model::{BindingSpec, Entity, Permission};

pub(crate) struct VhostAccess {
    /// The principal's own permission. Without one, a role makes the vhost visible.
    pub permission: Option<Permission>,
    /// Whether it may change policies and shovels.
    pub manage_policies: bool,
}

pub(crate) struct QueueAccess {
    pub configure: bool,
    pub read: bool,
    /// Whether it may publish through the default exchange.
    pub publish: bool,
    pub redrive: bool,
}

pub(crate) struct ExchangeAccess {
    pub configure: bool,
    pub write: bool,
    pub read: bool,
}

impl Vhost {
    pub fn get_access(&self) -> Result<VhostAccess> {
        let permission = self.read_state(|vhost| {
            Ok(vhost.create_authorizer(&self.principal).grant.map(|grant| grant.permission.clone()))
        })?;
        Ok(VhostAccess { permission, manage_policies: self.check_policymaker().is_ok() })
    }

    pub fn get_queue_access(&self, name: &str) -> Result<QueueAccess> {
        self.read_state(|vhost| {
            let is_allowed = |access| self.find_authorized_queue(vhost, access, name).is_ok();
            let read = is_allowed(AccessKind::Read);
            let publish = self.check_access(vhost, AccessKind::Write, Entity::Exchange, "").is_ok();
            Ok(QueueAccess {
                configure: is_allowed(AccessKind::Configure),
                read,
                publish,
                redrive: read && publish,
            })
        })
    }

    pub fn get_exchange_access(&self, name: &str) -> Result<ExchangeAccess> {
        self.read_state(|vhost| {
            let is_allowed = |access| self.check_access(vhost, access, Entity::Exchange, name).is_ok();
            Ok(ExchangeAccess {
                configure: is_allowed(AccessKind::Configure),
                write: is_allowed(AccessKind::Write),
                read: is_allowed(AccessKind::Read),
            })
        })
    }

    pub fn can_unbind(&self, spec: &BindingSpec) -> bool {
        self.read_state(|vhost| self.authorize_binding(vhost, spec)).is_ok()
    }

    pub fn can_change_schedule(&self, name: &str) -> bool {
        self.read_state(|vhost| self.check_schedule_change(vhost, name)).is_ok()
    }
}
