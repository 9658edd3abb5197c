//! The node's interface to its broker, which applies entries as a follower and appends them as the leader.

use std::sync::Arc;

use bytes::Bytes;

use super::{RaftNode, TICK};
use crate::cluster::consensus::{Leadership, MAX_APPEND_BYTES, Proposal, create_deposed_error};
use crate::cluster::protocol::to_journal_entry;
use crate::model::Result;
use crate::store::{CommitLog, CommitNumber, HistoryReader, JournalEntry, JournalFiles, Store};

/// What a follower's store must do next.
pub(crate) enum FollowerEvent {
    /// Apply these committed entries.
    Entries(Vec<JournalEntry>),
    /// It has applied everything, and this node leads.
    Elected(Leadership),
    Exit,
}

impl RaftNode {
    /// Returns the open journal, and the last entry that a store may reflect. Returns `None` after an exit.
    pub fn get_journal(&self) -> Option<(&Arc<JournalFiles>, CommitNumber)> {
        self.update(|consensus| {
            consensus.applied_index = consensus.stable_index;
            consensus.exit.is_none().then_some((&self.files, CommitNumber(consensus.stable_index)))
        })
    }

    /// Sets the store that is open, which the node needs in order to lead.
    pub fn set_store(&self, store: Option<&Arc<Store>>) {
        self.state.lock().store = store.cloned();
    }

    pub fn get_store(&self) -> Option<Arc<Store>> {
        self.state.lock().store.clone()
    }

    /// Blocks until a follower's store, which reflects the entries up to `applied`, has something to do.
    pub fn wait_for_event(
        &self,
        applied: CommitNumber,
        history: &mut HistoryReader,
    ) -> Result<FollowerEvent> {
        let mut state = self.state.lock();
        state.consensus.applied_index = applied.0;
        while state.consensus.stable_index <= applied.0 && state.consensus.exit.is_none() {
            if let Some(leadership) =
                state.consensus.get_leadership().filter(|leadership| leadership.first_commit == applied)
            {
                return Ok(FollowerEvent::Elected(leadership));
            }
            self.progressed.wait(&mut state);
        }
        let consensus = &state.consensus;
        if consensus.exit.is_some() {
            return Ok(FollowerEvent::Exit);
        }
        let storage = consensus.storage();
        let first = applied.next();
        if first.0 >= storage.first_cached_index() {
            let entries = storage.read_cache(first.0, consensus.stable_index + 1, MAX_APPEND_BYTES);
            return Ok(FollowerEvent::Entries(entries.iter().map(to_journal_entry).collect()));
        }
        let range = first..=CommitNumber(consensus.stable_index);
        let terms = storage.terms.clone();
        drop(state);
        history.read_entries(range, &terms, MAX_APPEND_BYTES as usize).map(FollowerEvent::Entries)
    }

    /// Blocks for one tick. Returns `false` after an exit.
    pub fn wait_for_tick(&self) -> bool {
        self.sleeper.sleep(TICK)
    }

    /// Returns the log that a broker appends to during `leadership`.
    pub fn create_commit_log(self: &Arc<Self>, leadership: Leadership) -> Box<dyn CommitLog> {
        Box::new(LeaderLog { node: Arc::clone(self), leadership })
    }

    /// Records that a broker is serving clients, and blocks until `leadership` ends.
    pub fn serve_until_deposed(&self, leadership: Leadership) {
        let mut state = self.state.lock();
        state.consensus.mark_serving(leadership);
        self.view_changed
            .wait_while(&mut state, |state| state.consensus.get_leadership() == Some(leadership));
    }
}

struct LeaderLog {
    node: Arc<RaftNode>,
    leadership: Leadership,
}

impl CommitLog for LeaderLog {
    fn commit_records(&mut self, commit: CommitNumber, records: &[u8]) -> Result<()> {
        let Self { node, leadership } = self;
        let records = Bytes::copy_from_slice(records);
        let mut state = node.state.lock();
        loop {
            // A queue that corruption has stopped refuses messages, which its intact replicas would accept. Without
            // a successor this fails, and the other queues continue.
            if state.store.as_ref().is_some_and(|store| store.get_corruption().is_some()) {
                let _ = state.consensus.start_transfer(None);
            }
            let proposal = state.consensus.propose(*leadership, commit, &records);
            node.apply_effects(&mut state);
            if proposal? == Proposal::Appended {
                break;
            }
            node.progressed.wait(&mut state);
        }
        // Within one leadership, no other entry can take this index.
        while state.consensus.get_leadership() == Some(*leadership) {
            if state.consensus.stable_index >= commit.0 {
                return Ok(());
            }
            node.progressed.wait(&mut state);
        }
        Err(create_deposed_error())
    }
}
