//! The part of the topology that one command reads.

use foldhash::HashMap;

use super::user_table::UserTable;
use super::vhost_state::VhostState;
use crate::model::{Entity, Error, Result};

/// All users, and those of a command's vhosts that exist.
pub(in crate::broker) struct Topology<'a> {
    pub(super) vhosts: HashMap<&'a str, &'a VhostState>,
    pub(super) users: &'a UserTable,
}

impl<'a> Topology<'a> {
    pub fn new(users: &'a UserTable, vhosts: impl IntoIterator<Item = &'a VhostState>) -> Self {
        Self { vhosts: vhosts.into_iter().map(|vhost| (vhost.name.as_str(), vhost)).collect(), users }
    }

    pub(super) fn get_vhost(&self, name: &str) -> Result<&'a VhostState> {
        self.vhosts.get(name).copied().ok_or_else(|| Error::not_found(Entity::Vhost, name))
    }
}
