//! Listing, creating and deleting vhosts.

use super::Admin;
use crate::broker::error::Result;
use crate::broker::topology::TopologyCommand;
use crate::model::VhostMetadata;
use crate::threads::Pending;

impl Admin {
    /// The names of the visible vhosts, sorted.
    pub fn list_vhosts(&self) -> Vec<String> {
        let mut names = self.collect_visible(|vhost, names| names.push(vhost.name.clone()));
        names.sort_unstable();
        names
    }

    /// The visible vhosts, sorted by name.
    pub fn list_vhost_metadata(&self) -> Vec<(String, VhostMetadata)> {
        let mut vhosts =
            self.collect_visible(|vhost, vhosts| vhosts.push((vhost.name.clone(), vhost.metadata.clone())));
        vhosts.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        vhosts
    }

    /// Creates a vhost unless it exists, and sets its `metadata` if given. The creator is granted all
    /// permissions in it.
    pub fn set_vhost(&self, name: &str, metadata: Option<VhostMetadata>) -> Result<Pending<()>> {
        self.execute_command(TopologyCommand::SetVhost {
            name,
            metadata,
            creator: self.principal.user_name(),
        })
    }

    /// Deletes a vhost with its contents, and closes its connections.
    pub fn delete_vhost(&self, name: &str) -> Result<Pending<()>> {
        let deleted = self.execute_command(TopologyCommand::DeleteVhost { name })?;
        self.services
            .sessions
            .close_matching(|session| session.vhost.name() == name, "its vhost was deleted");
        Ok(deleted)
    }
}
