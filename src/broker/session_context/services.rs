//! The parts of the broker that sessions and channels use.

use std::sync::Arc;

use crate::broker::metrics::BrokerMetrics;
use crate::broker::mover::QueueDeleter;
use crate::broker::publish::Publisher;
use crate::broker::settings::Limits;
use crate::broker::stall::StallMonitor;
use crate::broker::topology_manager::{TopologyManager, VhostLock};
use crate::memory::MemoryBudget;
use crate::store::Store;
use crate::threads::Executors;

/// None of these refers back to a session.
pub(in crate::broker) struct SessionServices {
    /// Of the session's vhost.
    pub topology: Arc<VhostLock>,
    /// For the limits of the session's user.
    pub topology_manager: Arc<TopologyManager>,
    pub publisher: Arc<Publisher>,
    pub queue_deleter: QueueDeleter,
    pub stall_monitor: Arc<StallMonitor>,
    pub store: Arc<Store>,
    pub executors: Arc<Executors>,
    pub metrics: Arc<BrokerMetrics>,
    pub limits: Limits,
    pub memory_limit_bytes: u64,
    pub memory_budget: MemoryBudget,
}
