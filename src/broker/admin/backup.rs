//! Backups that the client reads.

use std::sync::Arc;

use bytes::Bytes;

use super::Admin;
use crate::broker::access::AuditRecord;
use crate::broker::error::{BrokerError, Result};
use crate::store::BackupDownload;
use crate::threads::Pending;

impl Admin {
    /// Reads the next chunk of the backup `id`. `current` is the connection's backup, which `offset` 0 replaces
    /// by a new one.
    pub fn read_backup(
        &self,
        current: &mut Option<Arc<BackupDownload>>,
        id: u64,
        offset: u64,
    ) -> Result<Pending<Bytes>> {
        self.check_administrator()?;
        if offset == 0 {
            *current = Some(self.services.store.create_backup_download(id)?);
            AuditRecord::new("create_backup").with("destination", "-").log(&self.principal);
        }
        let download = current.clone().filter(|download| download.id == id);
        let download = download.ok_or(BrokerError::UnknownBackup { id })?;
        Ok(Pending::blocking(move || download.read_chunk(offset)))
    }
}
