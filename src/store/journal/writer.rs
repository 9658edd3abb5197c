//! The journal thread, which does group commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commit_delay::{CommitDelay, DelayPlan};
use super::format::RECORDS_OFFSET;
use super::frame_writer::FrameWriter;
use super::position::CommitNumber;
use super::preallocator::Preallocator;
use super::{Journal, State};
use crate::model::Error;
use crate::store::clock::ClockSaver;
use crate::store::disk_monitor::DiskMonitor;
use crate::store::error::{Result, StoreError, stopped_error};
use crate::store::latency::LatencyRecorder;
use crate::threads::Health;

/// How long records without a waiter, such as acks, stay buffered so that they can share a commit.
const FLUSH_INTERVAL: Duration = Duration::from_millis(5);
/// Replaces `FLUSH_INTERVAL` during a disk alarm, because every commit occupies at least one block.
const LOW_DISK_FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const DISK_FULL_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Notified when a checkpoint becomes due or urgent.
pub(in crate::store) trait CheckpointListener: Send + Sync {
    /// Must not block.
    fn request_checkpoint(&self);
}

/// Informs the waiters and the background tasks that a commit is durable.
pub(in crate::store) struct CommitReporter {
    pub journal: Arc<Journal>,
    pub checkpoint_listener: Arc<dyn CheckpointListener>,
    pub preallocator: Preallocator,
    pub disk_monitor: Arc<DiskMonitor>,
}

impl CommitReporter {
    pub fn report_commit(&self, committed: CommitNumber) {
        let end = self.journal.files.end();
        let mut state = self.journal.state.lock();
        state.committed = committed;
        let needs_checkpoint = state.trigger.handle_commit(committed, end);
        let waiter_count = state.waiters.partition_point(|(commit, _)| *commit <= committed);
        let waiters = Vec::from_iter(state.waiters.drain(..waiter_count));
        drop(state);
        for (_, callback) in waiters {
            callback(Ok(()));
        }
        if needs_checkpoint {
            self.checkpoint_listener.request_checkpoint();
        }
        self.preallocator.request_spare_if_needed();
        self.disk_monitor.on_write();
    }
}

/// A replicated log.
#[cfg(feature = "cluster")]
pub(crate) trait CommitLog: Send {
    /// Appends `records` as the entry `commit`, and blocks until a majority and this node have fsynced it.
    /// After an error, which is `Error::Closed`, it is unknown whether the entry will be committed.
    fn commit_records(&mut self, commit: CommitNumber, records: &[u8]) -> crate::model::Result<()>;
}

/// Where a commit becomes durable.
pub(in crate::store) enum Destination {
    Local(FrameWriter),
    #[cfg(feature = "cluster")]
    Replicated(Box<dyn CommitLog>),
}

/// The components that a [`JournalWriter`] uses.
#[derive(Clone)]
pub(in crate::store) struct WriterContext {
    pub reporter: Arc<CommitReporter>,
    pub clock_saver: Arc<ClockSaver>,
    pub sync_latency: Arc<LatencyRecorder>,
    pub health: Arc<Health>,
}

pub(in crate::store) struct JournalWriter {
    context: WriterContext,
    destination: Destination,
    /// The commit being written. It is swapped with the journal's append buffer.
    buffer: Vec<u8>,
    commit_delay: CommitDelay,
}

impl JournalWriter {
    pub fn new(context: WriterContext, destination: Destination) -> Self {
        Self { context, destination, buffer: Vec::new(), commit_delay: CommitDelay::default() }
    }

    /// Writes commits until the journal stops or fails.
    pub fn run(mut self) {
        match self.write_commits() {
            Ok(()) => self.context.reporter.journal.terminate(&stopped_error()),
            Err(StoreError::Terminated(cause @ Error::Closed(_))) => {
                self.context.reporter.journal.terminate(&cause)
            }
            Err(error) => self.context.health.fail(error.into()),
        }
    }

    fn write_commits(&mut self) -> Result<()> {
        while let Some(commit) = self.take_records()? {
            let WriterContext { reporter, clock_saver, sync_latency, .. } = &self.context;
            // Before the confirms, so that a crash cannot leave their messages with a stale clock offset.
            clock_saver.save_if_stale();
            let started_at = Instant::now();
            match &mut self.destination {
                Destination::Local(frame_writer) => {
                    frame_writer.append_commit(&mut self.buffer, &mut || wait_for_disk_space(reporter))?;
                }
                #[cfg(feature = "cluster")]
                Destination::Replicated(commit_log) => {
                    commit_log
                        .commit_records(commit, &self.buffer[RECORDS_OFFSET..])
                        .map_err(StoreError::Terminated)?;
                }
            }
            let sync_duration = started_at.elapsed();
            sync_latency.record(sync_duration);
            let waiter_count = reporter.journal.state.lock().waiters.len();
            reporter.report_commit(commit);
            if let Some(plan) = self.commit_delay.plan_delay(waiter_count, sync_duration, Instant::now()) {
                self.delay_commit(plan);
            }
        }
        Ok(())
    }

    fn delay_commit(&mut self, DelayPlan { waiter_count, deadline }: DelayPlan) {
        let journal = &*self.context.reporter.journal;
        let mut state = journal.state.lock();
        state.awaited_waiter_count = waiter_count;
        let lacks_waiters = |state: &mut State| state.waiters.len() < waiter_count;
        if journal.has_awaited_waiters.wait_while_until(&mut state, lacks_waiters, deadline).timed_out() {
            self.commit_delay.record_timeout();
        } else {
            self.commit_delay.record_success();
        }
    }

    /// Blocks until a commit is due, and moves its records to `self.buffer`. Returns `None` if the journal
    /// has stopped and its buffer is empty.
    fn take_records(&mut self) -> Result<Option<CommitNumber>> {
        let journal = &*self.context.reporter.journal;
        let mut state = journal.state.lock();
        let can_wait = |state: &mut State| {
            !state.is_sync_requested && !state.is_stopping && state.terminal_error.is_none()
        };
        loop {
            let timeout =
                if journal.flow_control.has_disk_alarm() { LOW_DISK_FLUSH_INTERVAL } else { FLUSH_INTERVAL };
            journal.has_work.wait_while_for(&mut state, can_wait, timeout);
            // Check again, because a notification that coincides with the timeout is lost.
            if !can_wait(&mut state) || !state.is_empty() {
                break;
            }
            // The journal is idle: free both buffers, and wait without a timeout.
            self.buffer = Vec::new();
            state.buffer = vec![0; RECORDS_OFFSET];
            state.is_writer_idle = true;
            journal.has_work.wait(&mut state);
            state.is_writer_idle = false;
        }
        if let Some(error) = &state.terminal_error {
            return Err(StoreError::Terminated(error.clone()));
        }
        if state.is_empty() {
            return Ok(None);
        }
        self.buffer.clear();
        self.buffer.resize(RECORDS_OFFSET, 0);
        std::mem::swap(&mut self.buffer, &mut state.buffer);
        let commit = state.open_commit;
        state.open_commit = commit.next();
        state.is_sync_requested = false;
        journal.flow_control.set_journal_backlog(0);
        Ok(Some(commit))
    }
}

/// Returns `false` if the write must not be retried, because the journal is stopping.
fn wait_for_disk_space(reporter: &CommitReporter) -> bool {
    if reporter.journal.state.lock().is_stopping {
        return false;
    }
    reporter.disk_monitor.on_disk_full();
    std::thread::sleep(DISK_FULL_RETRY_DELAY);
    true
}
