//! Broker-wide requests. As in RabbitMQ, a user's tags determine which of them are allowed.

mod backup;
mod cluster;
mod connections;
mod definitions;
#[cfg(feature = "http")]
mod history;
mod restrictions;
#[cfg(feature = "http")]
mod shovels;
mod status;
mod users;
mod vhosts;

use std::path::PathBuf;
use std::sync::Arc;

#[cfg(feature = "cluster")]
pub(super) use self::status::get_resource_status;
use super::access::{AuditRecord, Authenticator, Principal, Role};
use super::cluster::ClusterHandle;
use super::error::{BrokerError, Result};
use super::metrics::BrokerMetrics;
use super::scheduler::Scheduler;
use super::session::SessionRegistry;
use super::stall::StallMonitor;
use super::topology::TopologyCommand;
use super::topology_manager::{LiveVhost, TopologyManager};
use crate::store::{Store, StoreOptions};
use crate::threads::{Clock, Health, Pending};

/// The parts of the broker that all [`Admin`] handles share.
pub(super) struct AdminServices {
    pub topology: Arc<TopologyManager>,
    pub sessions: SessionRegistry,
    pub scheduler: Arc<Scheduler>,
    pub authenticator: Arc<Authenticator>,
    pub stall_monitor: Arc<StallMonitor>,
    pub store: Arc<Store>,
    pub store_options: StoreOptions,
    pub metrics: Arc<BrokerMetrics>,
    pub clock: Clock,
    pub health: Arc<Health>,
    pub cluster: ClusterHandle,
}

/// One principal's handle for broker-wide requests.
#[derive(Clone)]
pub(crate) struct Admin {
    services: Arc<AdminServices>,
    principal: Principal,
}

impl Admin {
    pub(super) fn new(services: &Arc<AdminServices>, principal: &Principal) -> Self {
        Self { services: Arc::clone(services), principal: principal.clone() }
    }

    /// Fails unless the principal may use the management API.
    pub fn check_management(&self) -> Result<()> {
        self.check_role(Role::Management)
    }

    pub fn check_monitoring(&self) -> Result<()> {
        self.check_role(Role::Monitoring)
    }

    pub fn check_administrator(&self) -> Result<()> {
        self.check_role(Role::Administrator)
    }

    /// Copies the data directory to the new directory `destination` on the broker's host.
    pub fn create_backup(&self, destination: PathBuf) -> Result<Pending<()>> {
        self.check_administrator()?;
        if !destination.is_absolute() {
            return Err(BrokerError::RelativeBackupPath { destination });
        }
        let store = Arc::clone(&self.services.store);
        let record = AuditRecord::new("create_backup").with("destination", destination.display().to_string());
        Ok(self.audit_success(record, Pending::blocking(move || store.create_backup(&destination))))
    }

    pub fn check_role(&self, role: Role) -> Result<()> {
        Ok(self.services.topology.get_users().check_role(&self.principal, role)?)
    }

    fn has_role(&self, role: Role) -> bool {
        self.services.topology.get_users().has_role(&self.principal, role)
    }

    /// Logs `record` once `pending` has succeeded.
    fn audit_success(&self, record: AuditRecord, pending: Pending<()>) -> Pending<()> {
        let principal = self.principal.clone();
        pending.map(move |()| record.log(&principal))
    }

    /// Checks the administrator role and executes `command`, atomically.
    fn execute_command(&self, command: TopologyCommand<'_>) -> Result<Pending<()>> {
        self.services.topology.execute_admin_command(&self.principal, command)
    }

    /// Calls `append` for each vhost in which the principal has a permission, or for all of them with the
    /// monitoring role.
    fn collect_visible<T>(&self, append: impl Fn(LiveVhost<'_>, &mut Vec<T>)) -> Vec<T> {
        let is_monitor = self.has_role(Role::Monitoring);
        let mut items = Vec::new();
        self.services.topology.visit_vhosts(|vhost| {
            if is_monitor || vhost.create_authorizer(&self.principal).can_access_vhost() {
                append(vhost, &mut items);
            }
        });
        items
    }
}
