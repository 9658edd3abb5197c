//! Flushes and compacts a queue's segments: plans under the queue's lock, and does the I/O outside it.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::disk_monitor::DiskMonitor;
use super::error::Result;
use super::flow_control::FlowControl;
use super::log::{CompactionRule, FlushMode, Log, Segment};
use super::options::StoreOptions;
use super::owner::{FilesState, LogOwner};

#[derive(Clone)]
pub(super) struct SegmentWriter {
    rule: CompactionRule,
    disk_monitor: Arc<DiskMonitor>,
    flow_control: Arc<FlowControl>,
}

pub(super) enum SweepStatus {
    Finished,
    NeedsAnotherStep,
}

impl SegmentWriter {
    pub fn new(
        options: &StoreOptions,
        disk_monitor: &Arc<DiskMonitor>,
        flow_control: &Arc<FlowControl>,
    ) -> Self {
        let rule = CompactionRule {
            min_records: options.compact_min_records,
            live_percent: options.compact_live_percent,
            segment_bytes: options.segment_bytes,
        };
        Self { rule, disk_monitor: Arc::clone(disk_monitor), flow_control: Arc::clone(flow_control) }
    }

    /// Moves the entries below the flush watermark from the tails to segments. Blocks. `Ok` does not imply
    /// that they are fsynced.
    pub fn flush(&self, owner: &Arc<dyn LogOwner>, mode: FlushMode) -> Result<()> {
        let mut files_state = owner.files().write_lock.lock();
        if *files_state == FilesState::Deleted {
            return Ok(());
        }
        while let Some(mut plan) = owner.with_log(|log| log.plan_flush(mode, self.rule.segment_bytes)) {
            self.disk_monitor.check_segment_space()?;
            match plan.write() {
                Ok(()) => {
                    // A fan-out's copies would otherwise become gigabytes of dirty pages, whose writeback
                    // delays the journal's fsync.
                    if self.flow_control.must_pace_flushes() && plan.is_full_step() {
                        plan.sync_if_possible().inspect_err(|_| *files_state = FilesState::SyncFailed)?;
                    }
                    owner.with_log(|log| log.finish_flush(plan));
                }
                failure => owner.with_log(|log| log.absorb_corruption(failure))?,
            }
            self.disk_monitor.on_write();
        }
        Ok(())
    }

    /// Removes the empty segments from the log and compacts one range of sparse ones. Adds the
    /// segments that leave the log to `removed_segments`.
    pub fn run_sweep_step(
        &self,
        owner: &Arc<dyn LogOwner>,
        removed_segments: &mut Vec<Segment>,
    ) -> Result<SweepStatus> {
        let files_state = owner.files().write_lock.lock();
        if *files_state == FilesState::Deleted {
            return Ok(SweepStatus::Finished);
        }
        removed_segments.extend(owner.with_log(Log::take_empty_segments));
        let mut result = Ok(());
        if let Some(mut plan) = owner.with_log(|log| log.plan_compaction(&self.rule)) {
            match self.disk_monitor.check_segment_space().and_then(|()| plan.copy_live_records()) {
                Ok(()) => {
                    removed_segments.extend(owner.with_log(|log| log.finish_compaction(plan)));
                    // All publishers may be blocked on a spill that waits for this lock.
                    MutexGuard::unlock_fair(files_state);
                    return Ok(SweepStatus::NeedsAnotherStep);
                }
                // `end_sweep` must still run, because it requests the next sweep.
                failure => result = owner.with_log(|log| log.absorb_corruption(failure)),
            }
        }
        owner.with_log(|log| log.end_sweep(&self.rule));
        result.map(|()| SweepStatus::Finished)
    }
}
