//! A [`Disk`] that records every operation and injects faults.
//!
//! SQLite and the lock file bypass the trait and use a real directory. The catalog's files are read from
//! there before each operation, which orders their changes within the same history.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::io::Errno;
use tempfile::TempDir;

use super::disk_state::{CatalogFiles, Change, DiskState, NodeId, Operation, SyncKind};
use crate::store::{Disk, DiskFile};

pub const DATA_DIR: &str = "data";
const CATALOG_FILES: [&str; 2] = ["meta.db", "meta.db-wal"];
/// Too small for the store to allocate its reserve file, which every crash image would have to copy.
pub const CAPACITY_BYTES: usize = 30 * 1024 * 1024;

/// The number of operations that a disk has recorded. It serves as the simulation's clock.
pub type OperationIndex = usize;

#[derive(Default)]
pub struct Faults {
    /// After this many more calls, one fails.
    pub call: Option<(usize, Errno)>,
    /// The next sync of this kind fails.
    pub sync: Option<SyncKind>,
    /// The next write to a segment panics.
    pub panic: bool,
    /// The disk space that other programs occupy.
    pub taken_bytes: usize,
    /// Whether fsyncs and writes block.
    pub stalled: bool,
    /// Whether writes to segments block.
    pub are_segment_writes_stalled: bool,
    /// Whether reads from segments block.
    pub are_segment_reads_stalled: bool,
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Shared>);

struct Shared {
    root: TempDir,
    state: Mutex<State>,
    faults_changed: Condvar,
}

struct State {
    disk_state: DiskState,
    /// `None` if the disk does not record.
    history: Option<Vec<Operation>>,
    faults: Faults,
}

struct OpenFile {
    disk: SimulatedDisk,
    id: NodeId,
    kind: SyncKind,
}

impl SimulatedDisk {
    pub fn new(disk_state: DiskState, recording: bool) -> Self {
        let root = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let data = root.path().join(DATA_DIR);
        if disk_state.find(DATA_DIR.as_ref()).is_some() {
            fs::create_dir(&data).unwrap();
            let files = CATALOG_FILES.iter().zip(&*disk_state.catalog).filter(|(_, bytes)| !bytes.is_empty());
            for (name, bytes) in files {
                fs::write(data.join(name), bytes).unwrap();
            }
        }
        let state = State { disk_state, history: recording.then(Vec::new), faults: Faults::default() }.into();
        Self(Arc::new(Shared { root, state, faults_changed: Condvar::new() }))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.root.path().join(name)
    }

    pub fn now(&self) -> OperationIndex {
        self.lock().history.as_ref().map_or(0, Vec::len)
    }

    pub fn history(&self) -> Vec<Operation> {
        self.lock().history.clone().unwrap_or_default()
    }

    pub fn used_bytes(&self) -> usize {
        self.0.state.lock().disk_state.used_bytes()
    }

    /// Returns the total size of the files in `path` and its subdirectories, or 0 if it does not exist.
    pub fn count_bytes_in(&self, path: &str) -> usize {
        let disk_state = &self.0.state.lock().disk_state;
        disk_state.find(&Path::new(DATA_DIR).join(path)).map_or(0, |id| disk_state.bytes_under(id))
    }

    /// Returns the state that `kill -9` would leave now. The disk must be recording.
    pub fn capture_state(&self) -> DiskState {
        self.lock().disk_state.clone()
    }

    pub fn with_faults<T>(&self, update: impl FnOnce(&mut Faults) -> T) -> T {
        let result = update(&mut self.0.state.lock().faults);
        self.0.faults_changed.notify_all();
        result
    }

    /// Returns a consistent snapshot of the catalog's files in `dir`.
    pub fn read_catalog(&self, dir: &str) -> CatalogFiles {
        let read = |name| fs::read(self.path(dir).join(name)).unwrap_or_default();
        loop {
            let wal = read(CATALOG_FILES[1]);
            let database = read(CATALOG_FILES[0]);
            // A new database has a rollback journal until it switches to WAL mode.
            let is_stable = !self.path(dir).join("meta.db-journal").exists();
            if is_stable && read(CATALOG_FILES[1]) == wal && read(CATALOG_FILES[0]) == database {
                return [database, wal];
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        if state.history.is_some() {
            let files = self.read_catalog(DATA_DIR);
            if files != *state.disk_state.catalog {
                state.record(Operation::Catalog(Arc::new(files)));
            }
        }
        state
    }

    /// Begins a call that only reads.
    fn begin_read(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.state.lock();
        state.faults.count_call().map(|()| state)
    }

    /// Begins a call that modifies the disk.
    fn begin_write(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.lock_unstalled();
        state.faults.count_call().map(|()| state)
    }

    fn lock_unstalled(&self) -> MutexGuard<'_, State> {
        self.0.faults_changed.wait_while(&mut self.0.state.lock(), |state| state.faults.stalled);
        self.lock()
    }

    fn to_relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.0.root.path()).expect("the store stays in its directory")
    }

    fn open_node(&self, id: NodeId, path: &Path) -> Arc<dyn DiskFile> {
        Arc::new(OpenFile { disk: self.clone(), id, kind: get_sync_kind(self.to_relative(path)) })
    }

    fn sync(&self, id: NodeId, kind: SyncKind) -> io::Result<()> {
        let mut state = self.lock_unstalled();
        let must_fail = state.faults.sync.take_if(|failing_kind| *failing_kind == kind).is_some();
        let outcome = if must_fail { Err(Errno::IO.into()) } else { state.faults.count_call() };
        state.record(if outcome.is_ok() { Operation::Sync(id, kind) } else { Operation::FailedSync(id) });
        outcome.map_err(io::Error::other)
    }

    fn unlink(&self, path: &Path) -> io::Result<()> {
        let mut state = self.begin_write()?;
        let path = self.to_relative(path);
        state.find(path)?;
        state.link(path, vec![(get_file_name(path), None)])
    }
}

impl Faults {
    fn count_call(&mut self) -> io::Result<()> {
        if let Some((_, errno)) = self.call.take_if(|(calls, _)| *calls == 0) {
            return Err(errno.into());
        }
        if let Some((calls, _)) = &mut self.call {
            *calls -= 1;
        }
        Ok(())
    }
}

impl State {
    fn record(&mut self, operation: Operation) {
        self.disk_state.apply(&operation);
        if let Some(history) = &mut self.history {
            history.push(operation);
        }
    }

    fn find(&self, path: &Path) -> io::Result<NodeId> {
        self.disk_state.find(path).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn link(&mut self, sibling: &Path, links: Vec<(OsString, Option<NodeId>)>) -> io::Result<()> {
        let dir = self.find(sibling.parent().expect("the root is never linked"))?;
        self.record(Operation::Change(dir, Change::Link(links)));
        Ok(())
    }

    fn find_or_create(&mut self, path: &Path, is_dir: bool) -> io::Result<NodeId> {
        self.find(path).or_else(|_| {
            let id = self.disk_state.next_id();
            self.record(Operation::CreateNode { is_dir });
            self.link(path, vec![(get_file_name(path), Some(id))]).map(|()| id)
        })
    }

    fn free_bytes(&self) -> usize {
        CAPACITY_BYTES.saturating_sub(self.faults.taken_bytes + self.disk_state.used_bytes())
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.open_node(self.begin_read()?.find(self.to_relative(path))?, path))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.begin_write()?;
        let id = state.find_or_create(self.to_relative(path), false)?;
        if !state.disk_state.contents(id).bytes.is_empty() {
            state.record(Operation::Change(id, Change::Resize(0)));
        }
        Ok(self.open_node(id, path))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.begin_write()?;
        let mut created = PathBuf::new();
        for name in self.to_relative(path) {
            created.push(name);
            state.find_or_create(&created, true)?;
        }
        if created.iter().count() == 1 { fs::create_dir_all(path) } else { Ok(()) }
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let state = self.begin_read()?;
        Ok(state
            .disk_state
            .contents(state.find(self.to_relative(dir))?)
            .names
            .keys()
            .map(|name| dir.join(name))
            .collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.begin_write()?;
        let from = self.to_relative(from);
        let to = self.to_relative(to);
        let id = state.find(from)?;
        if from.parent() == to.parent() {
            return state.link(from, vec![(get_file_name(from), None), (get_file_name(to), Some(id))]);
        }
        state.link(to, vec![(get_file_name(to), Some(id))])?;
        let source_dir = state.find(&from.join(".."))?;
        state.record(Operation::Change(source_dir, Change::MoveOut(get_file_name(from))));
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.unlink(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.list_dir(path)?.iter().try_for_each(|child| self.remove_dir(child))?;
        self.unlink(path)
    }

    fn sync_paths(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().filter(|path| !path.ends_with(CATALOG_FILES[0])).try_for_each(|path| {
            let id = self.begin_read()?.find(self.to_relative(path))?;
            self.sync(id, get_sync_kind(self.to_relative(path)))
        })
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.begin_read()?.free_bytes() as u64)
    }

    fn list_ancestors(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(vec![dir.join("..")])
    }
}

impl DiskFile for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.kind == SyncKind::Segment {
            let Shared { state, faults_changed, .. } = &*self.disk.0;
            faults_changed.wait_while(&mut state.lock(), |state| state.faults.are_segment_reads_stalled);
        }
        let state = self.disk.begin_read()?;
        let rest = state.disk_state.contents(self.id).bytes.get(offset as usize..).unwrap_or_default();
        buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.kind == SyncKind::Segment {
            let Shared { state, faults_changed, .. } = &*self.disk.0;
            faults_changed.wait_while(&mut state.lock(), |state| state.faults.are_segment_writes_stalled);
        }
        let mut state = self.disk.begin_write()?;
        let offset = offset as usize;
        assert!(
            !(self.kind == SyncKind::Segment && std::mem::take(&mut state.faults.panic)),
            "an injected panic"
        );
        let available_bytes =
            (state.disk_state.contents(self.id).bytes.len() + state.free_bytes()).saturating_sub(offset);
        if available_bytes > 0 {
            let fitting = &bytes[..bytes.len().min(available_bytes)];
            state.record(Operation::Change(self.id, Change::Write(offset, fitting.into())));
        }
        if available_bytes < bytes.len() { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.begin_read()?.disk_state.contents(self.id).bytes.len() as u64)
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.disk.begin_write()?.record(Operation::Change(self.id, Change::Resize(bytes as usize)));
        Ok(())
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.truncate(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync(self.id, self.kind)
    }
}

fn get_file_name(path: &Path) -> OsString {
    path.file_name().expect("the root is never linked").to_owned()
}

fn get_sync_kind(path: &Path) -> SyncKind {
    let names: Vec<_> = path.iter().skip(1).filter_map(|name| name.to_str()).collect();
    match names[..] {
        [] => SyncKind::DataDir,
        [".."] => SyncKind::ParentDir,
        ["journal"] => SyncKind::JournalDir,
        ["journal", name] if name.ends_with(".wal") => SyncKind::Journal,
        ["journal", _] => SyncKind::Manifest,
        [_] => SyncKind::QueuesDir,
        [_, _] => SyncKind::QueueDir,
        _ => SyncKind::Segment,
    }
}
