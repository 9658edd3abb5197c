//! Starts a backup, and writes it to a directory or passes it to a sink.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::mounts;
use super::part::BackupPart;
use super::receiver::BackupReceiver;
use super::source::BackupSource;
use crate::store::catalog::Catalog;
use crate::store::checkpoint::Checkpointer;
use crate::store::dir::DataDir;
use crate::store::error::{Result, StoreError, stopped_error};
use crate::store::journal::{Journal, JournalPin};
use crate::store::snapshot::Snapshotter;
use crate::threads::{ThreadPool, Timer};

pub(in crate::store) struct BackupWriter {
    pub dir: Arc<DataDir>,
    pub journal: Arc<Journal>,
    pub catalog: Arc<Catalog>,
    pub checkpointer: Arc<Checkpointer>,
    pub snapshotter: Snapshotter,
    pub timer: Timer,
    pub pool: ThreadPool,
}

impl BackupWriter {
    /// Copies the store to a new or empty directory. Blocks until the copy is fsynced.
    pub fn write_backup(&self, output_directory: &Path) -> Result<()> {
        self.create_output_directory(output_directory)?;
        let backup = DataDir::new(Arc::clone(&self.dir.disk), output_directory);
        let mut receiver = BackupReceiver::new(&backup)?;
        receiver.write_part(BackupPart::from_clock(self.timer.clock().read()))?;
        self.stream_parts(&mut |part| receiver.write_part(part)).map(drop)
    }

    /// Passes the parts of a backup to `sink`. Returns a pin on the journal from the backup's start.
    pub fn stream_parts(&self, sink: &mut dyn FnMut(BackupPart) -> Result<()>) -> Result<JournalPin> {
        let (mut source, pin) = self.start_backup()?;
        while let Some(part) = source.read_part()? {
            sink(part)?;
        }
        Ok(pin)
    }

    /// Fixes the contents of a backup. Blocks until the journal has committed them.
    pub(super) fn start_backup(&self) -> Result<(BackupSource, JournalPin)> {
        let files = &self.journal.files;
        let pause_guard = self.checkpointer.pause();
        // While a follower is promoted, its logs are not registered, and a snapshot would omit them.
        self.check_running()?;
        let (start, pin) = files.pin_replay_start();
        let mut snapshot = self.snapshotter.take_snapshot(start);
        self.snapshotter.wait_until_durable(&mut snapshot.manifest)?;
        let catalog_image = self.catalog.read_image()?;
        let end = files.end();
        drop(pause_guard);
        Ok((BackupSource::new(&self.dir.disk, catalog_image, files, start, end, snapshot), pin))
    }

    pub(super) fn check_running(&self) -> Result<()> {
        if self.checkpointer.is_running() { Ok(()) } else { Err(StoreError::Terminated(stopped_error())) }
    }

    fn create_output_directory(&self, path: &Path) -> Result<()> {
        if mounts::is_on_private_temporary_mount(path) {
            return Err(StoreError::BackupDirectoryTemporary { path: path.to_owned() });
        }
        match self.dir.disk.create_dir(path).and_then(|()| self.dir.disk.list_dir(path)) {
            Ok(entries) if entries.is_empty() => Ok(()),
            Ok(_) => Err(StoreError::BackupDirectoryNotEmpty { path: path.to_owned() }),
            Err(source)
                if matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) =>
            {
                Err(StoreError::BackupDirectoryUnwritable { path: path.to_owned(), source })
            }
            Err(source) => Err(StoreError::io("create", path, source)),
        }
    }
}
