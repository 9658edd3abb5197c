//! What a cluster member is started with.

use std::sync::Arc;

use super::network::Network;
use crate::store::MemberDirectory;
use crate::threads::{Clock, TimeSource};

#[derive(Clone)]
pub(crate) struct ClusterSettings {
    /// The address at which peers reach this node.
    pub address: String,
    /// Where to look for a cluster to join, and whom `init` waits for. It may include `address`.
    pub peers: Vec<String>,
    pub directory: MemberDirectory,
    /// The growth of the journal that triggers a checkpoint.
    pub journal_bytes: u64,
    pub network: Arc<dyn Network>,
    /// Drives heartbeats, elections and retries.
    pub time_source: Arc<dyn TimeSource>,
    /// The broker's time, which a follower sets to its leader's.
    pub clock: Clock,
}
