//! A file system as a value: its visible contents, and the part of them that is fsynced.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;
const ROOT: NodeId = 0;

pub type NodeId = usize;
type Names = BTreeMap<OsString, NodeId>;

/// One step in the history of a disk.
#[derive(Clone)]
pub enum Operation {
    /// Creates an unlinked file or directory with the next node id.
    CreateNode {
        is_dir: bool,
    },
    Change(NodeId, Change),
    Sync(NodeId, SyncKind),
    /// As on Linux, a file's dirty pages stay readable but are never written.
    FailedSync(NodeId),
    /// SQLite has changed its files.
    Catalog(Arc<CatalogFiles>),
}

#[derive(Clone)]
pub enum Change {
    Write(usize, Arc<[u8]>),
    Resize(usize),
    /// Entries of one directory that are set or removed atomically.
    Link(Vec<(OsString, Option<NodeId>)>),
    /// Removes an entry that was renamed to another directory. A power loss always restores it, so that the
    /// file never loses both names.
    MoveOut(OsString),
}

/// The kind of file or directory that is fsynced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    Journal,
    Manifest,
    JournalDir,
    Segment,
    QueueDir,
    QueuesDir,
    DataDir,
    ParentDir,
}

/// The bytes of `meta.db` and of its WAL.
pub type CatalogFiles = [Vec<u8>; 2];

#[derive(Clone, Default)]
pub struct Contents {
    pub bytes: Vec<u8>,
    pub names: Names,
}

#[derive(Clone, Default)]
struct Node {
    is_dir: bool,
    visible: Contents,
    synced: Contents,
    unsynced: Vec<Change>,
}

/// A clone is the state after `kill -9`: everything is readable, but unsynced changes remain unsynced.
#[derive(Clone)]
pub struct DiskState {
    nodes: Vec<Arc<Node>>,
    pub catalog: Arc<CatalogFiles>,
}

impl DiskState {
    pub fn empty() -> Self {
        Self { nodes: vec![Arc::new(Node { is_dir: true, ..Node::default() })], catalog: Arc::default() }
    }

    pub fn next_id(&self) -> NodeId {
        self.nodes.len()
    }

    pub fn contents(&self, id: NodeId) -> &Contents {
        &self.nodes[id].visible
    }

    /// Resolves a relative path.
    pub fn find(&self, path: &Path) -> Option<NodeId> {
        let mut ancestors = vec![ROOT];
        for part in path.components() {
            match part {
                Component::ParentDir => drop(ancestors.pop()),
                name => ancestors.push(*self.contents(*ancestors.last()?).names.get(name.as_os_str())?),
            }
        }
        ancestors.pop()
    }

    pub fn used_bytes(&self) -> usize {
        self.bytes_under(ROOT)
    }

    pub fn apply(&mut self, operation: &Operation) {
        match operation {
            Operation::CreateNode { is_dir } => {
                self.nodes.push(Arc::new(Node { is_dir: *is_dir, ..Node::default() }))
            }
            Operation::Change(id, change) => {
                let node = Arc::make_mut(&mut self.nodes[*id]);
                node.visible.apply(change);
                node.unsynced.push(change.clone());
            }
            Operation::Sync(id, _) => {
                let node = Arc::make_mut(&mut self.nodes[*id]);
                for change in node.unsynced.drain(..) {
                    node.synced.apply(&change);
                }
            }
            Operation::FailedSync(id) => {
                Arc::make_mut(&mut self.nodes[*id])
                    .unsynced
                    .retain(|change| !matches!(change, Change::Write(..)));
            }
            Operation::Catalog(files) => self.catalog = Arc::clone(files),
        }
    }

    /// Drops the unsynced changes from what [`Self::after_power_loss`] may keep.
    pub fn discard_unsynced_changes(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| !node.unsynced.is_empty()) {
            Arc::make_mut(node).unsynced.clear();
        }
    }

    /// Returns a random one of the states that a power loss can leave.
    pub fn after_power_loss(&self, rng: &mut Rng) -> Self {
        let mut result = Self { nodes: Vec::new(), catalog: Arc::clone(&self.catalog) };
        self.copy_surviving_nodes(ROOT, &mut result, rng);
        result
    }

    fn copy_surviving_nodes(&self, id: NodeId, result: &mut Self, rng: &mut Rng) -> NodeId {
        let node = &self.nodes[id];
        let new_id = result.next_id();
        result.nodes.push(Arc::default());
        let mut contents = node.synced.clone();
        let probability = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        for change in &node.unsynced {
            contents.apply_partially(change, probability, rng);
        }
        for child in contents.names.values_mut() {
            *child = self.copy_surviving_nodes(*child, result, rng);
        }
        let is_dir = node.is_dir;
        let visible = contents.clone();
        result.nodes[new_id] = Arc::new(Node { is_dir, visible, synced: contents, unsynced: Vec::new() });
        new_id
    }

    pub fn bytes_under(&self, id: NodeId) -> usize {
        let Contents { bytes, names } = self.contents(id);
        bytes.len() + names.values().map(|child| self.bytes_under(*child)).sum::<usize>()
    }
}

impl Contents {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => self.write(*offset, bytes),
            Change::Resize(length) => self.bytes.resize(*length, 0),
            Change::MoveOut(name) => drop(self.names.remove(name)),
            Change::Link(links) => {
                for (name, target) in links {
                    match target {
                        Some(id) => self.names.insert(name.clone(), *id),
                        None => self.names.remove(name),
                    };
                }
            }
        }
    }

    /// Applies each sector of a write, and each other change, with `probability`.
    fn apply_partially(&mut self, change: &Change, probability: f64, rng: &mut Rng) {
        let Change::Write(start, bytes) = change else {
            if rng.f64() < probability && !matches!(change, Change::MoveOut(_)) {
                self.apply(change);
            }
            return;
        };
        let (head, rest) = bytes.split_at((SECTOR_BYTES - start % SECTOR_BYTES).min(bytes.len()));
        let mut offset = *start;
        for sector in [head].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
            if rng.f64() < probability {
                self.write(offset, sector);
            } else if rng.f64() < probability {
                self.write(offset, &sector[..rng.usize(..=sector.len())]);
            }
            offset += sector.len();
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let missing = (offset + bytes.len()).saturating_sub(self.bytes.len());
        self.bytes.extend_from_slice(&vec![0; missing]);
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}
