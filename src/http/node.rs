//! The node that accepted a connection: a standalone broker, or a cluster member in any role.

use std::sync::Arc;

use super::connection::Forwarder;
use crate::broker::{Core, LoginOrigin, PeerInfo, Principal, Role};
use crate::model::{ClusterStatus, Result, Status};

pub(crate) trait Node {
    /// Returns the broker, if this node runs one now.
    fn get_core(&self) -> Option<Arc<Core>>;
    /// Returns `None` for a standalone broker.
    fn get_cluster_status(&self) -> Option<ClusterStatus>;
    /// Returns at least this node's version, uptime, memory, disk space and alarms. It waits for no vhost or queue.
    fn get_resource_status(&self) -> Status;
    /// Fails once the node has had a fatal error.
    fn check_health(&self) -> Result<()>;
    /// Verifies a login and its `role` against this node's own data.
    fn authorize(&self, user: &str, password: &[u8], peer: PeerInfo, role: Role) -> Result<()>;
    /// Returns what serves one request that needs a broker. Blocks during an election.
    fn find_upstream(&self) -> Result<Upstream<'_>>;
}

pub(crate) enum Upstream<'a> {
    Local(Arc<Core>),
    #[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only a cluster member forwards"))]
    Remote(Forwarder<'a>),
}

impl Node for Arc<Core> {
    fn get_core(&self) -> Option<Arc<Core>> {
        Some(Arc::clone(self))
    }

    fn get_cluster_status(&self) -> Option<ClusterStatus> {
        self.cluster().get_status()
    }

    fn get_resource_status(&self) -> Status {
        self.create_admin(&Principal::Embedded).get_resource_status()
    }

    fn check_health(&self) -> Result<()> {
        Core::check_health(self)
    }

    fn authorize(&self, user: &str, password: &[u8], peer: PeerInfo, role: Role) -> Result<()> {
        Ok(self.create_admin(&self.log_in(user, password, LoginOrigin::Client(peer))?).check_role(role)?)
    }

    fn find_upstream(&self) -> Result<Upstream<'_>> {
        Ok(Upstream::Local(Arc::clone(self)))
    }
}

/// Returns why `node` should receive no clients, if there is a reason.
pub(super) fn get_unready_reason(node: &dyn Node) -> Option<String> {
    if let Err(error) = node.check_health() {
        return Some(error.to_string());
    }
    node.get_cluster_status()
        .filter(|status| !status.ready)
        .map(|status| format!("this node is {}", status.state))
}
