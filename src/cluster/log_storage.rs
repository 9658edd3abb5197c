//! The Raft log as `raft` sees it: recent entries in memory, and older ones fetched from the journal's files.

use std::cell::RefCell;
use std::collections::VecDeque;

use raft::prelude::{Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::store::{CommitNumber, TermIndex};

pub(super) struct LogStorage {
    initial_state: RaftState,
    pub terms: TermIndex,
    /// The first entry that the journal's files still have.
    pub first_stored_index: u64,
    /// The entries from `first_cached_index` on. It includes all that `raft` has not applied.
    cache: VecDeque<Entry>,
    first_cached_index: u64,
    cached_bytes: usize,
    /// The result of a fetch, while `raft` is told about it.
    pub fetched: Vec<Entry>,
    /// The fetches that were requested. The first may be running.
    pub fetches: RefCell<VecDeque<Fetch>>,
}

pub(super) struct Fetch {
    pub first_index: u64,
    pub context: GetEntriesContext,
}

impl LogStorage {
    /// The cache starts empty, after the entry at the commit index of `initial_state`.
    pub fn new(initial_state: RaftState, terms: TermIndex, first_stored_index: u64) -> Self {
        Self {
            first_cached_index: initial_state.hard_state.commit + 1,
            initial_state,
            terms,
            first_stored_index,
            cache: VecDeque::new(),
            cached_bytes: 0,
            fetched: Vec::new(),
            fetches: RefCell::default(),
        }
    }

    pub fn first_cached_index(&self) -> u64 {
        self.first_cached_index
    }

    /// Appends an entry, which supersedes those from its index on.
    pub fn append(&mut self, entry: Entry) {
        while let Some(superseded) = self.cache.pop_back_if(|last| last.index >= entry.index) {
            self.cached_bytes -= get_entry_size(&superseded);
        }
        self.terms.insert(CommitNumber(entry.index), entry.term);
        self.cached_bytes += get_entry_size(&entry);
        self.cache.push_back(entry);
    }

    /// Evicts the entries before `needed_index`, and more while the cache exceeds `max_bytes`. Keeps those after
    /// `applied_index`.
    pub fn evict(&mut self, needed_index: u64, applied_index: u64, max_bytes: usize) {
        while let Some(evicted) = self.cache.pop_front_if(|first| {
            first.index <= applied_index && (first.index < needed_index || self.cached_bytes > max_bytes)
        }) {
            self.cached_bytes -= get_entry_size(&evicted);
            self.first_cached_index = evicted.index + 1;
        }
    }

    /// Returns a prefix of `low..high` of about `max_bytes`. `low` must be cached.
    pub fn read_cache(&self, low: u64, high: u64, max_bytes: u64) -> Vec<Entry> {
        take_prefix(self.cache.range((low - self.first_cached_index) as usize..), high, max_bytes)
    }
}

impl Storage for LogStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial_state.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let max_bytes = max_size.into().unwrap_or(u64::MAX);
        if low >= self.first_cached_index {
            return Ok(self.read_cache(low, high, max_bytes));
        }
        if self.fetched.first().is_some_and(|first| first.index == low) {
            return Ok(take_prefix(self.fetched.iter(), high, max_bytes));
        }
        if low < self.first_stored_index || !context.can_async() {
            return Err(StorageError::Compacted.into());
        }
        let mut fetches = self.fetches.borrow_mut();
        // A second follower that waits for the same entries asks again after its next heartbeat.
        if fetches.iter().all(|fetch| fetch.first_index != low) {
            fetches.push_back(Fetch { first_index: low, context });
        }
        Err(StorageError::LogTemporarilyUnavailable.into())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index + 1 < self.first_index()? {
            Err(StorageError::Compacted.into())
        } else if index > self.last_index()? {
            Err(StorageError::Unavailable.into())
        } else {
            Ok(self.terms.get_term(CommitNumber(index)))
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first_stored_index.min(self.first_cached_index))
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.first_cached_index + self.cache.len() as u64 - 1)
    }

    /// Returns only a notice. A follower that is behind its index then requests the data.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = (self.first_index()? - 1).max(1);
        Ok(snapshot)
    }
}

pub(super) fn get_entry_size(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.context.len() + entry.data.len()
}

/// Returns the entries before `high`, up to and including the one that reaches `max_bytes`.
fn take_prefix<'a>(entries: impl Iterator<Item = &'a Entry>, high: u64, max_bytes: u64) -> Vec<Entry> {
    let mut prefix = Vec::new();
    let mut total_bytes = 0;
    for entry in entries.take_while(|entry| entry.index < high) {
        prefix.push(entry.clone());
        total_bytes += get_entry_size(entry) as u64;
        if total_bytes >= max_bytes {
            break;
        }
    }
    prefix
}
