//! The Raft term of each entry in the journal.

use super::position::CommitNumber;

/// Runs of entries with the same term, each with its first entry. Never empty.
#[derive(Clone)]
pub(crate) struct TermIndex(Vec<(CommitNumber, u64)>);

impl TermIndex {
    pub fn new(last_commit: CommitNumber, last_term: u64) -> Self {
        Self(vec![(last_commit, last_term)])
    }

    /// Records an entry, which supersedes those with its number or a higher one.
    pub fn insert(&mut self, commit: CommitNumber, term: u64) {
        while self.0.pop_if(|(first, _)| *first >= commit).is_some() {}
        if self.0.last().is_none_or(|(_, last_term)| *last_term != term) {
            self.0.push((commit, term));
        }
    }

    /// The caller checks that the journal has the entry.
    #[cfg(feature = "cluster")]
    pub fn get_term(&self, commit: CommitNumber) -> u64 {
        self.0[self.0.partition_point(|(first, _)| *first <= commit).saturating_sub(1)].1
    }

    #[cfg(feature = "cluster")]
    pub fn get_last_term(&self) -> u64 {
        self.get_term(CommitNumber(u64::MAX))
    }
}
