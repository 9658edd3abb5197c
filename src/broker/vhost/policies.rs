//! Listing, setting and deleting policies.

use super::Vhost;
use crate::broker::access::Role;
use crate::broker::error::Result;
use crate::broker::topology::{CompiledPolicy, TopologyCommand};
#[cfg(feature = "http")]
use crate::model::Limit;
use crate::model::Policy;
use crate::threads::Pending;

impl Vhost {
    /// Sorted by name.
    pub fn list_policies(&self) -> Result<Vec<Policy>> {
        self.check_policymaker()?;
        Ok(self.lock.read().get_vhost()?.policies.iter().cloned().collect())
    }

    /// Sorted by name. [`Admin`](crate::broker::Admin) changes them.
    #[cfg(feature = "http")]
    pub fn list_operator_policies(&self) -> Result<Vec<Policy>> {
        self.check_policymaker()?;
        Ok(self.lock.read().get_vhost()?.restrictions.operator_policies.iter().cloned().collect())
    }

    #[cfg(feature = "http")]
    pub fn list_limits(&self) -> Result<Vec<Limit>> {
        self.check_policymaker()?;
        Ok(self.lock.read().get_vhost()?.restrictions.limits.iter().cloned().collect())
    }

    pub fn set_policy(&self, policy: Policy) -> Result<Pending<()>> {
        self.check_policymaker()?;
        let compiled = CompiledPolicy::new(Policy { vhost: self.name().into(), ..policy }, self.limits())?;
        self.execute_command(|_| Ok(TopologyCommand::SetPolicy(compiled)))
    }

    pub fn delete_policy(&self, name: &str) -> Result<Pending<()>> {
        self.check_policymaker()?;
        self.execute_command(|_| Ok(TopologyCommand::DeletePolicy { vhost: self.name(), name }))
    }

    pub(super) fn check_policymaker(&self) -> Result<()> {
        self.services.topology.get_users().check_role(&self.principal, Role::Policymaker)?;
        self.check_vhost_access(self.lock.read().get_vhost()?, Role::Administrator)
    }
}
