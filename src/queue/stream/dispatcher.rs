//! A stream's dispatcher: the thread that delivers its messages to its consumers in batches. It never reads the disk.
//!
//! It starts with the first consumer, and exits once the stream has had none for an idle timeout.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Stream;
use super::chunk_cache::ChunkCache;
use super::dispatch_batch::{DispatchBatch, ReadLimits};
use crate::memory::MemoryCategory;
use crate::queue::guard::DISPATCHER_IDLE_TIMEOUT;
use crate::queue::read_memory::is_read_ahead_excessive;

/// How long the dispatcher waits for output memory before it checks its stream again.
const OUTPUT_MEMORY_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn run_dispatcher(stream: &Arc<Stream>) {
    let flow_control = &stream.services.store.flow_control;
    let output_memory = stream.memory_budget().account(MemoryCategory::Output);
    let mut batch = DispatchBatch::default();
    let mut has_timed_out = false;
    loop {
        let mut guard = stream.lock();
        let now = guard.now();
        batch.release_declined(&mut guard, now);
        let has_consumers = guard.consumer_count() > 0;
        if guard.is_closed() || has_timed_out && !has_consumers {
            guard.record_dispatcher_exit();
            guard.apply_effects_and_unlock();
            return;
        }
        has_timed_out = false;
        if output_memory.is_exhausted() {
            guard.apply_effects_and_unlock();
            output_memory.wait_for_capacity(Instant::now() + OUTPUT_MEMORY_TIMEOUT);
            continue;
        }
        let limits = ReadLimits {
            max_chunk_bytes: flow_control.read_ahead_limit(),
            may_read_ahead: !flow_control.is_read_ahead_full(),
        };
        let now = guard.now();
        batch.assign_messages(&mut guard, limits, now);
        if batch.is_empty() && is_read_ahead_excessive(stream.memory_budget()) {
            guard.chunks = ChunkCache::default();
        }
        guard.needs_dispatch = false;
        guard.apply_effects_and_unlock();

        if batch.is_empty() {
            has_timed_out =
                !stream.dispatcher_wakeup.wait((!has_consumers).then_some(DISPATCHER_IDLE_TIMEOUT));
            continue;
        }
        for read in batch.take_reads() {
            read.start(stream);
        }
        batch.send_deliveries();
    }
}
