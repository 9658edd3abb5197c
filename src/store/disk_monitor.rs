//! Monitors free disk space. Publishers are blocked below `disk_free_limit`. If the disk fills up anyway, a
//! reserve file is deleted, so that acks, deletions and the manifest that frees their segments can be
//! written.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::dir::DataDir;
use super::error::{Result, StoreError};
use super::flow_control::{BlockReason, FlowControl};
use crate::threads::{BackgroundTask, ThreadPool, Timer};

const RESERVE_BYTES: u64 = 8 * 1024 * 1024;
/// The delay between a write and the next check of free space.
const CHECK_DELAY_MILLIS: u64 = 50;
/// Free space is polled while it is low, because no event reports that another program has freed some.
const LOW_SPACE_CHECK_INTERVAL_MILLIS: u64 = 250;

pub(crate) struct DiskMonitor {
    dir: Arc<DataDir>,
    flow_control: Arc<FlowControl>,
    limit_bytes: u64,
    has_reserve: AtomicBool,
    check_task: BackgroundTask,
}

impl DiskMonitor {
    pub(super) fn new(
        dir: &Arc<DataDir>,
        flow_control: &Arc<FlowControl>,
        limit_bytes: u64,
        timer: &Timer,
        pool: &ThreadPool,
    ) -> Arc<Self> {
        let monitor = Arc::new(Self {
            dir: Arc::clone(dir),
            flow_control: Arc::clone(flow_control),
            // With a lower limit, publishers would fill the reserve's space as soon as it was released.
            limit_bytes: limit_bytes.max(RESERVE_BYTES),
            has_reserve: AtomicBool::new(false),
            check_task: BackgroundTask::unbound(timer, pool),
        });
        monitor.check_task.bind(&monitor, Self::check_free_space);
        monitor
    }

    /// Returns 0 if the query fails.
    pub fn free_bytes(&self) -> u64 {
        self.dir.disk.free_bytes(&self.dir.root).unwrap_or(0)
    }

    /// Returns how much can be written before publishers are blocked.
    pub(super) fn get_bytes_above_limit(&self) -> u64 {
        self.free_bytes().saturating_sub(self.limit_bytes)
    }

    pub(super) fn on_write(&self) {
        self.check_task.request_in(CHECK_DELAY_MILLIS);
    }

    /// Fails with `DiskFull` if segments must not grow. The last `RESERVE_BYTES` are kept for the writes that
    /// free space.
    pub(super) fn check_segment_space(&self) -> Result<()> {
        if self.flow_control.has_disk_alarm() && self.free_bytes() < RESERVE_BYTES {
            return Err(StoreError::DiskFull { path: self.dir.root.clone() });
        }
        Ok(())
    }

    /// Handles a write that failed with `ENOSPC` or `EDQUOT`.
    pub fn on_disk_full(&self) {
        self.update_alarm(0);
        self.release_reserve();
    }

    pub(super) fn check_free_space(self: &Arc<Self>) {
        let free_bytes = self.free_bytes();
        self.update_alarm(free_bytes);
        if free_bytes < RESERVE_BYTES / 8 {
            self.release_reserve();
        } else if free_bytes > 4 * RESERVE_BYTES && !self.has_reserve.swap(true, Relaxed) {
            let reserve = self.dir.disk.create(&self.dir.reserve_path());
            if let Err(error) = reserve.and_then(|file| file.allocate(RESERVE_BYTES)) {
                log::debug!("cannot allocate the reserve file of {RESERVE_BYTES} bytes: {error}");
            }
        }
    }

    fn release_reserve(&self) {
        self.has_reserve.store(false, Relaxed);
        // The file often does not exist.
        let _ = self.dir.disk.remove_file(&self.dir.reserve_path());
    }

    fn update_alarm(&self, free_bytes: u64) {
        let is_low = free_bytes < self.limit_bytes;
        let root = self.dir.root.display();
        match (self.flow_control.has_disk_alarm(), is_low) {
            (false, true) => log::warn!(
                "publishers are blocked: the disk of {root} has {free_bytes} bytes free, and disk_free_limit is {}",
                self.limit_bytes
            ),
            (true, false) => {
                log::info!("publishers are unblocked: the disk of {root} has {free_bytes} bytes free")
            }
            _ => {}
        }
        self.flow_control.set_blocked(BlockReason::Disk, is_low);
        if is_low {
            self.check_task.request_in(LOW_SPACE_CHECK_INTERVAL_MILLIS);
        }
    }
}
