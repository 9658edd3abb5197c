//! Listing, setting, pausing and deleting shovels. As in RabbitMQ, changes require the policymaker role.

use std::sync::Arc;

use super::Vhost;
use crate::broker::access::Role;
use crate::broker::error::Result;
use crate::broker::topology::{Shovel, TopologyCommand};
use crate::model::{Entity, Error, ShovelConfig, ShovelInfo, ShovelSpec, ShovelTarget};
use crate::threads::Pending;

impl Vhost {
    /// Returns the status of each shovel, sorted by name. The monitoring role is sufficient.
    pub fn list_shovels(&self) -> Result<Vec<ShovelInfo>> {
        if !self.services.topology.get_users().has_role(&self.principal, Role::Monitoring) {
            self.check_policymaker()?;
        }
        self.scan_state(|vhost| Ok(vhost.shovels.values().map(|shovel| shovel.get_info()).collect()))
    }

    /// Returns the definitions with the passwords in their URIs, sorted by name.
    pub fn list_shovel_specs(&self) -> Result<Vec<ShovelSpec>> {
        self.check_policymaker()?;
        self.scan_state(|vhost| Ok(vhost.shovels.values().map(|shovel| shovel.spec.clone()).collect()))
    }

    /// Creates or replaces a shovel, whose user the principal becomes. A paused shovel stays paused.
    pub fn set_shovel(&self, spec: ShovelSpec) -> Result<Pending<()>> {
        self.check_policymaker()?;
        self.check_local_uris(&ShovelConfig::parse(&spec.definition)?)?;
        self.run_transaction(|transaction| {
            let existing = transaction.get_vhost(self.name())?.shovels.get(&spec.name).cloned();
            let paused = spec.paused || existing.as_ref().is_some_and(|shovel| shovel.spec.paused);
            let spec = ShovelSpec { paused, user: self.principal.user_name().map(Into::into), ..spec };
            transaction.execute_command(TopologyCommand::SetShovel { vhost: self.name(), spec })
        })
    }

    pub fn pause_shovel(&self, name: &str) -> Result<Pending<()>> {
        self.update_shovel(name, |spec| spec.paused = true)
    }

    /// Starts or restarts the shovel. The principal becomes its user.
    pub fn resume_shovel(&self, name: &str) -> Result<Pending<()>> {
        self.check_policymaker()?;
        let shovel = self.read_state(|vhost| find_shovel(vhost.shovels.get(name), name))?;
        self.check_local_uris(&shovel.config)?;
        self.update_shovel(name, |spec| {
            spec.paused = false;
            spec.user = self.principal.user_name().map(Into::into);
        })
    }

    /// Makes the shovel reconnect now, unless it is paused.
    pub fn restart_shovel(&self, name: &str) -> Result<Pending<()>> {
        self.update_shovel(name, |_| {})
    }

    pub fn delete_shovel(&self, name: &str) -> Result<Pending<()>> {
        self.check_policymaker()?;
        self.execute_command(|_| Ok(TopologyCommand::DeleteShovel { vhost: self.name(), name }))
    }

    fn update_shovel(&self, name: &str, edit: impl FnOnce(&mut ShovelSpec)) -> Result<Pending<()>> {
        self.check_policymaker()?;
        self.execute_command(|vhost| {
            let mut spec = find_shovel(vhost.shovels.get(name), name)?.spec.clone();
            edit(&mut spec);
            Ok(TopologyCommand::SetShovel { vhost: self.name(), spec })
        })
    }

    /// Refuses early a local URI whose vhost the principal cannot open. Each connection is authorized again.
    fn check_local_uris(&self, config: &ShovelConfig) -> Result<()> {
        for uri in config.source.uris.iter().chain(&config.destination.uris) {
            if let ShovelTarget::Local(target) = &uri.target
                && target.user.is_none()
            {
                let lock = self.services.topology.find_vhost(&target.vhost)?;
                let topology = lock.read();
                let authorizer = topology.get_vhost()?.create_authorizer(&self.principal);
                if !authorizer.can_access_vhost() {
                    return Err(authorizer.vhost_access_error().into());
                }
            }
        }
        Ok(())
    }
}

fn find_shovel(shovel: Option<&Arc<Shovel>>, name: &str) -> Result<Arc<Shovel>> {
    Ok(shovel.cloned().ok_or_else(|| Error::not_found(Entity::Shovel, name))?)
}
