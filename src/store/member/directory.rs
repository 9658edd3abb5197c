//! A member's data directory: its member file, and the replacement of its data by a snapshot.
//!
//! A snapshot is received in `cluster-snapshot.tmp/`, verified, and renamed to `cluster-snapshot/`. From then
//! on it is the node's data, and moving its entries into the data directory is repeated until it has completed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::journal::MemberJournal;
use super::verify::{plan_next_read, verify_log};
use crate::model;
use crate::store::backup::BackupReceiver;
use crate::store::catalog::Database;
use crate::store::checksum::{CHECKSUM_BYTES, verify_checksum, write_checksum};
use crate::store::dir::{DataDir, DirectoryLock};
use crate::store::disk::Disk;
use crate::store::error::{Corruption, IoContext, Result, StoreError};
use crate::store::journal::{CommitNumber, FrameWriter};
use crate::store::recovery::Recovery;

const CHECKSUM_SALT: u32 = u32::from_be_bytes(*b"HMQR");

/// Clones refer to the same directory.
#[derive(Clone)]
pub(crate) struct MemberDirectory(Arc<DataDir>);

/// A verified snapshot that is not installed yet.
pub(crate) struct StagedSnapshot {
    /// The last entry that is known to be committed, and its term.
    pub committed: CommitNumber,
    pub committed_term: u64,
}

impl MemberDirectory {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self(DataDir::new(disk, root))
    }

    /// Creates and locks the directory, and completes the installation of a snapshot that was interrupted.
    pub fn lock(&self) -> model::Result<DirectoryLock> {
        self.0.create()?;
        let lock = self.0.lock()?;
        self.finish_installation()?;
        Ok(lock)
    }

    /// Whether a broker has ever stored anything here.
    pub fn has_data(&self) -> model::Result<bool> {
        let dir = &self.0;
        Ok(dir.catalog_path().exists()
            || !dir.list_if_exists(&dir.journal_dir())?.is_empty()
            || !dir.list_if_exists(&dir.queues_dir())?.is_empty())
    }

    /// Returns the contents of the member file, if there is one.
    pub fn read_member_file(&self) -> model::Result<Option<Vec<u8>>> {
        let path = self.0.member_path();
        let Some(file) = self.0.disk.open(&path).ignore_not_found().with_read_context(&path)? else {
            return Ok(None);
        };
        let mut bytes = vec![0; file.size().with_read_context(&path)? as usize];
        file.read_range(&path, &mut bytes, 0)?;
        let corruption = || StoreError::corrupt(&path, Corruption::FileChecksum { file_bytes: bytes.len() });
        Ok(Some(verify_checksum(CHECKSUM_SALT, &bytes).ok_or_else(corruption)?.to_vec()))
    }

    /// Replaces the member file atomically, and blocks until it is fsynced. `on_disk_full` returns whether
    /// to retry.
    pub fn write_member_file(
        &self,
        contents: &[u8],
        on_disk_full: &mut dyn FnMut() -> bool,
    ) -> model::Result<()> {
        loop {
            match write_member_file(&self.0, contents) {
                // The reserve is for writes like this one, without which no space can be freed.
                Err(error)
                    if error.is_disk_full() && self.0.disk.remove_file(&self.0.reserve_path()).is_ok() => {}
                Err(error) if (error.is_disk_full() || error.is_resource_exhausted()) && on_disk_full() => {}
                result => return Ok(result?),
            }
        }
    }

    /// Makes the directory a standalone broker's. Returns `false` if it is one already.
    #[cfg(feature = "cli")]
    pub fn remove_member_file(&self) -> model::Result<bool> {
        let path = self.0.member_path();
        let was_member =
            self.0.disk.remove_file(&path).ignore_not_found().with_context("remove", &path)?.is_some();
        self.0.sync_path(&self.0.root)?;
        Ok(was_member)
    }

    /// Verifies the journal, and opens it for appending. `known_commit` is committed and was fsynced.
    pub fn open_journal(
        &self,
        known_commit: CommitNumber,
        journal_bytes: u64,
    ) -> model::Result<(MemberJournal, FrameWriter)> {
        Ok(MemberJournal::open(&self.0.reopen(Arc::default()), known_commit, journal_bytes)?)
    }

    /// Discards an earlier attempt, and returns the receiver for a snapshot's parts.
    pub fn begin_snapshot(&self) -> model::Result<BackupReceiver> {
        self.discard_snapshot()?;
        Ok(BackupReceiver::new(&self.open_staging_dir())?)
    }

    pub fn discard_snapshot(&self) -> model::Result<()> {
        Ok(self.remove_dir(&self.open_staging_dir().root)?)
    }

    /// Verifies every live record of the snapshot that was received. `known_commit` is committed.
    pub fn verify_snapshot(&self, known_commit: CommitNumber) -> model::Result<StagedSnapshot> {
        let dir = self.open_staging_dir();
        // Without tails, because the journal's checksums verify those entries.
        let recovery = Recovery::read(&dir, &Database::open_existing(&dir.catalog_path())?, 0, None)?;
        for log in recovery.logs.by_id.values() {
            log.corruption.clone().map_or(Ok(()), Err)?;
            verify_log(|from| plan_next_read(log, from))?;
        }
        let (MemberJournal { terms, committed, .. }, ..) = MemberJournal::scan(&dir, known_commit)?;
        Ok(StagedSnapshot { committed, committed_term: terms.get_term(committed) })
    }

    /// Replaces the data and the member file by the verified snapshot and `member_file`, atomically.
    pub fn install_snapshot(&self, member_file: &[u8]) -> model::Result<()> {
        let staging_dir = self.open_staging_dir();
        write_member_file(&staging_dir, member_file)?;
        let path = self.0.snapshot_dir();
        self.0.disk.rename(&staging_dir.root, &path).with_context("create", &path)?;
        Ok(self.finish_installation()?)
    }

    fn finish_installation(&self) -> Result<()> {
        let dir = &self.0;
        let snapshot_dir = dir.snapshot_dir();
        let entries =
            dir.disk.list_dir(&snapshot_dir).ignore_not_found().with_context("list", &snapshot_dir)?;
        let Some(entries) = entries else { return Ok(()) };
        // The rename must be durable before the old data is removed.
        dir.sync_path(&dir.root)?;
        let get_source = |target: &PathBuf| snapshot_dir.join(target.file_name().unwrap_or_default());
        let catalog_path = dir.catalog_path();
        if entries.contains(&get_source(&catalog_path)) {
            let wal_path = catalog_path.with_extension("db-wal");
            dir.disk.remove_file(&wal_path).ignore_not_found().with_context("remove", &wal_path)?;
        }
        for target in [dir.journal_dir(), dir.queues_dir()] {
            if entries.contains(&get_source(&target)) {
                self.remove_dir(&target)?;
            }
        }
        dir.sync_path(&dir.root)?;
        for target in [dir.journal_dir(), dir.queues_dir(), catalog_path, dir.member_path()] {
            if entries.contains(&get_source(&target)) {
                dir.disk.rename(&get_source(&target), &target).with_context("replace", &target)?;
            }
        }
        dir.sync_path(&dir.root)?;
        self.remove_dir(&snapshot_dir)?;
        dir.sync_path(&dir.root)?;
        dir.sync_parents()
    }

    fn open_staging_dir(&self) -> Arc<DataDir> {
        DataDir::new(Arc::clone(&self.0.disk), &self.0.snapshot_dir().with_extension("tmp"))
    }

    fn remove_dir(&self, path: &Path) -> Result<()> {
        self.0.disk.remove_dir(path).ignore_not_found().with_context("remove", path).map(drop)
    }
}

fn write_member_file(dir: &DataDir, contents: &[u8]) -> Result<()> {
    let mut bytes = [&[0; CHECKSUM_BYTES], contents].concat();
    write_checksum(CHECKSUM_SALT, &mut bytes);
    dir.replace_file(&dir.member_path(), &bytes)
}
