//! Numbers a channel's publishes, and releases their confirms in order. It does no I/O and takes no locks.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use crate::broker::sink::Confirm;
use crate::model::{Error, Result};

/// `C` is a journal commit number. No confirm is released before that of an earlier publish.
#[derive(Default)]
pub(super) struct ConfirmTracker<C> {
    last_id: u64,
    /// By strictly ascending commit.
    pending: VecDeque<PendingConfirm<C>>,
}

struct PendingConfirm<C> {
    commit: C,
    confirm: Confirm,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum MergeStatus {
    /// The confirm was merged into the last pending one, and is released with it.
    Merged,
    /// The caller must call [`ConfirmTracker::pop_synced`] once the commit is fsynced.
    Appended,
}

impl<C: Copy + Ord> ConfirmTracker<C> {
    pub fn unconfirmed_count(&self) -> u64 {
        self.pending.front().map_or(0, |first| self.last_id + 1 - first.confirm.ids.start)
    }

    pub fn last_commit(&self) -> Option<C> {
        self.pending.back().map(|last| last.commit)
    }

    /// Assigns ids to the next `count` publishes. `failures` and `duplicates` have indexes into that batch.
    pub fn assign_ids(
        &mut self,
        count: usize,
        failures: Vec<(usize, Error)>,
        duplicates: &[usize],
    ) -> Confirm {
        let first_id = self.last_id + 1;
        self.last_id += count as u64;
        let failures = failures.into_iter().map(|(index, error)| (first_id + index as u64, error));
        Confirm {
            ids: first_id..self.last_id + 1,
            failures: failures.collect(),
            duplicates: duplicates.iter().map(|&index| first_id + index as u64).collect(),
        }
    }

    /// Retains `confirm` until `commit`, and the commits of all earlier publishes, are fsynced.
    pub fn enqueue_confirm(&mut self, mut confirm: Confirm, commit: C) -> MergeStatus {
        if let Some(last) = self.pending.back_mut().filter(|last| commit <= last.commit) {
            last.confirm.ids.end = confirm.ids.end;
            last.confirm.failures.append(&mut confirm.failures);
            last.confirm.duplicates.append(&mut confirm.duplicates);
            return MergeStatus::Merged;
        }
        self.pending.push_back(PendingConfirm { commit, confirm });
        MergeStatus::Appended
    }

    /// Removes the next confirm whose commit is at most `synced`. If `sync_result` is an error, each
    /// of its publishes that had not failed already fails with `Error::OutcomeUnknown`.
    pub fn pop_synced(&mut self, synced: C, sync_result: &Result<()>) -> Option<Confirm> {
        let mut confirm = self.pending.pop_front_if(|first| first.commit <= synced)?.confirm;
        if let Err(sync_error) = sync_result {
            confirm.duplicates.clear();
            let mut earlier_failures = std::mem::take(&mut confirm.failures).into_iter().peekable();
            for id in confirm.ids.clone() {
                let failure = earlier_failures.next_if(|(failed_id, _)| *failed_id == id);
                confirm
                    .failures
                    .push(failure.unwrap_or_else(|| (id, Error::OutcomeUnknown(sync_error.to_string()))));
            }
        }
        Some(confirm)
    }
}
