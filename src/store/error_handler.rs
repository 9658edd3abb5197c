//! Decides whether an error in background work is retried or stops the broker.

use std::sync::Arc;

use super::disk_monitor::DiskMonitor;
use super::error::{Result, StoreError};
use crate::model::Error;
use crate::threads::Health;

#[derive(Clone)]
pub(super) struct ErrorHandler {
    pub disk_monitor: Arc<DiskMonitor>,
    pub health: Arc<Health>,
}

impl ErrorHandler {
    /// Returns whether `result` is `Ok`. After a lack of disk space, descriptors or memory the caller
    /// may retry. Any other error stops the broker, because the state on disk is no longer known.
    pub fn handle_result(&self, result: Result<()>) -> bool {
        let Err(error) = result else { return true };
        if error.is_disk_full() {
            self.disk_monitor.on_disk_full();
        } else if error.is_resource_exhausted() {
            log::warn!("{error}; trying again");
        } else if !matches!(error, StoreError::Terminated(Error::Closed(_))) {
            self.health.fail(error.into());
        }
        false
    }

    pub fn has_failed(&self) -> bool {
        self.health.check().is_err()
    }
}
