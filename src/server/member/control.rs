//! Lets the broker's administrators control the member that runs it.

use crate::broker::ClusterControl;
use crate::cluster::Member;
use crate::model::{ClusterStatus, NodeResources, Result};

impl ClusterControl for Member {
    fn get_status(&self) -> ClusterStatus {
        Self::get_status(self)
    }

    fn fetch_resources(&self, address: &str) -> Result<NodeResources> {
        Self::fetch_resources(self, address)
    }

    fn transfer_leadership(&self, address: Option<&str>) -> Result<()> {
        Self::transfer_leadership(self, address)
    }

    fn remove_member(&self, address: &str) -> Result<()> {
        Self::remove_member(self, address)
    }
}
