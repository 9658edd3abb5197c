//! One principal's handle on one vhost: every request about its topology and its messages.
//!
//! The handle authorizes each request, and passes changes to the [`TopologyManager`] as commands. An
//! `Err` is returned immediately; a blocking [`Pending`] waits for the disk. Deleting a queue, an
//! exchange or a binding that does not exist succeeds.

#[cfg(feature = "http")]
mod access;
mod exchanges;
mod messages;
mod policies;
mod queues;
mod schedules;
mod shovels;

use std::sync::Arc;

use super::access::{AccessKind, Principal, Role};
use super::error::{Result, TopologyError};
use super::metrics::BrokerMetrics;
use super::mover::MessageMover;
use super::publish::{PublishContext, Publisher};
use super::scheduler::Scheduler;
use super::settings::Limits;
use super::stall::StallMonitor;
use super::topology::{SessionId, TopologyCommand};
use super::topology_manager::{LiveVhost, TopologyManager, TopologyTransaction, VhostLock};
use crate::model::Entity;
use crate::net::DeferralBudget;
use crate::store::{FlowStatus, PublisherKind, Store};
use crate::threads::{Health, Pending, ThreadPool};

/// Clients cannot create queues or exchanges whose names have this prefix.
const RESERVED_PREFIX: &str = "amq.";

/// The parts of the broker that all [`Vhost`] handles share.
pub(super) struct VhostServices {
    pub topology: Arc<TopologyManager>,
    pub publisher: Arc<Publisher>,
    pub mover: Arc<MessageMover>,
    pub scheduler: Arc<Scheduler>,
    pub stall_monitor: Arc<StallMonitor>,
    pub store: Arc<Store>,
    pub metrics: Arc<BrokerMetrics>,
    pub health: Arc<Health>,
}

#[derive(Clone)]
pub(crate) struct Vhost {
    services: Arc<VhostServices>,
    pub(super) principal: Principal,
    lock: Arc<VhostLock>,
    /// The connection that makes the requests, if any. Only a connection can own exclusive queues.
    session: Option<SessionId>,
}

impl Vhost {
    pub(super) fn new(
        services: &Arc<VhostServices>,
        principal: &Principal,
        lock: Arc<VhostLock>,
        session: Option<SessionId>,
    ) -> Self {
        Self { services: Arc::clone(services), principal: principal.clone(), lock, session }
    }

    /// Opens a handle that belongs to no connection. With the monitoring role but no permission in the
    /// vhost, the handle is read-only.
    pub(super) fn open(services: &Arc<VhostServices>, principal: &Principal, name: &str) -> Result<Self> {
        let vhost = Self::new(services, principal, services.topology.find_vhost(name)?, None);
        vhost.read_state(|_| Ok(()))?;
        Ok(vhost)
    }

    pub fn name(&self) -> &str {
        self.lock.name()
    }

    /// Returns the budget for a connection's requests that wait while the broker as a whole accepts publishes.
    pub fn create_deferral_budget(&self) -> DeferralBudget {
        let flow_control = Arc::clone(&self.services.store.flow_control);
        DeferralBudget {
            budget: self.lock.deferral_budget().clone(),
            is_cause_local: Box::new(move || {
                flow_control.poll_publish(PublisherKind::Regular) == FlowStatus::Ready
            }),
        }
    }

    pub(super) fn topology(&self) -> &VhostLock {
        &self.lock
    }

    pub(super) fn publish_context<'a>(&'a self, reply_queue: Option<&'a str>) -> PublishContext<'a> {
        PublishContext { principal: &self.principal, vhost: &self.lock, reply_queue }
    }

    fn limits(&self) -> &Limits {
        self.services.topology.limits()
    }

    /// Requires a permission in this vhost, or else `role`.
    fn check_vhost_access(&self, vhost: LiveVhost<'_>, role: Role) -> Result<()> {
        let authorizer = vhost.create_authorizer(&self.principal);
        if authorizer.can_access_vhost() || self.services.topology.get_users().has_role(&self.principal, role)
        {
            Ok(())
        } else {
            Err(authorizer.vhost_access_error().into())
        }
    }

    fn check_access(
        &self,
        vhost: LiveVhost<'_>,
        access: AccessKind,
        entity: Entity,
        name: &str,
    ) -> Result<()> {
        Ok(vhost.create_authorizer(&self.principal).check_access(access, entity, name)?)
    }

    /// Calls `read` under the vhost's read lock.
    fn read_state<T>(&self, read: impl FnOnce(LiveVhost<'_>) -> Result<T>) -> Result<T> {
        let topology = self.lock.read();
        let vhost = topology.get_vhost()?;
        self.check_vhost_access(vhost, Role::Monitoring)?;
        read(vhost)
    }

    /// As [`Self::read_state`], for a `read` whose cost grows with the size of the vhost.
    fn scan_state<T>(&self, read: impl FnOnce(LiveVhost<'_>) -> Result<T>) -> Result<T> {
        ThreadPool::detach_current_worker();
        self.read_state(read)
    }

    fn run_transaction<T: Send + 'static>(
        &self,
        body: impl FnOnce(&mut TopologyTransaction<'_>) -> Result<T>,
    ) -> Result<Pending<T>> {
        self.services.topology.run_transaction(Some(&self.principal), &self.lock, body)
    }

    /// Executes the command that `authorize` returns. Both run in one transaction.
    fn execute_command<'a>(
        &self,
        authorize: impl FnOnce(LiveVhost<'_>) -> Result<TopologyCommand<'a>>,
    ) -> Result<Pending<()>> {
        self.run_transaction(|transaction| {
            let command = authorize(transaction.get_vhost(self.name())?)?;
            transaction.execute_command(command)
        })
    }
}

fn check_not_reserved(entity: Entity, name: &str) -> Result<(), TopologyError> {
    if name.starts_with(RESERVED_PREFIX) {
        return Err(TopologyError::ReservedName { entity, name: name.into(), prefix: RESERVED_PREFIX });
    }
    Ok(())
}
