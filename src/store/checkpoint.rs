//! Checkpoints and garbage collection. Replacing the manifest frees the older journal files, and the
//! segments that the new manifest omits.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;

use super::catalog::Catalog;
use super::dir::{DataDir, Durability};
use super::entry::QueueId;
use super::error::{IoContext, Result, StoreError, stopped_error};
use super::error_handler::ErrorHandler;
use super::flow_control::FlowControl;
use super::journal::{CheckpointListener, CommitNumber, Journal, JournalPosition};
use super::log::{FlushMode, Log, Segment};
use super::owner::{FilesState, LogOwner};
use super::registry::LogRegistry;
use super::segment::SegmentFile;
use super::segment_writer::{SegmentWriter, SweepStatus};
use super::snapshot::{Snapshot, Snapshotter, sync_segments};
use crate::threads::{BackgroundTask, ThreadPool, Timer, Timestamp};

/// The delay before settled segments are swept, so that one manifest write frees many.
const SWEEP_DELAY_MILLIS: u64 = 1000;
/// The delay before edits are written to the catalog, so that one transaction has many.
const CATALOG_DELAY_MILLIS: u64 = 1000;
/// The delay before a due checkpoint starts. A message acked meanwhile is never flushed.
const CHECKPOINT_DELAY_MILLIS: u64 = 1000;
/// The time limit for compaction in one run, after which a checkpoint can free the replaced segments.
const MAX_COMPACTION_MILLIS: u64 = 200;
/// The time limit for removing files in one step, so that a mass deletion does not delay a checkpoint.
const MAX_REMOVAL_MILLIS: u64 = 200;
const RETRY_DELAY_MILLIS: u64 = 500;
/// The average write rate of manifests that free fewer bytes than their own size.
const MANIFEST_BYTES_PER_MILLI: u64 = 64;

/// The components and settings that a [`Checkpointer`] uses.
pub(super) struct CheckpointContext {
    pub dir: Arc<DataDir>,
    pub registry: Arc<LogRegistry>,
    pub journal: Arc<Journal>,
    pub catalog: Arc<Catalog>,
    pub flow_control: Arc<FlowControl>,
    pub snapshotter: Snapshotter,
    pub segment_writer: SegmentWriter,
    pub error_handler: ErrorHandler,
    pub timer: Timer,
}

/// The background task that writes manifests, compacts segments and removes files.
pub(super) struct Checkpointer {
    context: CheckpointContext,
    /// Locked throughout a run. No manifest is replaced and no listed file is removed without this lock.
    state: Mutex<CheckpointState>,
    scheduled_sweep: Mutex<ScheduledSweep>,
    /// Deleted queues, each with the commit that covers its deletion.
    scheduled_deletions: Mutex<Vec<(Arc<dyn LogOwner>, CommitNumber)>>,
    is_running: AtomicBool,
    task: BackgroundTask,
}

#[derive(Default)]
pub(super) struct CheckpointState {
    /// When the pending checkpoint starts. Set together with its flush watermarks.
    checkpoint_deadline: Option<Timestamp>,
    /// The size of the manifest on disk, and when it was written or loaded.
    manifest_bytes: u64,
    manifest_written_at: Timestamp,
    /// Segments that are in no log, but that the manifest on disk may still list.
    removed_segments: Vec<Segment>,
    /// Files that no log and no manifest lists. Each is removed after its last reader has finished.
    obsolete_files: Vec<Arc<SegmentFile>>,
    /// Deleted queues whose directories may still exist.
    obsolete_directories: Vec<(QueueId, Durability)>,
    /// The queues that remain in the current sweep.
    sweep_backlog: Vec<Arc<dyn LogOwner>>,
}

struct ScheduledSweep {
    deadline: Timestamp,
    queues: HashMap<QueueId, Arc<dyn LogOwner>>,
}

impl Checkpointer {
    /// `manifest_bytes` is the size of the manifest on disk.
    pub fn new(context: CheckpointContext, manifest_bytes: u64, pool: &ThreadPool) -> Arc<Self> {
        let manifest_written_at = context.timer.now();
        let state = CheckpointState { manifest_bytes, manifest_written_at, ..CheckpointState::default() };
        let checkpointer = Arc::new(Self {
            task: BackgroundTask::unbound(&context.timer, pool),
            context,
            state: Mutex::new(state),
            scheduled_sweep: Mutex::new(ScheduledSweep {
                deadline: Timestamp::NEVER,
                queues: HashMap::default(),
            }),
            scheduled_deletions: Mutex::default(),
            is_running: AtomicBool::new(false),
        });
        checkpointer.task.bind(&checkpointer, Self::run);
        checkpointer
    }

    /// Every recovered queue must be registered first, or the next manifest would omit it.
    pub fn start(&self) {
        self.is_running.store(true, SeqCst);
        self.task.request();
    }

    pub fn stop(&self) {
        self.is_running.store(false, SeqCst);
    }

    pub fn is_running(&self) -> bool {
        self.is_running.load(SeqCst)
    }

    /// Until the guard is dropped, no journal file is freed and the catalog does not change.
    pub fn pause(&self) -> MutexGuard<'_, CheckpointState> {
        self.state.lock()
    }

    /// Schedules the transfer of the journal's edits to the catalog.
    pub fn schedule_catalog_update(&self) {
        self.task.request_in(CATALOG_DELAY_MILLIS);
    }

    pub fn schedule_sweep(&self, id: QueueId, owner: Arc<dyn LogOwner>) {
        let mut sweep = self.scheduled_sweep.lock();
        sweep.queues.insert(id, owner);
        sweep.deadline = self.context.timer.now().plus(SWEEP_DELAY_MILLIS).min(sweep.deadline);
        self.task.request_at(sweep.deadline);
    }

    /// Schedules the removal of an unregistered queue's files, once `commit` has made its deletion durable.
    pub fn schedule_deletion(self: &Arc<Self>, owner: Arc<dyn LogOwner>, commit: CommitNumber) {
        if owner.with_log(|log| !log.sub_logs().is_empty()) {
            self.scheduled_deletions.lock().push((owner, commit));
            let checkpointer = Arc::clone(self);
            self.context.journal.on_synced(commit, move |_| checkpointer.task.request());
        }
    }

    /// Writes the checkpoint of a clean shutdown, and truncates the journal, which is then obsolete.
    pub fn write_final_checkpoint(&self) -> Result<()> {
        let CheckpointContext { registry, journal, snapshotter, segment_writer, .. } = &self.context;
        let mut state = self.state.lock();
        self.process_deletions(&mut state, journal.get_committed());
        self.remove_obsolete_files(&mut state, Timestamp::NEVER)?;
        for owner in registry.list_durable() {
            owner.with_log(Log::set_flush_watermark);
            segment_writer.flush(&owner, FlushMode::Checkpoint)?;
            state.removed_segments.extend(owner.with_log(Log::take_empty_segments));
        }
        let mut snapshot = snapshotter.take_snapshot(JournalPosition { offset: 0, ..journal.files.end() });
        snapshot.manifest.is_clean_shutdown = true;
        self.install_snapshot(&mut state, snapshot)?;
        self.remove_obsolete_files(&mut state, Timestamp::NEVER)?;
        journal.files.clear()
    }

    fn run(self: &Arc<Self>) {
        let CheckpointContext { journal, catalog, error_handler, .. } = &self.context;
        let mut state = self.state.lock();
        if !self.is_running() || error_handler.has_failed() {
            return;
        }
        let committed = journal.get_committed();
        // A step may free the disk space that another lacks, so a failure does not skip later steps.
        let mut succeeded = error_handler.handle_result(catalog.apply_edits(committed).map(drop));
        self.process_deletions(&mut state, committed);
        succeeded &= error_handler.handle_result(self.run_removal_step(&mut state));
        succeeded &= error_handler.handle_result(self.sweep_queues(&mut state));
        succeeded &= error_handler.handle_result(self.write_checkpoint_if_due(&mut state));
        succeeded &= error_handler.handle_result(self.run_removal_step(&mut state));
        succeeded &= error_handler.handle_result(journal.files.release_files());
        if catalog.get_last_edit() > committed {
            self.schedule_catalog_update();
        }
        if !succeeded || !state.obsolete_files.is_empty() {
            self.task.request_in(RETRY_DELAY_MILLIS);
        }
    }

    fn write_checkpoint_if_due(&self, state: &mut CheckpointState) -> Result<()> {
        let CheckpointContext { registry, journal, snapshotter, error_handler, timer, .. } = &self.context;
        if let Some(checkpoint) = journal.get_due_checkpoint() {
            let deadline = *state.checkpoint_deadline.get_or_insert_with(|| {
                for owner in registry.list_durable() {
                    owner.with_log(Log::set_flush_watermark);
                }
                timer.now().plus(CHECKPOINT_DELAY_MILLIS)
            });
            if timer.now() < deadline && !checkpoint.is_urgent {
                self.task.request_at(deadline);
            } else if error_handler.handle_result(self.flush_before(checkpoint.replay_start)) {
                self.install_snapshot(state, snapshotter.take_snapshot(checkpoint.replay_start))?;
                state.checkpoint_deadline = None;
                journal.finish_checkpoint();
                journal.files.set_replay_start(checkpoint.replay_start);
                return Ok(());
            } else {
                self.task.request_in(RETRY_DELAY_MILLIS);
            }
        }
        self.free_removed_segments_if_due(state, journal.files.replay_start())
    }

    /// Writes a manifest with the same `replay_start`, which frees the removed segments. Unless the disk is
    /// low or that frees at least the manifest's size, it first waits in proportion to that size.
    fn free_removed_segments_if_due(
        &self,
        state: &mut CheckpointState,
        replay_start: JournalPosition,
    ) -> Result<()> {
        let CheckpointContext { flow_control, snapshotter, timer, .. } = &self.context;
        let listed_segments = state.removed_segments.iter().filter(|segment| segment.manifest_bytes > 0);
        let freed_bytes: u64 = listed_segments.map(|segment| segment.file_bytes).sum();
        if freed_bytes == 0 {
            return Ok(());
        }
        let deadline = state.manifest_written_at.plus(state.manifest_bytes / MANIFEST_BYTES_PER_MILLI);
        let now = timer.now();
        if now < deadline && freed_bytes < state.manifest_bytes && !flow_control.has_disk_alarm() {
            // No event reports a disk alarm to this task, so it polls.
            self.task.request_at(deadline.min(now.plus(SWEEP_DELAY_MILLIS)));
            return Ok(());
        }
        self.install_snapshot(state, snapshotter.take_snapshot(replay_start))
    }

    /// Writes what a replay from `replay_start` would skip to the segments and the catalog.
    fn flush_before(&self, replay_start: JournalPosition) -> Result<()> {
        for owner in self.context.registry.list_durable() {
            if !self.is_running() {
                return Err(StoreError::Terminated(stopped_error()));
            }
            self.context.segment_writer.flush(&owner, FlushMode::Checkpoint)?;
        }
        self.context.catalog.apply_edits(replay_start.commit.previous()).map(drop)
    }

    /// Fsyncs everything that `snapshot` depends on, and then replaces the manifest.
    fn install_snapshot(&self, state: &mut CheckpointState, mut snapshot: Snapshot) -> Result<()> {
        let dir = &self.context.dir;
        sync_segments(dir, snapshot.segments())?;
        self.context.snapshotter.wait_until_durable(&mut snapshot.manifest)?;
        // Before the write, because a write that fails may still have replaced the manifest.
        for (owner, segments) in &snapshot.queues {
            let files_state = owner.files().write_lock.lock();
            if *files_state == FilesState::SyncFailed {
                let source = io::Error::other("an earlier fsync of a segment failed");
                return Err(StoreError::io("sync files in", &dir.queues_dir(), source));
            }
            owner.with_log(|log| log.mark_in_manifest(segments));
        }
        snapshot.manifest.write(dir)?;
        state.manifest_bytes = snapshot.manifest.encoded_len() as u64;
        state.manifest_written_at = self.context.timer.now();
        state.obsolete_files.extend(state.removed_segments.drain(..).map(|segment| segment.file));
        Ok(())
    }

    fn sweep_queues(&self, state: &mut CheckpointState) -> Result<()> {
        let CheckpointContext { segment_writer, timer, .. } = &self.context;
        let started_at = timer.now();
        if state.sweep_backlog.is_empty() {
            let mut sweep = self.scheduled_sweep.lock();
            if sweep.deadline <= started_at {
                sweep.deadline = Timestamp::NEVER;
                state.sweep_backlog.extend(std::mem::take(&mut sweep.queues).into_values());
            }
        }
        let mut result = Ok(());
        while timer.now() < started_at.plus(MAX_COMPACTION_MILLIS)
            && let Some(owner) = state.sweep_backlog.pop()
        {
            match segment_writer.run_sweep_step(&owner, &mut state.removed_segments) {
                Ok(SweepStatus::NeedsAnotherStep) => state.sweep_backlog.push(owner),
                Ok(SweepStatus::Finished) => {}
                Err(error) => result = result.and(Err(error)),
            }
        }
        let next_run =
            if state.sweep_backlog.is_empty() { self.scheduled_sweep.lock().deadline } else { started_at };
        self.task.request_at(next_run);
        result
    }

    fn process_deletions(&self, state: &mut CheckpointState, committed: CommitNumber) {
        let deletions = Vec::from_iter(
            self.scheduled_deletions.lock().extract_if(.., |(_, commit)| *commit <= committed),
        );
        for (owner, _) in deletions {
            *owner.files().write_lock.lock() = FilesState::Deleted;
            owner.with_log(|log| {
                state.obsolete_directories.push((log.id(), log.durability()));
                state.obsolete_files.extend(log.take_files());
            });
        }
    }

    /// Removes files for up to `MAX_REMOVAL_MILLIS`, and requests another run if that time elapses.
    fn run_removal_step(&self, state: &mut CheckpointState) -> Result<()> {
        let deadline = self.context.timer.now().plus(MAX_REMOVAL_MILLIS);
        self.remove_obsolete_files(state, deadline)?;
        if self.context.timer.now() >= deadline {
            self.task.request();
        }
        Ok(())
    }

    /// Starts no removal after `deadline`.
    fn remove_obsolete_files(&self, state: &mut CheckpointState, deadline: Timestamp) -> Result<()> {
        let CheckpointContext { dir, timer, .. } = &self.context;
        let never_listed = state.removed_segments.extract_if(.., |segment| segment.manifest_bytes == 0);
        state.obsolete_files.extend(never_listed.map(|segment| segment.file));
        remove_matching(
            &mut state.obsolete_files,
            |file| Arc::strong_count(file) == 1 && timer.now() < deadline,
            |file| file.remove(),
        )?;
        let queues_in_use: BTreeSet<_> = state.obsolete_files.iter().map(|file| file.key.queue_id).collect();
        let remove_directory = |&(id, durability): &_| {
            let path = dir.queue_dir(id, durability);
            dir.disk.remove_dir(&path).ignore_not_found().with_context("remove", &path).map(drop)
        };
        remove_matching(
            &mut state.obsolete_directories,
            |(id, _)| !queues_in_use.contains(id) && timer.now() < deadline,
            remove_directory,
        )
    }
}

impl CheckpointListener for Checkpointer {
    fn request_checkpoint(&self) {
        self.task.request();
    }
}

/// Removes the items that match `predicate` from the disk and from `items`. Stops at the first error,
/// and keeps the remaining items for a retry.
fn remove_matching<T>(
    items: &mut Vec<T>,
    predicate: impl Fn(&T) -> bool,
    remove_from_disk: impl Fn(&T) -> Result<()>,
) -> Result<()> {
    let mut result = Ok(());
    for item in std::mem::take(items) {
        if result.is_ok() && predicate(&item) {
            result = remove_from_disk(&item);
            if result.is_ok() {
                continue;
            }
        }
        items.push(item);
    }
    result
}
