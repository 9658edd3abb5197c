//! Sends a channel's publisher confirms once their journal commits are fsynced.

use std::sync::Arc;

use parking_lot::Mutex;

use super::confirm_tracker::{ConfirmTracker, MergeStatus};
use crate::broker::publish::PublishOutcome;
use crate::broker::session_context::SessionContext;
use crate::model::Result;
use crate::store::CommitNumber;

/// Shared with the journal's thread.
pub(super) struct ConfirmSender {
    session: Arc<SessionContext>,
    channel_number: u32,
    /// Confirms enter the sink under this lock, which keeps them in order.
    state: Mutex<ConfirmState>,
}

#[derive(Default)]
struct ConfirmState {
    tracker: ConfirmTracker<CommitNumber>,
    is_closed: bool,
}

impl ConfirmSender {
    pub fn new(session: &Arc<SessionContext>, channel_number: u32) -> Self {
        Self { session: Arc::clone(session), channel_number, state: Mutex::default() }
    }

    pub fn unconfirmed_count(&self) -> u64 {
        self.state.lock().tracker.unconfirmed_count()
    }

    pub fn last_commit(&self) -> Option<CommitNumber> {
        self.state.lock().tracker.last_commit()
    }

    /// Sends no more confirms.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
    }

    /// Confirms a batch without waiting for the journal. No earlier confirm may be pending.
    pub fn confirm_immediately(&self, outcome: PublishOutcome) {
        let confirm = self.state.lock().tracker.assign_ids(
            outcome.processed_count,
            outcome.failures,
            &outcome.duplicates,
        );
        self.session.sink.send_confirm(self.channel_number, confirm);
    }

    /// Numbers `count` publishes that receive no confirm.
    pub fn skip_confirms(&self, count: usize) {
        self.state.lock().tracker.assign_ids(count, Vec::new(), &[]);
    }

    pub fn confirm_after_sync(self: &Arc<Self>, outcome: PublishOutcome) {
        let services = &self.session.services;
        services.metrics.received_to_confirm.add(outcome.processed_count);
        let commit = outcome.commit.unwrap_or_default();
        let mut state = self.state.lock();
        let confirm =
            state.tracker.assign_ids(outcome.processed_count, outcome.failures, &outcome.duplicates);
        if state.tracker.enqueue_confirm(confirm, commit) == MergeStatus::Merged {
            return;
        }
        drop(state);
        if commit == CommitNumber::default() {
            self.send_confirms(commit, &Ok(()));
        } else {
            self.session.publish_flow.waits.record_commit(Some(commit));
            let sender = Arc::clone(self);
            services.store.journal.on_synced(commit, move |result| sender.send_confirms(commit, &result));
        }
    }

    /// Sends the confirms whose commits are at most `synced`.
    pub fn send_confirms(&self, synced: CommitNumber, sync_result: &Result<()>) {
        // Another node may still commit the messages, so they must not be reported as refused. The connection
        // closes next.
        if sync_result.is_err() && self.session.services.store.journal.is_replicated() {
            return self.close();
        }
        let mut state = self.state.lock();
        while let Some(confirm) = state.tracker.pop_synced(synced, sync_result) {
            if !state.is_closed {
                let stored_count = (confirm.ids.end - confirm.ids.start) as usize - confirm.failures.len();
                self.session.services.metrics.confirmed.add(stored_count);
                self.session.sink.send_confirm(self.channel_number, confirm);
            }
        }
        drop(state);
        self.session.sink.flush();
    }
}
