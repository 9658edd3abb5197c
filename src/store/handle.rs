//! The interface through which queues and the rest of the broker use the store.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use prost::Message;

use super::backup::{BackupDownload, BackupWriter};
use super::catalog::{Catalog, Edit, JournalledEdits, ScheduleProgressRow, encode_edits};
use super::checkpoint::Checkpointer;
use super::dir::{DataDir, Durability};
use super::disk_monitor::DiskMonitor;
use super::entry::QueueId;
use super::error::{StoreError, stopped_error};
use super::error_handler::ErrorHandler;
use super::flow_control::FlowControl;
use super::journal::{AppendGuard, CommitNumber, Journal};
use super::latency::LatencyRecorder;
use super::log::Log;
use super::owner::LogOwner;
use super::registry::LogRegistry;
use super::spill::Spiller;
use crate::model::Result;
use crate::threads::Pending;

pub(crate) struct Store {
    pub journal: Arc<Journal>,
    pub flow_control: Arc<FlowControl>,
    pub disk_monitor: Arc<DiskMonitor>,
    pub sync_latency: Arc<LatencyRecorder>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) error_handler: ErrorHandler,
    pub(super) dir: Arc<DataDir>,
    pub(super) last_queue_id: AtomicU64,
    // These own the queues, which own this `Store`: a strong reference would form a cycle.
    pub(super) registry: Weak<LogRegistry>,
    pub(super) checkpointer: Weak<Checkpointer>,
    pub(super) spiller: Weak<Spiller>,
    pub(super) backup_writer: Weak<BackupWriter>,
}

impl Store {
    /// Creates an empty log with a new queue id.
    pub fn create_log(&self, durability: Durability) -> Log {
        Log::new(&self.dir, QueueId(self.last_queue_id.fetch_add(1, SeqCst) + 1), durability)
    }

    /// Includes a queue in spills and checkpoints. Must precede the queue's first new entry.
    pub fn register_queue(&self, id: QueueId, is_durable: bool, owner: Arc<dyn LogOwner>) {
        if let Some(registry) = self.registry.upgrade() {
            registry.insert(id, is_durable, owner);
        }
    }

    /// Journals `edits` atomically, and schedules the removal of the files of `deleted_queues`, which must be
    /// closed. Returns the commit that covers `edits`, unless they are empty.
    pub fn submit_edits(&self, edits: &[Edit], deleted_queues: &[QueueId]) -> Option<CommitNumber> {
        if edits.is_empty() {
            self.record_edits(None, None, deleted_queues);
            return None;
        }
        let encoded = match encode_edits(edits) {
            Ok(batch) => batch.encode_to_vec(),
            Err(source) => {
                self.error_handler.handle_result(Err(StoreError::RowEncoding(source)));
                // It never completes, because the broker has failed.
                return Some(self.journal.latest_commit());
            }
        };
        let mut append_guard = self.journal.begin_append();
        append_guard.append_catalog_edits(&encoded);
        append_guard.request_sync();
        let commit = append_guard.commit_number();
        self.record_edits(Some(append_guard), Some(JournalledEdits { commit, encoded }), deleted_queues);
        Some(commit)
    }

    /// Journals `row` atomically with the other records of `append_guard`.
    pub fn append_schedule_progress(&self, append_guard: &mut AppendGuard<'_>, row: ScheduleProgressRow) {
        let encoded = row.into_edit_batch().encode_to_vec();
        append_guard.append_catalog_edits(&encoded);
        self.record_edits(None, Some(JournalledEdits { commit: append_guard.commit_number(), encoded }), &[]);
    }

    /// Passes `edits` to the catalog, and unregisters `deleted_queues`, before their commit completes: a manifest
    /// must omit a queue only if it waits for the deletion, and list it only if it replays the deletion.
    pub(super) fn record_edits(
        &self,
        append_guard: Option<AppendGuard<'_>>,
        edits: Option<JournalledEdits>,
        deleted_queues: &[QueueId],
    ) {
        let Some((registry, checkpointer)) = self.registry.upgrade().zip(self.checkpointer.upgrade()) else {
            return;
        };
        let commit = edits.as_ref().map(|edits| edits.commit).unwrap_or_default();
        if let Some(edits) = edits {
            self.catalog.record_edits(edits);
            checkpointer.schedule_catalog_update();
        }
        let owners = Vec::from_iter(deleted_queues.iter().filter_map(|id| registry.remove(*id)));
        drop(append_guard);
        for owner in owners {
            checkpointer.schedule_deletion(owner, commit);
        }
    }

    /// Returns the commit that a reply must wait for if it asserts something about the catalog.
    pub fn request_catalog_commit(&self) -> CommitNumber {
        self.journal.request_barrier().unwrap_or_else(|| self.catalog.get_last_edit())
    }

    /// Schedules the removal or compaction of a queue's settled segments. Safe under a queue's lock.
    pub fn schedule_sweep(&self, id: QueueId, owner: Arc<dyn LogOwner>) {
        if let Some(checkpointer) = self.checkpointer.upgrade() {
            checkpointer.schedule_sweep(id, owner);
        }
    }

    /// Schedules a spill of the largest tails if the cache is over its limit. Safe under a queue's lock.
    pub fn spill_if_needed(&self) {
        if self.flow_control.is_cache_above_percent(100)
            && let Some(spiller) = self.spiller.upgrade()
        {
            spiller.request_run();
        }
    }

    /// Schedules a spill of a queue whose entries will not be consumed soon. Safe under a queue's lock.
    pub fn schedule_spill(&self, owner: Arc<dyn LogOwner>) {
        if let Some(spiller) = self.spiller.upgrade() {
            spiller.schedule_spill(owner);
        }
    }

    /// Returns `value` once `commit`, if any, is fsynced.
    pub fn after_sync<T: Send + 'static>(
        self: &Arc<Self>,
        commit: Option<CommitNumber>,
        value: T,
    ) -> Pending<T> {
        let Some(commit) = commit.filter(|commit| !self.journal.is_synced(*commit)) else {
            return Pending::Ready(value);
        };
        let store = Arc::clone(self);
        Pending::blocking(move || store.journal.wait_until_synced(commit).map(|()| value))
    }

    /// Copies the store to a new or empty directory. Blocks until the copy is fsynced.
    pub fn create_backup(&self, output_directory: &Path) -> Result<()> {
        let backup_writer = self.backup_writer.upgrade().ok_or_else(stopped_error)?;
        Ok(backup_writer.write_backup(output_directory)?)
    }

    /// Returns a backup that starts with its first read. Does not block.
    pub fn create_backup_download(&self, id: u64) -> Result<Arc<BackupDownload>> {
        Ok(BackupDownload::new(&self.backup_writer.upgrade().ok_or_else(stopped_error)?, id))
    }
}

/// What a cluster member needs.
#[cfg(feature = "cluster")]
impl Store {
    /// Passes the parts of a backup to `sink`. Returns a pin on the journal from the backup's start. Blocks.
    pub fn stream_backup(
        &self,
        mut sink: impl FnMut(super::BackupPart) -> Result<()>,
    ) -> Result<super::JournalPin> {
        let backup_writer = self.backup_writer.upgrade().ok_or_else(stopped_error)?;
        Ok(backup_writer.stream_parts(&mut |part| sink(part).map_err(StoreError::Terminated))?)
    }

    /// Returns the user `name` from the catalog. Blocks.
    pub fn read_user(&self, name: &str) -> Result<Option<crate::model::UserSpec>> {
        Ok(self.catalog.read_user(name)?)
    }

    /// Returns the first corruption that was found in a segment.
    pub fn get_corruption(&self) -> Option<&crate::model::Error> {
        self.dir.corruption.get()
    }

    pub fn record_corruption(&self, error: &crate::model::Error) {
        self.dir.corruption.get_or_init(|| error.clone());
    }

    /// Schedules the release of the journal files that are no longer retained.
    pub fn schedule_journal_release(&self) {
        if let Some(checkpointer) = self.checkpointer.upgrade() {
            super::journal::CheckpointListener::request_checkpoint(&*checkpointer);
        }
    }
}
