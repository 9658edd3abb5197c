//! Captures the durable queues' state as a manifest, for a checkpoint or a backup.
//!
//! Queues keep running, so a snapshot captures each at a slightly different time. That is consistent
//! because replay is idempotent, and because the journal is first fsynced past all of those times.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

use super::catalog::Catalog;
use super::dir::{DataDir, Durability};
use super::disk_monitor::DiskMonitor;
use super::error::{IoContext, Result, StoreError};
use super::journal::{CommitNumber, Journal, JournalPosition, writer_exited_error};
use super::log::Segment;
use super::manifest::Manifest;
use super::owner::LogOwner;
use super::registry::LogRegistry;

/// How often free disk space is checked while waiting for the journal.
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Snapshot {
    pub manifest: Manifest,
    /// The queues that have segments in `manifest`.
    pub queues: Vec<(Arc<dyn LogOwner>, Vec<Segment>)>,
}

impl Snapshot {
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.queues.iter().flat_map(|(_, segments)| segments)
    }
}

/// Fsyncs what no manifest has listed of `segments`.
pub(super) fn sync_segments<'a>(dir: &DataDir, segments: impl Iterator<Item = &'a Segment>) -> Result<()> {
    let mut unsynced = BTreeSet::new();
    for segment in segments.filter(|segment| segment.manifest_bytes < segment.file_bytes) {
        unsynced.insert(segment.file.path());
        if segment.manifest_bytes == 0 {
            // fsync the directories too: otherwise the new file's entry can be lost in a power failure.
            unsynced
                .extend([dir.queue_dir(segment.file.key.queue_id, Durability::Durable), dir.queues_dir()]);
        }
    }
    dir.disk.sync_paths(&Vec::from_iter(unsynced)).with_context("sync files in", &dir.queues_dir())
}

#[derive(Clone)]
pub(super) struct Snapshotter {
    salt: u32,
    registry: Arc<LogRegistry>,
    journal: Arc<Journal>,
    catalog: Arc<Catalog>,
    disk_monitor: Arc<DiskMonitor>,
}

impl Snapshotter {
    pub fn new(
        salt: u32,
        registry: &Arc<LogRegistry>,
        journal: &Arc<Journal>,
        catalog: &Arc<Catalog>,
        disk_monitor: &Arc<DiskMonitor>,
    ) -> Self {
        Self {
            salt,
            registry: Arc::clone(registry),
            journal: Arc::clone(journal),
            catalog: Arc::clone(catalog),
            disk_monitor: Arc::clone(disk_monitor),
        }
    }

    pub fn take_snapshot(&self, replay_start: JournalPosition) -> Snapshot {
        let mut manifest = replay_start.to_manifest(self.salt);
        let mut queues = Vec::new();
        for owner in self.registry.list_durable() {
            let (manifest_queue, segments) = owner.with_log(|log| {
                log.record_ends();
                log.snapshot()
            });
            if !manifest_queue.ends.is_empty() {
                manifest.queues.push(manifest_queue);
            }
            if !segments.is_empty() {
                queues.push((owner, segments));
            }
        }
        Snapshot { manifest, queues }
    }

    /// Blocks until the journal has committed everything that `manifest` reflects. Otherwise it could contain
    /// part of an atomic append, or omit a queue whose deletion a crash would undo. Then writes the edits
    /// that its replay skips to the catalog. Later ones must not be required: on a full disk, the catalog may
    /// lack the space that this manifest frees.
    pub fn wait_until_durable(&self, manifest: &mut Manifest) -> Result<()> {
        if !manifest.is_clean_shutdown {
            self.wait_for_journal()?;
        }
        manifest.synced_commits = self.journal.get_committed().next().0;
        manifest.catalog_commit = self.catalog.apply_edits(CommitNumber(manifest.first_commit).previous())?.0;
        Ok(())
    }

    /// Fails if the disk is full, because the journal may then be waiting for the checkpointer to remove files.
    fn wait_for_journal(&self) -> Result<()> {
        let receiver = self.journal.subscribe_to_sync(self.journal.latest_commit());
        loop {
            match receiver.recv_timeout(SPACE_CHECK_INTERVAL) {
                Ok(result) => return result.map_err(StoreError::Terminated),
                Err(RecvTimeoutError::Timeout) => self.disk_monitor.check_segment_space()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(StoreError::Terminated(writer_exited_error()));
                }
            }
        }
    }
}
