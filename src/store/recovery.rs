//! Rebuilds the queues' logs from the catalog, the manifest and the journal, in that order.
//!
//! Reading modifies nothing, so a directory that fails validation stays unchanged. If the replayed
//! entries exceed the cache, that pass only validates, and a second one spills them to segments.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::{panic, thread};

use foldhash::{HashMap, HashSet};
use prost::Message;

use super::catalog::{CatalogContents, CatalogImage, Database, EditBatch, JournalledEdits, Row};
use super::checksum::generate_salt;
use super::dir::{DataDir, DataFormat, Durability};
use super::disk_monitor::DiskMonitor;
use super::entry::{Position, QueueId};
use super::error::{Corruption, IoContext, RecordError, Result, StoreError};
use super::journal::format::{get_file_path, list_file_numbers, remove_journal_files};
use super::journal::{CommitNumber, JournalEnd, JournalPosition, Record, Replay, ReplayLimit};
use super::log::{FlushMode, Log, ShutdownKind};
use super::manifest::Manifest;

const TRUNCATION_THREADS: usize = 8;

/// The durable queues' logs during recovery.
pub(super) struct RecoveredLogs {
    pub by_id: HashMap<QueueId, Log>,
    pub deleted: HashSet<QueueId>,
    /// The catalog records after `catalog_commit`.
    pub unapplied_edits: Vec<JournalledEdits>,
    /// The last commit that the catalog includes.
    catalog_commit: CommitNumber,
    /// The first commit that the manifest does not reflect at all.
    first_new_commit: CommitNumber,
    /// The sum of the logs' `tail_bytes`.
    tail_bytes: usize,
    dir: Arc<DataDir>,
}

impl RecoveredLogs {
    pub fn new(dir: &Arc<DataDir>, deleted: HashSet<QueueId>, catalog_commit: CommitNumber) -> Self {
        Self {
            by_id: HashMap::default(),
            deleted,
            unapplied_edits: Vec::new(),
            catalog_commit,
            first_new_commit: CommitNumber(u64::MAX),
            tail_bytes: 0,
            dir: Arc::clone(dir),
        }
    }

    /// Moves `manifest.queues` into the logs.
    pub fn load_manifest(&mut self, manifest: &mut Manifest, format: DataFormat) -> Result<()> {
        // Format 1 reuses the positions of an empty queue.
        if format == DataFormat::V2 {
            self.first_new_commit = CommitNumber(manifest.synced_commits);
        }
        for queue in manifest.queues.drain(..) {
            if let Some(log) = self.get_or_create_log(QueueId(queue.id)) {
                log.load_manifest(queue)?;
            }
        }
        Ok(())
    }

    pub fn replay_record(&mut self, commit: CommitNumber, record: Record<'_>) -> Result<(), RecordError> {
        match record {
            Record::Enqueue(queue_id, position, entry) => {
                let is_skipped = self.update_log(queue_id, |log| !log.replay_entry(position, entry));
                // If the manifest reflects the commit, the entry was flushed or settled.
                if is_skipped == Some(true) && commit >= self.first_new_commit {
                    return Err(RecordError::PositionReused { queue_id: queue_id.0, position: position.0 });
                }
            }
            Record::Change(queue_id, change) => {
                _ = self.update_log(queue_id, |log| log.replay_change(change))
            }
            Record::Catalog(encoded) => {
                for queue_id in EditBatch::decode(encoded)?.list_deleted_queues() {
                    self.deleted.insert(queue_id);
                    self.tail_bytes -= self.by_id.remove(&queue_id).map_or(0, |log| log.tail_bytes());
                }
                if commit > self.catalog_commit {
                    self.unapplied_edits.push(JournalledEdits { commit, encoded: encoded.to_vec() });
                }
            }
        }
        Ok(())
    }

    /// Creates the missing logs of the queues in `rows`. Of the other logs, drops those without live entries,
    /// and returns the ids of the rest.
    pub fn match_catalog(&mut self, rows: &[Row]) -> BTreeSet<QueueId> {
        let mut unknown = BTreeSet::from_iter(self.by_id.keys().copied());
        for row in rows {
            if let Row::Queue(queue) = row {
                unknown.remove(&queue.id);
                self.get_or_create_log(queue.id);
            }
        }
        unknown.retain(|id| {
            let has_entries = self.by_id[id].live_from(Position::default()).next().is_some();
            if !has_entries {
                self.by_id.remove(id);
            }
            has_entries
        });
        unknown
    }

    /// Moves every tail to segments, without fsync: the entries are still in the journal.
    pub fn spill_tails(&mut self, segment_bytes: u64, disk_monitor: &DiskMonitor) -> Result<()> {
        for log in self.by_id.values_mut() {
            log.set_flush_watermark();
            while let Some(mut plan) = log.plan_flush(FlushMode::Spill, segment_bytes) {
                disk_monitor.check_segment_space()?;
                let previous_bytes = log.tail_bytes();
                match plan.write() {
                    Ok(()) => log.finish_flush(plan),
                    failure => log.absorb_corruption(failure)?,
                }
                self.tail_bytes = self.tail_bytes - previous_bytes + log.tail_bytes();
                disk_monitor.on_write();
            }
        }
        Ok(())
    }

    /// Returns `None` for a deleted queue.
    pub fn get_or_create_log(&mut self, id: QueueId) -> Option<&mut Log> {
        if self.deleted.contains(&id) {
            return None;
        }
        Some(self.by_id.entry(id).or_insert_with(|| Log::new(&self.dir, id, Durability::Durable)))
    }

    fn update_log<T>(&mut self, id: QueueId, update: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let log = self.get_or_create_log(id)?;
        let previous_bytes = log.tail_bytes();
        let result = update(log);
        let current_bytes = log.tail_bytes();
        self.tail_bytes = self.tail_bytes - previous_bytes + current_bytes;
        Some(result)
    }
}

/// The state of a data directory after replay.
pub(super) struct Recovery {
    /// Without its queues.
    pub manifest: Manifest,
    /// Includes the journal's edits.
    pub catalog: CatalogContents,
    pub journal_end: JournalEnd,
    pub logs: RecoveredLogs,
    pub last_shutdown: ShutdownKind,
    format: DataFormat,
    limit: Option<ReplayLimit>,
    max_tail_bytes: usize,
    /// Whether `logs` lacks entries, because they exceeded `max_tail_bytes`.
    is_partial: bool,
}

impl Recovery {
    /// Reads the files that belong to `database`. A corrupt segment stops only its own queue.
    ///
    /// Once the tails exceed `max_tail_bytes`, further entries are left to [`Self::complete_replay`].
    /// A cluster member gives a `limit`, because its journal is open and ends in uncommitted entries.
    pub fn read(
        dir: &Arc<DataDir>,
        database: &Database,
        max_tail_bytes: usize,
        limit: Option<ReplayLimit>,
    ) -> Result<Self> {
        let format = database.format;
        let mut manifest = Manifest::read(dir)?;
        check_catalog(dir, database, &manifest)?;
        let deleted = database.read_tombstones()?.into_iter().collect();
        let mut logs = RecoveredLogs::new(dir, deleted, database.applied_commit);
        logs.load_manifest(&mut manifest, format)?;
        let mut replay = Replay::open(dir, format, &manifest)?;
        replay.require_commit(database.applied_commit);
        replay.limit = limit;
        let mut is_partial = false;
        replay.run(&mut |commit, record| {
            is_partial |= logs.tail_bytes > max_tail_bytes;
            if is_partial && matches!(record, Record::Enqueue(..)) {
                return Ok(());
            }
            logs.replay_record(commit, record)
        })?;
        let journal_end = replay.end;
        let catalog = database.read_contents(&logs.unapplied_edits)?;
        let has_crashed = !manifest.is_clean_shutdown
            || journal_end.next.commit.0 > manifest.first_commit
            || journal_end.torn_frame.is_some();
        let last_shutdown = if has_crashed { ShutdownKind::Crash } else { ShutdownKind::Clean };
        let mut recovery = Self {
            manifest,
            catalog,
            journal_end,
            logs,
            last_shutdown,
            format,
            limit,
            max_tail_bytes,
            is_partial,
        };
        recovery.end_replay()?;
        recovery.logs.by_id.values_mut().try_for_each(Log::check_files)?;
        Ok(recovery)
    }

    /// Counts the commits that followed the last checkpoint.
    pub fn count_replayed_commits(&self) -> u64 {
        self.journal_end.next.commit.0.saturating_sub(self.manifest.first_commit)
    }

    fn end_replay(&mut self) -> Result<()> {
        if let Some(id) = self.logs.match_catalog(&self.catalog.rows).first() {
            let corruption = Corruption::UnknownQueue { queue_id: id.0 };
            return Err(StoreError::corrupt(&self.logs.dir.catalog_path(), corruption));
        }
        for log in self.logs.by_id.values_mut() {
            log.end_replay(self.last_shutdown);
        }
        Ok(())
    }

    /// If [`Self::read`] omitted entries, replays the journal again and spills the tails whenever they exceed
    /// the limit. [`Self::remove_stale_data`] must run first, because it would discard the spilled entries.
    pub fn complete_replay(&mut self, segment_bytes: u64, disk_monitor: &DiskMonitor) -> Result<()> {
        if !self.is_partial {
            return Ok(());
        }
        let dir = Arc::clone(&self.logs.dir);
        let empty_logs = RecoveredLogs::new(&dir, self.logs.deleted.clone(), self.logs.catalog_commit);
        let partial_logs = std::mem::replace(&mut self.logs, empty_logs);
        let logs = &mut self.logs;
        for (id, partial_log) in partial_logs.by_id {
            logs.update_log(id, |log| log.corruption = partial_log.corruption);
        }
        logs.load_manifest(&mut Manifest::read(&dir)?, self.format)?;
        let mut spill_result = Ok(());
        let mut replay = Replay::open(&dir, self.format, &self.manifest)?;
        replay.limit = self.limit;
        replay.run(&mut |commit, record| {
            logs.replay_record(commit, record)?;
            if logs.tail_bytes > self.max_tail_bytes && spill_result.is_ok() {
                spill_result = logs.spill_tails(segment_bytes, disk_monitor);
            }
            Ok(())
        })?;
        match spill_result {
            // The broker must start on a full disk, because only consuming or deleting frees space.
            Err(error) if error.is_disk_full() => {
                log::warn!("{error}; keeping {} bytes of replayed messages in memory", logs.tail_bytes);
            }
            result => result?,
        }
        self.is_partial = false;
        self.end_replay()
    }

    /// Fsyncs what replay has read. Removes the spill files, the directories of deleted queues, segment data
    /// beyond the manifest, and the journal that a migration has replaced.
    pub fn remove_stale_data(&self, dir: &DataDir) -> Result<()> {
        // A user, or a startup that was killed, may have just created or moved the directory.
        dir.sync_parents()?;
        // Before the fsync, because a repair without a catalog infers the format from these files.
        if self.format == DataFormat::V2 {
            remove_journal_files(dir, DataFormat::V1, None)?;
        }
        // After a kill, the manifest's rename may not be fsynced yet. A power failure would restore the
        // previous manifest, which needs segments and a journal file that are about to be discarded.
        dir.sync_path(&dir.journal_dir())?;
        // The journal records the deletions of the queues whose files are about to be removed.
        if self.limit.is_none() {
            self.journal_end.sync_last_frame(dir, self.format)?;
        }
        if let Some(torn_frame) = &self.journal_end.torn_frame {
            let path = dir.journal_dir().join("torn");
            log::warn!(
                "the journal ends in an unfinished commit (a torn write); saving it to {}",
                path.display()
            );
            if let Err(error) = dir.disk.create(&path).and_then(|file| file.write_at(torn_frame, 0)) {
                log::warn!("cannot write {}: {error}", path.display());
            }
        }
        let spill_dir = dir.spill_dir();
        dir.disk.remove_dir(&spill_dir).ignore_not_found().with_context("remove", &spill_dir)?;
        let mut logs_with_files = Vec::new();
        for path in dir.list_if_exists(&dir.queues_dir())? {
            let id = path.file_name().and_then(|name| name.to_str()?.parse().ok()).map(QueueId);
            match id.and_then(|id| self.logs.by_id.get(&id)) {
                Some(log) => logs_with_files.push(log),
                None if id.is_some_and(|id| id <= self.catalog.last_queue_id) => {
                    dir.disk.remove_dir(&path).with_context("remove", &path)?;
                }
                None => log::warn!("ignoring {}, which belongs to no queue", path.display()),
            }
        }
        truncate_all_to_manifest(dir, &logs_with_files)
    }
}

/// Fails unless `database` belongs to `manifest`, and includes the edits that replay does not reach.
pub(super) fn check_catalog(dir: &DataDir, database: &Database, manifest: &Manifest) -> Result<()> {
    let applied_commit = database.applied_commit.0;
    let corruption = if manifest.salt != database.salt {
        Corruption::ForeignCatalog
    } else if applied_commit < manifest.catalog_commit {
        Corruption::OutdatedCatalog { applied_commit, expected_commit: manifest.catalog_commit }
    } else {
        return Ok(());
    };
    Err(StoreError::corrupt(&dir.catalog_path(), corruption))
}

/// Runs in parallel, because a truncation blocks on the disk, and after a crash most queues need one.
fn truncate_all_to_manifest(dir: &DataDir, logs: &[&Log]) -> Result<()> {
    thread::scope(|scope| {
        let mut handles = Vec::new();
        for chunk in logs.chunks(logs.len() / TRUNCATION_THREADS + 1) {
            let truncate_chunk = move || chunk.iter().try_for_each(|log| truncate_to_manifest(dir, log));
            let handle =
                thread::Builder::new().name("hutch-recovery".into()).spawn_scoped(scope, truncate_chunk);
            handles.push(handle.with_context("spawn a thread to recover", &dir.root)?);
        }
        for handle in handles {
            handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?;
        }
        Ok(())
    })
}

/// Discards the segment data that was written after the manifest. Its persistent entries are in the journal.
fn truncate_to_manifest(dir: &DataDir, log: &Log) -> Result<()> {
    if log.corruption.is_some() {
        return Ok(());
    }
    let segments: HashMap<_, _> = log.segments().map(|segment| (segment.file.path(), segment)).collect();
    let queue_dir = dir.queue_dir(log.id(), Durability::Durable);
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "mqd");
    let paths = dir.disk.list_dir(&queue_dir).with_context("list", &queue_dir)?;
    if segments.is_empty() && paths.iter().all(is_segment) {
        return dir.disk.remove_dir(&queue_dir).with_context("remove", &queue_dir);
    }
    for path in paths {
        if let Some(segment) = segments.get(&path) {
            let file = segment.file.open()?;
            if file.size().with_read_context(&path)? > segment.file_bytes {
                file.truncate(segment.file_bytes).with_context("truncate", &path)?;
            }
        } else if is_segment(&path) {
            dir.disk.remove_file(&path).with_context("remove", &path)?;
        }
    }
    Ok(())
}

/// Initializes a new data directory. The catalog is created last, so that a crash restarts initialization.
pub(super) fn initialize(dir: &DataDir, rows: Vec<Row>) -> Result<Database> {
    if has_message_data(dir)? {
        return Err(StoreError::CatalogMissingBesideMessages { path: dir.catalog_path() });
    }
    let salt = generate_salt();
    create_directories(dir)?;
    start_empty_journal(dir, &JournalPosition::first_in_file(1).to_manifest(salt))?;
    Database::create(&dir.catalog_path(), &CatalogImage::new(salt, rows)?)
}

pub(super) fn create_directories(dir: &DataDir) -> Result<()> {
    for path in [dir.journal_dir(), dir.queues_dir()] {
        dir.disk.create_dir(&path).with_context("create", &path)?;
    }
    dir.sync_path(&dir.root)
}

/// Creates the journal file at which `manifest` starts replay, and then installs `manifest`.
pub(super) fn start_empty_journal(dir: &DataDir, manifest: &Manifest) -> Result<()> {
    let path = get_file_path(dir, DataFormat::V2, manifest.file);
    dir.disk.create(&path).with_context("create", &path)?;
    dir.sync_path(&dir.journal_dir())?;
    manifest.write(dir)
}

fn has_message_data(dir: &DataDir) -> Result<bool> {
    let mut has_data = Manifest::read(dir).is_ok_and(|manifest| manifest.synced_commits > 0);
    for format in [DataFormat::V1, DataFormat::V2] {
        for file in list_file_numbers(dir, format)? {
            let path = get_file_path(dir, format, file);
            has_data |= dir.disk.open(&path).and_then(|file| file.size()).with_context("read", &path)? > 0;
        }
    }
    Ok(has_data || !dir.list_if_exists(&dir.queues_dir())?.is_empty())
}
