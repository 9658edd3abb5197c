//! The store's only interface to the file system, so that tests can simulate power failures.
//!
//! The store's assumptions: a write may be lost, torn or reordered until its file is fsynced; a created,
//! renamed or removed directory entry may be lost until its directory is fsynced; a rename is atomic; and a
//! write never corrupts a 4 KiB block that it does not touch, or changes the adjacent bytes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Result, StoreError};

pub(crate) trait Disk: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Creates an empty file, or truncates an existing one.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Creates a directory, unless it exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list_dir(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory recursively.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Fsyncs these files and directories, which must be on one file system.
    fn sync_paths(&self, paths: &[PathBuf]) -> io::Result<()>;
    fn free_bytes(&self, dir: &Path) -> io::Result<u64>;

    /// Returns the ancestors of `dir` on its file system, except those that this user may not open.
    fn list_ancestors(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let device = dir.metadata()?.dev();
        let dir = dir.canonicalize()?;
        let is_on_device = |path: &&Path| path.metadata().is_ok_and(|metadata| metadata.dev() == device);
        let is_allowed =
            |path: &&Path| !File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        Ok(dir.ancestors().skip(1).take_while(is_on_device).filter(is_allowed).map(Path::to_owned).collect())
    }
}

pub(crate) trait DiskFile: Send + Sync {
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, bytes: u64) -> io::Result<()>;
    /// Reserves `bytes` of disk space without writing them.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl dyn DiskFile {
    /// Fills `buffer` from a range that must exist. `path` is this file's, for the error.
    pub(super) fn read_range(&self, path: &Path, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.read_at(buffer, offset)
            .map_err(|source| StoreError::from_read(path, offset, buffer.len(), source))
    }
}

/// The real file system. Only the broker's user can access the files that it creates.
pub(crate) struct OsDisk;

impl OsDisk {
    /// With more paths than this, one `syncfs` is faster than separate fsyncs.
    #[cfg(target_os = "linux")]
    const SYNCFS_THRESHOLD: usize = 64;
}

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(true).open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(
            File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)?,
        ))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_paths(&self, paths: &[PathBuf]) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if paths.len() > Self::SYNCFS_THRESHOLD {
            // Only an optimization for the fsyncs below. Its result is ignored: an error may concern another
            // program's file, and an error in ours may have been reported to another program.
            let _ = rustix::fs::syncfs(File::open(&paths[0])?);
        }
        paths.iter().try_for_each(|path| File::open(path)?.sync_all().map_err(io::Error::other))
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
    }

    fn sync(&self) -> io::Result<()> {
        // The error kind is erased so that a failed fsync is never classified as retryable: the kernel may
        // have discarded the dirty pages, and a second fsync would then succeed.
        self.sync_data().map_err(io::Error::other)
    }
}
