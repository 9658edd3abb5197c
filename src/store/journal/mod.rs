//! The write-ahead log that all queues share.
//!
//! Queues append to a buffer while they hold their own lock, so the journal preserves each queue's order. One
//! thread writes and fsyncs the records that were appended during its previous fsync. The journal's lock is
//! last in the lock order, and all records of one [`AppendGuard`] go into the same commit.

mod commit_delay;
mod files;
pub(super) mod format;
mod frame_reader;
mod frame_writer;
#[cfg(feature = "cluster")]
mod history;
mod position;
mod preallocator;
mod records;
mod replay;
mod terms;
#[cfg(test)]
mod tests;
mod trigger;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) use self::files::{JournalFiles, JournalPin};
use self::format::RECORDS_OFFSET;
pub(crate) use self::frame_writer::FrameWriter;
pub(crate) use self::position::CommitNumber;
pub(super) use self::position::JournalPosition;
pub(super) use self::preallocator::Preallocator;
#[cfg(feature = "cluster")]
pub(super) use self::records::decode_records;
pub(super) use self::records::{LogChange, Record};
#[cfg(feature = "cli")]
pub(super) use self::replay::RecordVisitor;
pub(super) use self::replay::{JournalEnd, Replay, ReplayLimit};
use self::trigger::{CheckpointTrigger, DueCheckpoint};
pub(super) use self::writer::{
    CheckpointListener, CommitReporter, Destination, JournalWriter, WriterContext,
};
#[cfg(feature = "cluster")]
pub(crate) use self::{format::JournalEntry, history::HistoryReader, terms::TermIndex, writer::CommitLog};
use super::entry::{Entry, Position, QueueId};
use super::flow_control::FlowControl;
use crate::model::{Error, Result};

/// A buffer of this size is written immediately, even without a waiter.
const FLUSH_THRESHOLD_BYTES: usize = 1024 * 1024;

type SyncCallback = Box<dyn FnOnce(Result<()>) + Send>;

/// Whether other nodes have a copy of the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replication {
    Standalone,
    /// Another node may have become the leader at any time. Only a new commit proves that none has, so a reply
    /// waits for one even if its request appended nothing.
    Cluster,
}

pub(crate) struct Journal {
    state: Mutex<State>,
    has_work: Condvar,
    /// Notified when `waiters` reaches `awaited_waiter_count`.
    has_awaited_waiters: Condvar,
    flow_control: Arc<FlowControl>,
    pub(super) files: Arc<JournalFiles>,
    pub(super) replication: Replication,
}

struct State {
    /// `RECORDS_OFFSET` reserved bytes, then the records of `open_commit`.
    buffer: Vec<u8>,
    open_commit: CommitNumber,
    /// This commit and all earlier ones are durable.
    committed: CommitNumber,
    /// Whether the writer must not wait for its flush interval.
    is_sync_requested: bool,
    /// Whether the writer is waiting without a timeout.
    is_writer_idle: bool,
    trigger: CheckpointTrigger,
    /// The memory of one copy of the message that was appended last.
    last_message_bytes: u64,
    /// Sorted by commit number.
    waiters: VecDeque<(CommitNumber, SyncCallback)>,
    /// The number of `waiters` that ends the writer's latest [`commit_delay`].
    awaited_waiter_count: usize,
    is_stopping: bool,
    /// Set once the broker has stopped or failed. No further commit is written.
    terminal_error: Option<Error>,
}

impl Journal {
    /// `committed` is the last commit that was replayed. `journal_bytes` triggers a checkpoint.
    pub(super) fn new(
        files: &Arc<JournalFiles>,
        committed: CommitNumber,
        journal_bytes: u64,
        replication: Replication,
        flow_control: &Arc<FlowControl>,
    ) -> Self {
        let state = State {
            buffer: vec![0; RECORDS_OFFSET],
            open_commit: committed.next(),
            committed,
            is_sync_requested: false,
            is_writer_idle: false,
            trigger: CheckpointTrigger::new(journal_bytes, files.replay_start()),
            last_message_bytes: 0,
            waiters: VecDeque::new(),
            awaited_waiter_count: 0,
            is_stopping: false,
            terminal_error: None,
        };
        Self {
            state: Mutex::new(state),
            has_work: Condvar::new(),
            has_awaited_waiters: Condvar::new(),
            flow_control: Arc::clone(flow_control),
            files: Arc::clone(files),
            replication,
        }
    }

    /// Locks the journal. The records appended through the guard survive a crash atomically.
    pub fn begin_append(&self) -> AppendGuard<'_> {
        AppendGuard { journal: self, state: self.state.lock() }
    }

    /// Returns the commit that covers every record appended so far.
    pub fn latest_commit(&self) -> CommitNumber {
        self.state.lock().latest_commit()
    }

    #[inline]
    pub fn is_replicated(&self) -> bool {
        self.replication == Replication::Cluster
    }

    /// Returns the commit that a reply must wait for if its request appended nothing. Only a cluster has one.
    #[inline]
    pub fn request_barrier(&self) -> Option<CommitNumber> {
        self.is_replicated().then(|| {
            let mut append_guard = self.begin_append();
            append_guard.request_sync();
            append_guard.commit_number()
        })
    }

    /// Makes a snapshot wait for `commit`, which a follower is about to apply.
    #[cfg(feature = "cluster")]
    pub(super) fn begin_replicated_commit(&self, commit: CommitNumber) {
        self.state.lock().open_commit = commit.next();
    }

    /// Counts copies that a follower has enqueued towards the next checkpoint.
    #[cfg(feature = "cluster")]
    pub(super) fn add_copy_bytes(&self, copy_bytes: u64) {
        self.state.lock().trigger.copy_bytes += copy_bytes;
    }

    pub fn is_synced(&self, commit: CommitNumber) -> bool {
        commit <= self.get_committed()
    }

    /// Calls `callback` once `commit` is fsynced or has failed, either immediately or on the journal thread.
    pub fn on_synced(&self, commit: CommitNumber, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let mut state = self.state.lock();
        let result =
            if commit <= state.committed { Some(Ok(())) } else { state.terminal_error.clone().map(Err) };
        if let Some(result) = result {
            drop(state);
            callback(result);
            return;
        }
        let index = state.waiters.partition_point(|(earlier, _)| *earlier <= commit);
        state.waiters.insert(index, (commit, Box::new(callback)));
        if commit == state.open_commit {
            state.is_sync_requested = true;
            let ends_delay = state.waiters.len() >= state.awaited_waiter_count;
            drop(state);
            self.has_work.notify_one();
            if ends_delay {
                self.has_awaited_waiters.notify_one();
            }
        }
    }

    /// Blocks until `commit` is fsynced.
    pub fn wait_until_synced(&self, commit: CommitNumber) -> Result<()> {
        self.subscribe_to_sync(commit).recv().unwrap_or_else(|_| Err(writer_exited_error()))
    }

    /// Like [`Self::on_synced`], but sends the result to the returned channel.
    pub(super) fn subscribe_to_sync(&self, commit: CommitNumber) -> Receiver<Result<()>> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.on_synced(commit, move |result| {
            // The receiver may have stopped waiting.
            let _ = sender.send(result);
        });
        receiver
    }

    /// Returns the last commit that is durable.
    pub(super) fn get_committed(&self) -> CommitNumber {
        self.state.lock().committed
    }

    pub(super) fn get_due_checkpoint(&self) -> Option<DueCheckpoint> {
        self.state.lock().trigger.get_due_checkpoint()
    }

    /// Records that the due checkpoint's manifest is installed.
    pub(super) fn finish_checkpoint(&self) {
        self.state.lock().trigger.finish_checkpoint();
    }

    /// Signals the writer to flush the buffer and exit.
    pub(super) fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.has_work.notify_one();
    }

    /// Rejects all further writes, and fails the waiters with `cause`. In a cluster they receive `Error::Closed`,
    /// which no client takes for a refusal, because other nodes may still commit their records.
    pub(super) fn terminate(&self, cause: &Error) {
        let cause = match cause {
            Error::Storage(_) | Error::Damaged(_) if self.is_replicated() => Error::Closed(cause.to_string()),
            _ => cause.clone(),
        };
        let mut state = self.state.lock();
        let cause = state.terminal_error.get_or_insert(cause).clone();
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        self.has_work.notify_one();
        for (_, callback) in waiters {
            callback(Err(cause.clone()));
        }
    }
}

pub(super) fn writer_exited_error() -> Error {
    Error::Storage("the journal thread exited before the commit was fsynced".into())
}

impl State {
    fn is_empty(&self) -> bool {
        self.buffer.len() == RECORDS_OFFSET
    }

    fn latest_commit(&self) -> CommitNumber {
        if self.is_empty() && self.terminal_error.is_none() {
            self.open_commit.previous()
        } else {
            self.open_commit
        }
    }
}

/// Holds the journal's lock. Dropping it wakes the writer if a commit is due.
pub(crate) struct AppendGuard<'a> {
    journal: &'a Journal,
    state: MutexGuard<'a, State>,
}

impl AppendGuard<'_> {
    /// Appends a message once. [`Self::append_enqueue`] then adds it to each of its queues.
    #[inline]
    pub fn append_message(&mut self, entry: &Entry) {
        self.state.last_message_bytes = (entry.envelope.as_bytes().len() + size_of::<Entry>()) as u64;
        records::encode_message(&mut self.state.buffer, entry);
    }

    #[inline]
    pub fn append_enqueue(&mut self, queue_id: QueueId, position: Position) {
        self.state.trigger.copy_bytes += self.state.last_message_bytes;
        records::encode_enqueue(&mut self.state.buffer, queue_id, position);
    }

    /// Adds `key_entry`, which [`Entry::for_key`] created, to a queue's deduplication keys or error texts.
    pub fn append_key(&mut self, queue_id: QueueId, position: Position, key_entry: &Entry) {
        records::encode_key(&mut self.state.buffer, queue_id, position, key_entry);
    }

    pub(super) fn append_change(&mut self, queue_id: QueueId, change: &LogChange) {
        records::encode_change(&mut self.state.buffer, queue_id, change);
    }

    /// `edits` is an encoded `EditBatch`.
    pub(super) fn append_catalog_edits(&mut self, edits: &[u8]) {
        records::encode_catalog_edits(&mut self.state.buffer, edits);
    }

    /// Appends a record that has no effect, so that the open commit is not empty.
    pub(super) fn append_marker(&mut self) {
        self.state.buffer.push(records::MARKER);
    }

    /// Requests an immediate write and fsync instead of waiting for the flush interval.
    pub fn request_sync(&mut self) {
        if self.journal.is_replicated() && self.state.is_empty() {
            self.append_marker();
        }
        self.state.is_sync_requested = !self.state.is_empty();
    }

    /// Returns the commit that covers this guard's records and all earlier ones.
    pub fn commit_number(&self) -> CommitNumber {
        self.state.latest_commit()
    }
}

impl Drop for AppendGuard<'_> {
    fn drop(&mut self) {
        let state = &mut *self.state;
        if std::thread::panicking() {
            // An incomplete atomic append must never be written.
            state.terminal_error.get_or_insert(Error::Storage("a panic interrupted a journal append".into()));
        }
        if state.terminal_error.is_some() {
            state.buffer.truncate(RECORDS_OFFSET);
        }
        state.is_sync_requested |= state.buffer.len() >= FLUSH_THRESHOLD_BYTES;
        if state.buffer.len() >= self.journal.flow_control.journal_buffer_limit() {
            state.is_sync_requested |= !state.is_empty();
            self.journal.flow_control.set_journal_backlog(state.buffer.len());
        }
        if state.is_sync_requested || state.is_writer_idle && !state.is_empty() {
            self.journal.has_work.notify_one();
        }
    }
}
