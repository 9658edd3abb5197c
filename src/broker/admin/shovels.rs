//! The status of the shovels of all vhosts.

use super::Admin;
use crate::broker::error::Result;
use crate::model::ShovelInfo;

impl Admin {
    /// Returns each shovel with the name of its vhost.
    pub fn list_shovels(&self) -> Result<Vec<(String, ShovelInfo)>> {
        self.check_monitoring()?;
        Ok(self.collect_visible(|vhost, shovels| {
            shovels.extend(vhost.shovels.values().map(|shovel| (vhost.name.clone(), shovel.get_info())));
        }))
    }
}
