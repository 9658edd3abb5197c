//! Executes the reads that a stream's dispatcher plans. Those that need the disk run on the blocking pool, so they
//! delay no other consumer.

use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::chunk_cache::Chunk;
use super::state::ReadKey;
use crate::memory::MemoryCategory;
use crate::queue::error::QueueError;
use crate::queue::read_memory::reserve_buffers;
use crate::queue::scheduler::ConsumerId;
use crate::store::{Position, ReadPlan, TimeSeek};

/// The delay after a read that failed because threads, file descriptors or memory ran out.
const READ_RETRY_MILLIS: u64 = 250;

pub(super) enum StreamRead {
    Chunk { start: Position, plan: ReadPlan, max_bytes: usize },
    Seek { consumer_id: ConsumerId, seek: TimeSeek },
}

enum ReadResult {
    Chunk(Option<Chunk>),
    Seek(ConsumerId, Position),
}

impl StreamRead {
    pub fn get_key(&self) -> ReadKey {
        match self {
            Self::Chunk { start, .. } => ReadKey::Chunk(*start),
            Self::Seek { consumer_id, .. } => ReadKey::Seek(*consumer_id),
        }
    }

    /// Runs a read from memory on this thread, and any other in the background. Call it under no lock.
    pub fn start(self, stream: &Arc<Stream>) {
        if matches!(&self, Self::Chunk { plan, .. } if plan.is_in_memory()) {
            return self.run(stream);
        }
        let key = self.get_key();
        let job_stream = Arc::clone(stream);
        if stream.services.executors.blocking_pool.submit(move || self.run(&job_stream)).is_err() {
            stream.update(|state| state.active_reads.remove(&key));
            stream.maintenance_task.request_in(READ_RETRY_MILLIS);
        }
    }

    fn run(self, stream: &Stream) {
        let key = self.get_key();
        let mut reservation = stream.memory_budget().create_reservation(MemoryCategory::SegmentReads);
        let result = stream.check_read(self.execute(&mut reserve_buffers(&mut reservation, 0)));
        if let Err(error @ QueueError::Store(_)) = &result {
            reservation.resize(0);
            log::warn!("stream {:?}: {error}; trying again in {READ_RETRY_MILLIS} ms", stream.name);
            std::thread::sleep(Duration::from_millis(READ_RETRY_MILLIS));
        }
        let is_memory_low = stream.services.store.flow_control.is_read_ahead_full();
        stream.update(|state| {
            let now = state.now();
            match result {
                Ok(ReadResult::Chunk(Some(chunk))) => state.insert_chunk(chunk, is_memory_low, now),
                Ok(ReadResult::Seek(consumer_id, position)) => state.set_cursor(consumer_id, position),
                Ok(ReadResult::Chunk(None)) | Err(_) => {}
            }
            state.active_reads.remove(&key);
            state.schedule_cleanup(now);
            state.needs_dispatch = true;
        });
    }

    fn execute(self, reserve: &mut dyn FnMut(usize) -> bool) -> crate::model::Result<ReadResult> {
        Ok(match self {
            Self::Chunk { start, plan, max_bytes } => {
                ReadResult::Chunk(Chunk::from_entries(start, &plan.read_reserved(max_bytes, reserve)?))
            }
            Self::Seek { consumer_id, seek } => ReadResult::Seek(consumer_id, seek.find_position(reserve)?),
        })
    }
}
