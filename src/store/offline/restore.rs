//! Creates a data directory from a backup archive.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::model::{Error, Result};
use crate::store::backup::{ArchiveReader, BackupReceiver};
use crate::store::dir::DataDir;
use crate::store::disk::OsDisk;

/// Writes the archive in `input` to `data_dir`, which must be new or empty. Blocks until it is fsynced. After an
/// error, the directory is empty again.
pub(crate) fn restore_archive(input: impl Read, data_dir: &Path) -> Result<()> {
    let dir = DataDir::new(Arc::new(OsDisk), data_dir);
    // Also before the lock, so that a refused directory gets no lock file.
    check_empty(&dir)?;
    let mut reader = ArchiveReader::open(input)?;
    dir.create()?;
    let _lock = dir.lock()?;
    check_empty(&dir)?;
    write_parts(&mut reader, &dir).inspect_err(|_| remove_entries(&dir))
}

fn write_parts(reader: &mut ArchiveReader<impl Read>, dir: &Arc<DataDir>) -> Result<()> {
    let mut receiver = BackupReceiver::new(dir)?;
    while !receiver.is_complete() {
        receiver.write_part(reader.read_part()?)?;
    }
    Ok(())
}

/// A node that waited for a cluster leaves a lock file, and the root of a new volume has `lost+found`.
fn is_preexisting(dir: &DataDir, path: &Path) -> bool {
    path == dir.lock_path() || path.ends_with("lost+found")
}

fn check_empty(dir: &DataDir) -> Result<()> {
    if dir.list_if_exists(&dir.root)?.iter().all(|path| is_preexisting(dir, path)) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{:?} is not empty; a restore needs a new or empty data directory", dir.root)))
}

/// Ignores errors: a broker refuses what remains, because it has no manifest.
fn remove_entries(dir: &DataDir) {
    for path in dir.list_if_exists(&dir.root).unwrap_or_default() {
        if !is_preexisting(dir, &path) {
            let _ = if path.is_dir() { dir.disk.remove_dir(&path) } else { dir.disk.remove_file(&path) };
        }
    }
}
