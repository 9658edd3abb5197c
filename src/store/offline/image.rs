//! In-memory copies of files, in which unreadable blocks are zeros.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::catch_corruption;
use crate::store::dir::DataDir;
use crate::store::disk::{Disk, DiskFile};
use crate::store::error::{IoContext, Result};
use crate::store::journal::format::BLOCK_BYTES;

/// A file's bytes, with zeros for the blocks that cannot be read. `None` if it is missing.
pub(super) fn read_file_lossy(dir: &DataDir, path: &Path) -> Result<Option<Bytes>> {
    let Some(file) = dir.disk.open(path).ignore_not_found().with_context("open", path)? else {
        return Ok(None);
    };
    let mut bytes = vec![0; file.size().with_context("read", path)? as usize];
    if file.read_at(&mut bytes, 0).is_err() {
        for (offset, block) in (0..).step_by(BLOCK_BYTES).zip(bytes.chunks_mut(BLOCK_BYTES)) {
            if catch_corruption(file.read_range(path, block, offset))?.is_err() {
                block.fill(0);
            }
        }
    }
    Ok(Some(bytes.into()))
}

/// A read-only disk that contains the given files. Any other path opens as an empty file.
pub(super) struct MemoryDisk(pub Vec<(PathBuf, Bytes)>);

fn read_only_error<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let file = self.0.iter().find(|(file_path, _)| file_path == path);
        Ok(Arc::new(MemoryFile(file.map(|(_, bytes)| bytes.clone()).unwrap_or_default())))
    }

    fn create(&self, _: &Path) -> io::Result<Arc<dyn DiskFile>> {
        read_only_error()
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        read_only_error()
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.iter().map(|(path, _)| path).filter(|path| path.parent() == Some(dir)).cloned().collect())
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only_error()
    }

    fn remove_file(&self, _: &Path) -> io::Result<()> {
        read_only_error()
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        read_only_error()
    }

    fn sync_paths(&self, _: &[PathBuf]) -> io::Result<()> {
        read_only_error()
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(0)
    }
}

struct MemoryFile(Bytes);

impl DiskFile for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.0.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        read_only_error()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        read_only_error()
    }

    fn allocate(&self, _: u64) -> io::Result<()> {
        read_only_error()
    }

    fn sync(&self) -> io::Result<()> {
        read_only_error()
    }
}
