//! Migrates a data directory from format 1 to format 2.
//!
//! A checkpoint first makes the old journal obsolete, with a manifest that is valid in both formats. The
//! catalog's transaction then switches the format. So a crash before it only repeats the migration.

use super::catalog::Database;
use super::dir::DataDir;
use super::disk_monitor::DiskMonitor;
use super::error::Result;
use super::journal::JournalPosition;
use super::log::ShutdownKind;
use super::manifest::Manifest;
use super::recovery::{Recovery, start_empty_journal};
use super::snapshot::sync_segments;

/// `recovery` must be complete.
pub(super) fn migrate_directory(
    dir: &DataDir,
    database: &mut Database,
    mut recovery: Recovery,
    segment_bytes: u64,
    disk_monitor: &DiskMonitor,
) -> Result<()> {
    recovery.logs.spill_tails(segment_bytes, disk_monitor)?;
    let end = recovery.journal_end.next;
    // Format 1 has no frames in this file or the next, and numbers each frame like its commit.
    let start = JournalPosition { file: recovery.manifest.file + 2, offset: 0, frame: end.commit.0, ..end };
    let mut manifest = Manifest {
        synced_commits: end.commit.0,
        is_clean_shutdown: matches!(recovery.last_shutdown, ShutdownKind::Clean),
        ..start.to_manifest(database.salt)
    };
    let mut segments = Vec::new();
    for log in recovery.logs.by_id.values() {
        let (manifest_queue, log_segments) = log.snapshot();
        manifest.queues.push(manifest_queue);
        segments.extend(log_segments);
    }
    sync_segments(dir, segments.iter())?;
    start_empty_journal(dir, &manifest)?;
    database.migrate()?;
    dir.close_all_segments();
    log::info!("migrated {} from data format 1 to 2", dir.root.display());
    Ok(())
}
