//! The background task that prepares the journal's next file.

use std::sync::Arc;

use super::files::JournalFiles;
use crate::store::disk_monitor::DiskMonitor;
use crate::store::error::Result;
use crate::store::error_handler::ErrorHandler;
use crate::store::flow_control::FlowControl;
use crate::threads::{BackgroundTask, ThreadPool, Timer};

pub(in crate::store) struct Preallocator {
    files: Arc<JournalFiles>,
    task: BackgroundTask,
}

impl Preallocator {
    pub fn new(
        files: &Arc<JournalFiles>,
        flow_control: &Arc<FlowControl>,
        error_handler: &ErrorHandler,
        timer: &Timer,
        pool: &ThreadPool,
    ) -> Self {
        let task = BackgroundTask::new(timer, pool, {
            let files = Arc::clone(files);
            let flow_control = Arc::clone(flow_control);
            let error_handler = error_handler.clone();
            // After an error, the next commit requests another run.
            move |_| {
                _ = error_handler.handle_result(prepare_spare(
                    &files,
                    &flow_control,
                    &error_handler.disk_monitor,
                ))
            }
        });
        Self { files: Arc::clone(files), task }
    }

    pub fn request_spare_if_needed(&self) {
        if self.files.needs_spare() {
            self.task.request();
        }
    }
}

fn prepare_spare(files: &JournalFiles, flow_control: &FlowControl, disk_monitor: &DiskMonitor) -> Result<()> {
    if !files.needs_spare() || files.recycle_spare()? {
        return Ok(());
    }
    // The other half is left for the segments that replace the journal's contents.
    let max_bytes = if flow_control.has_disk_alarm() { 0 } else { disk_monitor.get_bytes_above_limit() / 2 };
    files.create_spare(max_bytes)
}
