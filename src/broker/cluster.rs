//! The broker's interface to the cluster that it leads.

use std::sync::{Arc, OnceLock, Weak};

use crate::model::{ClusterStatus, Result};

/// What an administrator can do with a cluster.
pub(crate) trait ClusterControl: Send + Sync {
    fn get_status(&self) -> ClusterStatus;
    /// Asks the member at `address`. Blocks.
    #[cfg(feature = "http")]
    fn fetch_resources(&self, address: &str) -> Result<crate::model::NodeResources>;
    /// Starts a handover to the voter at `address`, or to the best one. Does not wait for it.
    fn transfer_leadership(&self, address: Option<&str>) -> Result<()>;
    /// Blocks until the removal is committed.
    fn remove_member(&self, address: &str) -> Result<()>;
}

/// A weak reference to the cluster, which owns the broker. It stays empty in a standalone broker.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterHandle(Arc<OnceLock<Weak<dyn ClusterControl>>>);

impl ClusterHandle {
    /// Makes this handle and its clones refer to `cluster`.
    #[cfg(feature = "cluster")]
    pub fn attach(&self, cluster: Weak<dyn ClusterControl>) {
        self.0.get_or_init(|| cluster);
    }

    pub fn upgrade(&self) -> Option<Arc<dyn ClusterControl>> {
        self.0.get()?.upgrade()
    }

    pub fn get_status(&self) -> Option<ClusterStatus> {
        self.upgrade().map(|cluster| cluster.get_status())
    }
}
