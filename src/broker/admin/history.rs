//! The history of the totals, limited to the vhosts that the principal may see.

use std::sync::Arc;

use super::Admin;
use crate::broker::access::Role;
use crate::broker::stall::StallCause;
use crate::broker::topology_manager::LiveVhost;
use crate::queue::HistorySnapshot;

impl Admin {
    /// Returns the history of the vhost `only_vhost`, or else that of the figures in [`Self::get_status`].
    pub fn read_history(&self, only_vhost: Option<&str>) -> HistorySnapshot {
        let topology = &self.services.topology;
        let is_monitor = self.has_role(Role::Monitoring);
        let now = self.services.clock.now();
        let mut vhost_histories = Vec::new();
        let mut queues = Vec::new();
        let mut visit = |vhost: LiveVhost<'_>| {
            if is_monitor || vhost.create_authorizer(&self.principal).can_access_vhost() {
                vhost_histories.push(Arc::clone(vhost.history));
                queues.extend(vhost.queues.iter().map(|entry| entry.queue.clone()));
            }
        };
        match only_vhost {
            Some(name) => {
                if let Ok(lock) = topology.find_vhost(name)
                    && let Ok(vhost) = lock.read().get_vhost()
                {
                    visit(vhost);
                }
            }
            // The overview must report a stall, so it cannot wait for the same lock.
            None => {
                topology
                    .visit_vhosts_unless(|| self.count_stalled_publishers(StallCause::Topology) > 0, visit);
            }
        }
        for queue in queues {
            queue.flush_history();
        }

        let broker_history = topology.history();
        // Only the broker's totals include deleted vhosts.
        let histories = match only_vhost {
            None if is_monitor => vec![&broker_history.totals],
            _ => vhost_histories.iter().map(Arc::as_ref).collect(),
        };
        for history in &histories {
            history.flush(now);
        }
        broker_history.sum_totals(histories, now)
    }
}
