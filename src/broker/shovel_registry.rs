//! The shovels of all vhosts, as their supervisor and the metrics see them.

use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::topology::{Shovel, TopologyCommand};
use super::topology_manager::TopologyManager;
use crate::model::Result;

/// It authorizes nothing.
pub(crate) struct ShovelRegistry<'a>(pub(super) &'a TopologyManager);

impl ShovelRegistry<'_> {
    /// Returns a channel, for one reader, that has a message if a shovel has changed since the last was read.
    pub fn watch_changes(&self) -> Receiver<()> {
        self.0.watch_shovels()
    }

    /// Returns each shovel with the name of its vhost.
    pub fn list_shovels(&self) -> Vec<(String, Arc<Shovel>)> {
        // An import signals its shovels before it lists their new vhosts.
        let _admin_guard = self.0.lock_administration();
        let mut shovels = Vec::new();
        self.0.visit_vhosts(|vhost| {
            shovels.extend(vhost.shovels.values().map(|shovel| (vhost.name.clone(), Arc::clone(shovel))));
        });
        shovels
    }

    /// Deletes `shovel` unless it has been replaced. Blocks until that is durable.
    pub fn delete_shovel(&self, vhost: &str, shovel: &Arc<Shovel>) -> Result<()> {
        let name = &shovel.spec.name;
        let deleted = self.0.run_transaction(None, &*self.0.find_vhost(vhost)?, |transaction| {
            if !transaction
                .get_vhost(vhost)?
                .shovels
                .get(name)
                .is_some_and(|stored| Arc::ptr_eq(stored, shovel))
            {
                return Ok(());
            }
            transaction.execute_command(TopologyCommand::DeleteShovel { vhost, name })
        });
        deleted?.wait()
    }
}
