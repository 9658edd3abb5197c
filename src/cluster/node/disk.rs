//! The node's disk I/O: writing new entries and the member file, and reading old entries for a peer.

use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};
use prost::Message;

use super::{NodeState, RaftNode};
use crate::cluster::consensus::{Consensus, MAX_APPEND_BYTES};
use crate::model::{Error, Result};
use crate::store::{CommitNumber, FrameWriter, HistoryReader};

const DISK_FULL_RETRY_DELAY: Duration = Duration::from_millis(200);

impl RaftNode {
    pub(super) fn run_writes(&self, mut frame_writer: FrameWriter) -> Result<()> {
        let mut wait_for_space = || {
            if let Some(store) = self.get_store() {
                store.disk_monitor.on_disk_full();
            }
            self.sleeper.sleep(DISK_FULL_RETRY_DELAY)
        };
        while let Some(mut state) = self.wait_for_work(&self.has_write, Consensus::has_pending_write) {
            let write = state.consensus.start_write();
            drop(state);
            if let Some(file) = &write.member_file {
                self.settings.directory.write_member_file(&file.encode_to_vec(), &mut wait_for_space)?;
            }
            frame_writer.append_entries(&write.entries, write.committed, &mut wait_for_space)?;
            self.update(|consensus| consensus.handle_write_finished(&write));
        }
        Ok(())
    }

    pub(super) fn run_fetches(&self) -> Result<()> {
        let mut history = HistoryReader::new(&self.files);
        while let Some(state) =
            self.wait_for_work(&self.has_fetch, |consensus| !consensus.storage().fetches.borrow().is_empty())
        {
            let storage = state.consensus.storage();
            let range = CommitNumber(storage.fetches.borrow()[0].first_index)
                ..=CommitNumber(storage.first_cached_index() - 1);
            let terms = storage.terms.clone();
            drop(state);
            let entries = match history.read_entries(range, &terms, MAX_APPEND_BYTES as usize) {
                Ok(entries) => entries,
                Err(error) => {
                    self.report_read_error(&error);
                    Vec::new()
                }
            };
            let first_stored_index = self.files.get_first_commit().0;
            self.update(|consensus| consensus.handle_fetch_finished(entries, first_stored_index));
        }
        Ok(())
    }

    /// Locks the state once `has_work` holds. Returns `None` after an exit.
    fn wait_for_work(
        &self,
        condvar: &Condvar,
        has_work: fn(&Consensus) -> bool,
    ) -> Option<MutexGuard<'_, NodeState>> {
        let mut state = self.state.lock();
        condvar.wait_while(&mut state, |state| !has_work(&state.consensus) && !state.view.has_exited);
        (!state.view.has_exited).then_some(state)
    }

    /// Reads the journal from its replay start, to find corruption. Blocks.
    pub(in crate::cluster) fn verify_journal(&self) -> Result<()> {
        let (last, terms) = self
            .update(|consensus| (CommitNumber(consensus.stable_index), consensus.storage().terms.clone()));
        let mut history = HistoryReader::new(&self.files);
        let mut first = self.files.get_first_commit();
        while let Some(entry) = history.read_entries(first..=last, &terms, MAX_APPEND_BYTES as usize)?.last()
        {
            first = entry.commit.next();
        }
        Ok(())
    }

    /// Handles a failure to read data for a peer. After corruption, the node continues until the others can do
    /// without it.
    pub(in crate::cluster) fn report_read_error(&self, error: &Error) {
        if let Some(store) = self.get_store().filter(|store| store.get_corruption().is_none()) {
            log::error!("cannot read data for another cluster member: {error}");
            if matches!(error, Error::Damaged(_)) {
                store.record_corruption(error);
            }
        }
    }
}
