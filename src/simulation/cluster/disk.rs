//! One process's disk: a [`SimulatedDisk`] that can block at any operation, and that includes the catalogs.
//!
//! SQLite uses the real file system, and installing a snapshot moves its file. So each catalog also has a
//! simulated file with its name, which is moved with it. That file receives a copy of the database and its WAL
//! before such a move, and before a crash.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::simulation::disk::{DATA_DIR, SimulatedDisk};
use crate::simulation::disk_state::{Change, DiskState, NodeId, Operation, SyncKind};
use crate::store::{Disk, DiskFile};

const CATALOG_FILE: &str = "meta.db";
const WAL_FILE: &str = "meta.db-wal";
const STAGING_DIR: &str = "data/cluster-snapshot.tmp";
const SNAPSHOT_DIR: &str = "data/cluster-snapshot";
const CATALOG_DIRS: [&str; 3] = [DATA_DIR, STAGING_DIR, SNAPSHOT_DIR];
/// A catalog's simulated file starts with the size of the database, in this many bytes.
const SIZE_BYTES: usize = 8;

#[derive(Clone)]
pub struct NodeDisk(Arc<Shared>);

struct Shared {
    inner: SimulatedDisk,
    /// Locked during each operation that modifies the disk.
    controls: Mutex<DiskControls>,
    controls_changed: Condvar,
}

#[derive(Default)]
pub struct DiskControls {
    /// The number of modifying operations after which all further ones block. `None` is unlimited.
    pub remaining_operations: Option<usize>,
    /// Becomes `remaining_operations` when the installation of a snapshot starts.
    pub installation_limit: Option<usize>,
    /// Whether an fsync of a journal file succeeds without any effect.
    pub drops_journal_syncs: bool,
    pub installed_snapshot_count: usize,
}

/// The kinds of file that can be corrupted.
#[derive(Clone, Copy, Debug)]
pub enum FileKind {
    Journal,
    Segment,
    Manifest,
    Catalog,
    MemberFile,
}

struct OpenFile {
    disk: NodeDisk,
    inner: Arc<dyn DiskFile>,
    is_journal: bool,
}

impl NodeDisk {
    pub fn new(image: &DiskState) -> Self {
        let inner = SimulatedDisk::new(image.clone(), false);
        for dir in CATALOG_DIRS.into_iter().filter(|dir| image.find(dir.as_ref()).is_some()) {
            let real_dir = inner.path(dir);
            fs::create_dir_all(&real_dir).unwrap();
            let bytes = image.find(&Path::new(dir).join(CATALOG_FILE)).map(|id| &image.contents(id).bytes);
            if let Some((size, files)) = bytes.and_then(|bytes| bytes.split_first_chunk::<SIZE_BYTES>()) {
                let (database, wal) = files.split_at(u64::from_be_bytes(*size) as usize);
                fs::write(real_dir.join(CATALOG_FILE), database).unwrap();
                if !wal.is_empty() {
                    fs::write(real_dir.join(WAL_FILE), wal).unwrap();
                }
            }
        }
        Self(Arc::new(Shared { inner, controls: Mutex::default(), controls_changed: Condvar::new() }))
    }

    pub fn inner(&self) -> &SimulatedDisk {
        &self.0.inner
    }

    pub fn with_controls<T>(&self, update: impl FnOnce(&mut DiskControls) -> T) -> T {
        let result = update(&mut self.0.controls.lock());
        self.0.controls_changed.notify_all();
        result
    }

    pub fn limit_operations(&self, count: Option<usize>) {
        self.with_controls(|controls| controls.remaining_operations = count);
    }

    /// Returns the state that `kill -9` would leave now.
    pub fn capture_image(&self) -> DiskState {
        let _controls = self.0.controls.lock();
        self.copy_catalogs();
        self.inner().capture_state()
    }

    /// Updates the catalogs' simulated files, and fsyncs them as SQLite has. `controls` must be locked.
    fn copy_catalogs(&self) {
        let inner = self.inner();
        let taken_bytes = inner.with_faults(|faults| std::mem::take(&mut faults.taken_bytes));
        for dir in CATALOG_DIRS {
            let path = inner.path(dir).join(CATALOG_FILE);
            if path.exists() {
                let is_new = inner.open(&path).is_err();
                let [database, wal] = inner.read_catalog(dir);
                let bytes = [&(database.len() as u64).to_be_bytes()[..], &database, &wal].concat();
                let file = inner.create(&path).unwrap();
                file.write_at(&bytes, 0).and_then(|()| file.sync()).unwrap();
                if is_new {
                    inner.sync_paths(&[inner.path(dir)]).unwrap();
                }
            }
        }
        inner.with_faults(|faults| faults.taken_bytes = taken_bytes);
    }

    /// Blocks until an operation may modify the disk.
    fn begin_operation(&self) -> MutexGuard<'_, DiskControls> {
        let mut controls = self.0.controls.lock();
        self.0
            .controls_changed
            .wait_while(&mut controls, |controls| controls.remaining_operations == Some(0));
        if let Some(count) = &mut controls.remaining_operations {
            *count -= 1;
        }
        controls
    }

    fn wrap_file(&self, path: &Path, inner: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        let is_journal = path.extension().is_some_and(|extension| extension == "wal");
        Arc::new(OpenFile { disk: self.clone(), inner, is_journal })
    }
}

impl Disk for NodeDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.wrap_file(path, self.inner().open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let _controls = self.begin_operation();
        Ok(self.wrap_file(path, self.inner().create(path)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let _controls = self.begin_operation();
        self.inner().create_dir(path)?;
        if path.ends_with(STAGING_DIR) { fs::create_dir_all(path) } else { Ok(()) }
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        self.inner().list_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut controls = self.begin_operation();
        if from.exists() {
            self.copy_catalogs();
            fs::rename(from, to)?;
        }
        if to.ends_with(SNAPSHOT_DIR) {
            controls.installed_snapshot_count += 1;
            controls.remaining_operations =
                controls.installation_limit.take().or(controls.remaining_operations);
        }
        self.inner().rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let _controls = self.begin_operation();
        if path.ends_with(WAL_FILE) { fs::remove_file(path) } else { self.inner().remove_file(path) }
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let _controls = self.begin_operation();
        if path.exists() {
            fs::remove_dir_all(path)?;
        }
        self.inner().remove_dir(path)
    }

    fn sync_paths(&self, paths: &[PathBuf]) -> io::Result<()> {
        let _controls = self.begin_operation();
        self.inner().sync_paths(paths)
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        self.inner().free_bytes(dir)
    }

    fn list_ancestors(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        self.inner().list_ancestors(dir)
    }
}

impl DiskFile for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.inner.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let _controls = self.disk.begin_operation();
        self.inner.write_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        let _controls = self.disk.begin_operation();
        self.inner.truncate(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        let _controls = self.disk.begin_operation();
        self.inner.allocate(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        let controls = self.disk.begin_operation();
        if self.is_journal && controls.drops_journal_syncs { Ok(()) } else { self.inner.sync() }
    }
}

/// Changes a byte in each file of `kind`.
pub fn corrupt_files(image: &mut DiskState, kind: FileKind, rng: &mut fastrand::Rng) {
    let find = |path: &str| Vec::from_iter(image.find(&Path::new(DATA_DIR).join(path)));
    let list_children = |dirs: Vec<NodeId>| {
        Vec::from_iter(dirs.into_iter().flat_map(|id| image.contents(id).names.values().copied()))
    };
    let ids = match kind {
        FileKind::Journal => {
            let manifest = find("journal/manifest");
            list_children(find("journal")).into_iter().filter(|id| !manifest.contains(id)).collect()
        }
        FileKind::Segment => list_children(list_children(find("queues"))),
        FileKind::Manifest => find("journal/manifest"),
        FileKind::Catalog => find(CATALOG_FILE),
        FileKind::MemberFile => find("cluster.member"),
    };
    for id in ids {
        let bytes = &image.contents(id).bytes;
        let offset = match kind {
            _ if bytes.is_empty() => continue,
            // SQLite has no checksums, but it verifies its header.
            FileKind::Catalog => SIZE_BYTES,
            // Most of a frame is padding.
            FileKind::Journal => (rng.usize(..bytes.len()) / 4096 * 4096 + rng.usize(..64)) % bytes.len(),
            _ => rng.usize(..bytes.len()),
        };
        let change = Change::Write(offset, [!bytes[offset]].into());
        image.apply(&Operation::Change(id, change));
        image.apply(&Operation::Sync(id, SyncKind::Segment));
    }
}
