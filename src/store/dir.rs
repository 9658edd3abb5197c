//! The data directory: its paths, its lock, and the cache of open segment files.
//!
//! Paths are built from numeric ids, never from a name that a user chose.

use std::fs::{File, TryLockError};
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;

use super::disk::{Disk, DiskFile};
use super::entry::QueueId;
use super::error::{IoContext, Result, StoreError};
use super::large_envelopes::LargeEnvelopes;
use crate::model::Error;

/// The capacity of the descriptor cache. The listeners reserve more descriptors than this for the store.
const MAX_OPEN_SEGMENTS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

pub(super) struct DataDir {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    /// The large envelopes that wait in tails to be written to this directory.
    pub large_envelopes: Arc<LargeEnvelopes>,
    /// The first corruption that was found in a segment.
    pub corruption: Arc<OnceLock<Error>>,
    /// Closing a file can block, so one that leaves the cache is dropped after this lock is released.
    open_segments: Mutex<LruCache<SegmentKey, Arc<dyn DiskFile>>>,
    /// Whether an fsync in [`Self::sync_path`] has failed. Locked during each.
    has_sync_failed: Arc<Mutex<bool>>,
}

/// The format of a data directory. Only the current one is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DataFormat {
    V1,
    V2,
}

/// Whether a queue's files, or a change to its log, survive a restart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Durable,
    Transient,
}

impl Durability {
    #[inline]
    pub fn durable_if(condition: bool) -> Self {
        if condition { Self::Durable } else { Self::Transient }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SegmentKey {
    pub queue_id: QueueId,
    pub number: u64,
}

/// An exclusive lock on the data directory, which is released on drop.
pub(crate) struct DirectoryLock(File);

impl DirectoryLock {
    pub(super) fn acquire(lock_file: File, dir: &DataDir) -> Result<Self> {
        match lock_file.try_lock() {
            Ok(()) => Ok(Self(lock_file)),
            Err(TryLockError::WouldBlock) => Err(StoreError::DirectoryLocked { path: dir.root.clone() }),
            Err(TryLockError::Error(source)) => Err(StoreError::io("lock data directory", &dir.root, source)),
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing is not enough: a child process that another thread is spawning shares the
        // descriptor until its exec. If unlocking fails, closing still releases the lock.
        let _ = self.0.unlock();
    }
}

impl DataDir {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Arc<Self> {
        Self::with_state(disk, root, Arc::default(), Arc::default())
    }

    /// Returns the same directory for another run of the store, with nothing cached.
    #[cfg(feature = "cluster")]
    pub fn reopen(&self, corruption: Arc<OnceLock<Error>>) -> Arc<Self> {
        Self::with_state(Arc::clone(&self.disk), &self.root, Arc::clone(&self.has_sync_failed), corruption)
    }

    fn with_state(
        disk: Arc<dyn Disk>,
        root: &Path,
        has_sync_failed: Arc<Mutex<bool>>,
        corruption: Arc<OnceLock<Error>>,
    ) -> Arc<Self> {
        let open_segments = Mutex::new(LruCache::new(MAX_OPEN_SEGMENTS));
        Arc::new(Self {
            disk,
            root: root.to_owned(),
            large_envelopes: Arc::default(),
            corruption,
            open_segments,
            has_sync_failed,
        })
    }

    pub fn catalog_path(&self) -> PathBuf {
        self.root.join("meta.db")
    }

    pub fn clock_path(&self) -> PathBuf {
        self.root.join("clock")
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root.join("lock")
    }

    /// The file that makes the directory a cluster member's.
    pub fn member_path(&self) -> PathBuf {
        self.root.join("cluster.member")
    }

    /// A snapshot from the cluster's leader that is replacing the data.
    pub fn snapshot_dir(&self) -> PathBuf {
        self.root.join("cluster-snapshot")
    }

    pub fn reserve_path(&self) -> PathBuf {
        self.root.join("reserve")
    }

    pub fn journal_dir(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.journal_dir().join("manifest")
    }

    /// The parent of the durable queues' directories.
    pub fn queues_dir(&self) -> PathBuf {
        self.root.join("queues")
    }

    /// The parent of the transient queues' directories.
    pub fn spill_dir(&self) -> PathBuf {
        self.root.join("spill")
    }

    pub fn queue_dir(&self, id: QueueId, durability: Durability) -> PathBuf {
        let parent = match durability {
            Durability::Durable => self.queues_dir(),
            Durability::Transient => self.spill_dir(),
        };
        parent.join(id.to_string())
    }

    pub fn segment_path(&self, key: SegmentKey, durability: Durability) -> PathBuf {
        self.queue_dir(key.queue_id, durability).join(format!("{:08}.mqd", key.number))
    }

    /// Creates the directory, unless it exists.
    pub fn create(&self) -> Result<()> {
        self.disk.create_dir(&self.root).map_err(|source| self.unwritable_error(source))
    }

    /// Creates the lock file if necessary, and locks it.
    pub fn lock(&self) -> Result<DirectoryLock> {
        let lock_file = File::options().append(true).create(true).mode(0o600).open(self.lock_path());
        DirectoryLock::acquire(lock_file.map_err(|source| self.unwritable_error(source))?, self)
    }

    /// Fails for a cluster member's directory, whose data would diverge from its peers'.
    pub fn check_standalone(&self) -> Result<()> {
        let entries = self.list_if_exists(&self.root)?;
        if entries.contains(&self.member_path()) || entries.contains(&self.snapshot_dir()) {
            return Err(StoreError::ClusterMember { path: self.root.clone() });
        }
        Ok(())
    }

    /// Returns the entries of the directory `path`, or none if it does not exist.
    pub fn list_if_exists(&self, path: &Path) -> Result<Vec<PathBuf>> {
        Ok(self.disk.list_dir(path).ignore_not_found().with_context("list", path)?.unwrap_or_default())
    }

    /// Fails after any earlier failure. Several threads fsync the journal's directory, and the kernel may
    /// report the loss of one thread's entry only to another.
    pub fn sync_path(&self, path: &Path) -> Result<()> {
        let mut has_sync_failed = self.has_sync_failed.lock();
        if *has_sync_failed {
            return Err(StoreError::io("sync", path, io::Error::other("an earlier fsync failed")));
        }
        self.disk.sync_paths(&[path.to_owned()]).with_context("sync", path).inspect_err(|error| {
            // These errors come from opening the path.
            *has_sync_failed = !error.is_resource_exhausted() && !error.is_disk_full();
        })
    }

    /// Replaces a file atomically. Blocks until the file and its directory are fsynced.
    pub fn replace_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temporary_path = path.with_extension("new");
        let file = self.disk.create(&temporary_path).with_context("create", &temporary_path)?;
        file.write_at(bytes, 0).with_context("write", &temporary_path)?;
        file.sync().with_context("sync", &temporary_path)?;
        self.disk.rename(&temporary_path, path).with_context("replace", path)?;
        self.sync_path(path.parent().unwrap_or(&self.root))
    }

    /// Fsyncs the ancestors of the data directory, so that a power failure loses no entry on its path.
    pub fn sync_parents(&self) -> Result<()> {
        let result =
            self.disk.list_ancestors(&self.root).and_then(|ancestors| self.disk.sync_paths(&ancestors));
        result.with_context("sync the ancestors of", &self.root)
    }

    /// Returns a segment's cached file. On a cache miss, calls `open` without holding the cache's lock.
    pub fn get_or_open_segment(
        &self,
        key: SegmentKey,
        open: impl FnOnce() -> Result<Arc<dyn DiskFile>>,
    ) -> Result<Arc<dyn DiskFile>> {
        if let Some(file) = self.open_segments.lock().get(&key) {
            return Ok(Arc::clone(file));
        }
        let file = open()?;
        let _evicted = self.open_segments.lock().push(key, Arc::clone(&file));
        Ok(file)
    }

    /// Evicts a segment's file from the cache. It closes when its last user drops it.
    pub fn close_segment(&self, key: SegmentKey) {
        let _evicted = self.open_segments.lock().pop(&key);
    }

    pub fn close_all_segments(&self) {
        self.open_segments.lock().clear();
    }

    fn unwritable_error(&self, source: io::Error) -> StoreError {
        StoreError::DirectoryUnwritable { path: self.root.clone(), source }
    }
}
