//! The journal records of one update to several queues.

use super::Queue;
use super::guard::QueueGuard;
use crate::store::{AppendGuard, CommitNumber, Entry, Journal, Position, QueueId};

/// When the journal writes and fsyncs the records of an update.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncMode {
    /// At once, because a client will wait for the commit.
    Immediate,
    /// Within the journal's flush interval.
    Deferred,
}

/// Appends records that recovery replays either all or not at all.
///
/// It locks the journal at its first record. So lock the queues first, and finish it before any of
/// them is unlocked.
pub(super) struct JournalTransaction<'a> {
    journal: &'a Journal,
    append_guard: Option<AppendGuard<'a>>,
    /// Whether the journal's last message record is the message being enqueued.
    has_message_record: bool,
}

impl<'a> JournalTransaction<'a> {
    pub fn new(journal: &'a Journal) -> Self {
        Self { journal, append_guard: None, has_message_record: false }
    }

    /// Must precede each new message. Its copies in several queues share one message record.
    #[inline]
    pub fn begin_message(&mut self) {
        self.has_message_record = false;
    }

    /// Records that `entry` is at `position` in `queue`.
    #[inline]
    pub fn append_enqueue(&mut self, queue: &Queue, position: Position, entry: &Entry) {
        self.append_enqueue_by_id(queue.id, position, entry);
    }

    #[inline]
    pub fn append_enqueue_by_id(&mut self, queue_id: QueueId, position: Position, entry: &Entry) {
        if !self.has_message_record {
            self.has_message_record = true;
            self.lock_journal().append_message(entry);
        }
        self.lock_journal().append_enqueue(queue_id, position);
    }

    /// After this, [`Self::finish`] returns a commit number even if no record was appended.
    #[inline]
    pub fn lock_journal(&mut self) -> &mut AppendGuard<'a> {
        self.append_guard.get_or_insert_with(|| self.journal.begin_append())
    }

    /// Appends the log changes of `guards`, and returns the commit to wait for, if there is one.
    pub fn finish(mut self, guards: &mut [QueueGuard<'_>], sync_mode: SyncMode) -> Option<CommitNumber> {
        for guard in guards.iter_mut().filter(|guard| guard.log().has_changes()) {
            guard.log_mut().append_changes(self.lock_journal());
        }
        let Some(mut append_guard) = self.append_guard else {
            return if sync_mode == SyncMode::Immediate { self.journal.request_barrier() } else { None };
        };
        if sync_mode == SyncMode::Immediate {
            append_guard.request_sync();
        }
        Some(append_guard.commit_number())
    }
}
