//! Writes the parts of a backup to a new data directory.

use std::path::PathBuf;
use std::sync::Arc;

use super::part::{BackupPart, FileChunk, PartKind};
use crate::store::catalog::Database;
use crate::store::clock::write_clock;
use crate::store::dir::{DataDir, DataFormat, Durability, SegmentKey};
use crate::store::disk::DiskFile;
use crate::store::entry::QueueId;
use crate::store::error::{IoContext, Result};
use crate::store::journal::format::get_file_path;
use crate::store::recovery::create_directories;

/// Written bytes are fsynced in steps of this size, so that their writeback delays no journal for long.
const SYNC_STEP_BYTES: usize = 16 * 1024 * 1024;

pub(crate) struct BackupReceiver {
    dir: Arc<DataDir>,
    open_file: Option<(PathBuf, Arc<dyn DiskFile>)>,
    unsynced_paths: Vec<PathBuf>,
    unsynced_bytes: usize,
    is_complete: bool,
}

impl BackupReceiver {
    pub(in crate::store) fn new(dir: &Arc<DataDir>) -> Result<Self> {
        dir.disk.create_dir(&dir.root).with_context("create", &dir.root)?;
        create_directories(dir)?;
        let dir = Arc::clone(dir);
        Ok(Self { dir, open_file: None, unsynced_paths: Vec::new(), unsynced_bytes: 0, is_complete: false })
    }

    /// Whether the last part has arrived, and the directory is fsynced.
    #[cfg(feature = "cluster")]
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn write_part(&mut self, part: BackupPart) -> Result<()> {
        let dir = Arc::clone(&self.dir);
        match part.kind {
            Some(PartKind::Catalog(image)) => drop(Database::create(&dir.catalog_path(), &image)?),
            Some(PartKind::Clock(clock)) => write_clock(&dir, clock.to_reading())?,
            Some(PartKind::Chunk(chunk)) => self.write_chunk(&chunk)?,
            Some(PartKind::Manifest(manifest)) => {
                self.unsynced_paths.extend([
                    dir.catalog_path(),
                    dir.journal_dir(),
                    dir.queues_dir(),
                    dir.root.clone(),
                ]);
                dir.disk.sync_paths(&self.unsynced_paths).with_context("sync files in", &dir.root)?;
                dir.sync_parents()?;
                // Last, so that a broker refuses to start from an incomplete backup.
                manifest.write(&dir)?;
                self.is_complete = true;
            }
            None => {}
        }
        Ok(())
    }

    fn write_chunk(&mut self, chunk: &FileChunk) -> Result<()> {
        let dir = &self.dir;
        let number = chunk.file_number;
        let queue_id = chunk.queue_id.map(QueueId);
        let path = match queue_id {
            Some(queue_id) => dir.segment_path(SegmentKey { queue_id, number }, Durability::Durable),
            None => get_file_path(dir, DataFormat::V2, number),
        };
        let file = match self.open_file.take().filter(|(open_path, _)| *open_path == path) {
            Some((_, file)) => file,
            None => {
                if let Some(queue_id) = queue_id {
                    let queue_dir = dir.queue_dir(queue_id, Durability::Durable);
                    dir.disk.create_dir(&queue_dir).with_context("create", &queue_dir)?;
                    self.unsynced_paths.push(queue_dir);
                }
                self.unsynced_paths.push(path.clone());
                dir.disk.create(&path).with_context("create", &path)?
            }
        };
        file.write_at(&chunk.bytes, chunk.offset).with_context("write", &path)?;
        self.unsynced_bytes += chunk.bytes.len();
        if self.unsynced_bytes >= SYNC_STEP_BYTES {
            self.unsynced_bytes = 0;
            file.sync().with_context("sync", &path)?;
        }
        self.open_file = Some((path, file));
        Ok(())
    }
}
