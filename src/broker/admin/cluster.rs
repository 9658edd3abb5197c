//! Requests that inspect and change the cluster.

use std::sync::Arc;

use super::Admin;
use crate::broker::access::AuditRecord;
use crate::broker::cluster::ClusterControl;
use crate::broker::error::Result;
use crate::model::{ClusterStatus, Error};
use crate::threads::Pending;

impl Admin {
    /// A standalone broker has no leader and no members.
    pub fn get_cluster_status(&self) -> Result<ClusterStatus> {
        self.check_monitoring()?;
        Ok(self.services.cluster.get_status().unwrap_or_else(ClusterStatus::for_standalone))
    }

    pub fn transfer_leadership(&self, address: Option<&str>) -> Result<()> {
        self.get_cluster_control()?.transfer_leadership(address)?;
        AuditRecord::new("transfer_leadership")
            .with("member", address.unwrap_or_default())
            .log(&self.principal);
        Ok(())
    }

    pub fn remove_member(&self, address: String) -> Result<Pending<()>> {
        let cluster = self.get_cluster_control()?;
        let record = AuditRecord::new("remove_member").with("member", &address);
        Ok(self.audit_success(record, Pending::blocking(move || cluster.remove_member(&address))))
    }

    fn get_cluster_control(&self) -> Result<Arc<dyn ClusterControl>> {
        self.check_administrator()?;
        let create_standalone_error =
            || Error::Invalid("this broker is not a member of a cluster".into()).into();
        self.services.cluster.upgrade().ok_or_else(create_standalone_error)
    }
}
