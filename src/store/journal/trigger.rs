//! Decides when a checkpoint is due, and where its manifest will start replay.

use super::position::{CommitNumber, JournalPosition};

/// A fan-out is journalled once, so a checkpoint is also due when the copies reach this multiple of
/// `journal_bytes`.
const MAX_COPY_BYTES_FACTOR: u64 = 8;

/// A checkpoint that is due.
#[derive(Clone, Copy)]
pub(in crate::store) struct DueCheckpoint {
    /// Every entry before this is committed.
    pub replay_start: JournalPosition,
    /// Whether the journal has since grown so much that the checkpoint must not wait for acks.
    pub is_urgent: bool,
}

pub(super) struct CheckpointTrigger {
    journal_bytes: u64,
    /// The total size of the copies that were enqueued since `replay_start`, which replay would repeat.
    pub copy_bytes: u64,
    /// The replay start of the latest checkpoint that was triggered.
    replay_start: JournalPosition,
    status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Idle,
    /// An entry before `replay_start` is written, but not committed yet.
    AwaitingCommit,
    Due,
    Urgent,
}

impl CheckpointTrigger {
    pub fn new(journal_bytes: u64, replay_start: JournalPosition) -> Self {
        Self { journal_bytes, copy_bytes: 0, replay_start, status: Status::Idle }
    }

    /// `end` is the end of the fsynced frames. Returns whether [`Self::get_due_checkpoint`] has changed.
    pub fn handle_commit(&mut self, committed: CommitNumber, end: JournalPosition) -> bool {
        let previous_status = self.status;
        let new_bytes = end.total_bytes - self.replay_start.total_bytes;
        let is_full = new_bytes >= self.journal_bytes
            || self.copy_bytes >= self.journal_bytes.saturating_mul(MAX_COPY_BYTES_FACTOR);
        match self.status {
            Status::Idle if is_full => {
                self.copy_bytes = 0;
                self.replay_start = end;
                self.status = Status::AwaitingCommit;
            }
            // The entries that it waited for were superseded.
            Status::AwaitingCommit if end.commit < self.replay_start.commit => self.replay_start = end,
            Status::Due if new_bytes >= self.journal_bytes / 4 => self.status = Status::Urgent,
            _ => {}
        }
        if self.status == Status::AwaitingCommit && committed.next() >= self.replay_start.commit {
            self.status = Status::Due;
        }
        self.status != previous_status && self.status != Status::AwaitingCommit
    }

    pub fn get_due_checkpoint(&self) -> Option<DueCheckpoint> {
        matches!(self.status, Status::Due | Status::Urgent).then_some(DueCheckpoint {
            replay_start: self.replay_start,
            is_urgent: self.status == Status::Urgent,
        })
    }

    pub fn finish_checkpoint(&mut self) {
        self.status = Status::Idle;
    }
}
