//! Bounds memory use by writing the queues' in-memory tails to segments, without fsync.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Result;
use super::error_handler::ErrorHandler;
use super::flow_control::FlowControl;
use super::log::{FlushMode, Log};
use super::owner::LogOwner;
use super::registry::LogRegistry;
use super::segment_writer::SegmentWriter;
use crate::threads::{BackgroundTask, ThreadPool, Timer};

const RETRY_DELAY_MILLIS: u64 = 250;

pub(super) struct Spiller {
    registry: Arc<LogRegistry>,
    flow_control: Arc<FlowControl>,
    segment_writer: SegmentWriter,
    error_handler: ErrorHandler,
    /// Queues to spill even if the cache is within its limit, by address.
    scheduled: Mutex<BTreeMap<usize, Arc<dyn LogOwner>>>,
    task: BackgroundTask,
}

impl Spiller {
    pub fn new(
        registry: &Arc<LogRegistry>,
        flow_control: &Arc<FlowControl>,
        segment_writer: &SegmentWriter,
        error_handler: &ErrorHandler,
        timer: &Timer,
        pool: &ThreadPool,
    ) -> Arc<Self> {
        let spiller = Arc::new(Self {
            registry: Arc::clone(registry),
            flow_control: Arc::clone(flow_control),
            segment_writer: segment_writer.clone(),
            error_handler: error_handler.clone(),
            scheduled: Mutex::default(),
            task: BackgroundTask::unbound(timer, pool),
        });
        spiller.task.bind(&spiller, Self::run);
        spiller
    }

    pub fn request_run(&self) {
        self.task.request();
    }

    pub fn schedule_spill(&self, owner: Arc<dyn LogOwner>) {
        self.scheduled.lock().insert(Arc::as_ptr(&owner).addr(), owner);
        self.task.request();
    }

    fn run(self: &Arc<Self>) {
        if !self.error_handler.handle_result(self.spill_queues()) {
            self.task.request_in(RETRY_DELAY_MILLIS);
        }
    }

    /// Spills the scheduled queues. If the cache is still over its limit, spills the largest tails
    /// until it is at half of the limit.
    fn spill_queues(&self) -> Result<()> {
        let scheduled = std::mem::take(&mut *self.scheduled.lock());
        for owner in scheduled.values() {
            self.spill_queue(owner)?;
        }
        if self.flow_control.is_cache_above_percent(100) {
            let mut owners = self.registry.list_all();
            owners.sort_by_cached_key(|owner| Reverse(owner.with_log(|log| log.tail_bytes())));
            for owner in &owners {
                if !self.flow_control.is_cache_above_percent(50) {
                    break;
                }
                self.spill_queue(owner)?;
            }
        }
        Ok(())
    }

    fn spill_queue(&self, owner: &Arc<dyn LogOwner>) -> Result<()> {
        self.spill_small_envelopes()?;
        self.flush_tail(owner)
    }

    /// Writing a copy backlog takes long, so meanwhile the tails with the most small envelopes go first.
    /// Otherwise they would fill the cache and block their publishers.
    fn spill_small_envelopes(&self) -> Result<()> {
        let flow_control = &self.flow_control;
        if !flow_control.has_copy_backlog()
            || flow_control.small_tail_bytes() <= flow_control.cache_bytes() / 2
        {
            return Ok(());
        }
        let mut owners = self.registry.list_all();
        owners.sort_by_cached_key(|owner| Reverse(owner.with_log(|log| log.count_small_tail_bytes())));
        for owner in &owners {
            if flow_control.small_tail_bytes() <= flow_control.cache_bytes() / 4 {
                break;
            }
            self.flush_tail(owner)?;
        }
        Ok(())
    }

    fn flush_tail(&self, owner: &Arc<dyn LogOwner>) -> Result<()> {
        owner.with_log(Log::set_flush_watermark);
        self.segment_writer.flush(owner, FlushMode::Spill)
    }
}
