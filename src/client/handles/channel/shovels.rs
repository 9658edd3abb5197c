//! A channel's requests for the shovels of the connection's virtual host.

use super::Channel;
use crate::model::{Result, ShovelInfo, ShovelSpec};
use crate::wire::{EMPTY, RequestKind, Wire};

/// Shovels. A change needs the tag `policymaker`, and `Ok` means that it is on disk. The shovel follows it shortly
/// afterwards.
impl Channel {
    /// Lists the shovels with their status, sorted by name. The tag `monitoring` is sufficient.
    pub fn shovels(&self) -> Result<Vec<ShovelInfo>> {
        self.call(RequestKind::ListShovels(EMPTY))
    }

    /// Adds a shovel, or replaces and restarts the one with the same name. A paused shovel stays paused.
    pub fn set_shovel(&self, spec: ShovelSpec) -> Result<()> {
        self.call(RequestKind::SetShovel(spec.into_wire()?))
    }

    /// Disconnects a shovel until it is resumed.
    pub fn pause_shovel(&self, name: &str) -> Result<()> {
        self.call(RequestKind::PauseShovel(name.into()))
    }

    /// Starts a paused shovel. Its local URIs then have this user's permissions.
    pub fn resume_shovel(&self, name: &str) -> Result<()> {
        self.call(RequestKind::ResumeShovel(name.into()))
    }

    /// Makes a shovel reconnect now, unless it is paused.
    pub fn restart_shovel(&self, name: &str) -> Result<()> {
        self.call(RequestKind::RestartShovel(name.into()))
    }

    /// Stops and deletes a shovel. The queues that it has declared remain.
    pub fn delete_shovel(&self, name: &str) -> Result<()> {
        self.call(RequestKind::DeleteShovel(name.into()))
    }
}
