//! The deliveries and reads that a stream's dispatcher plans under one hold of the lock, and performs after it.

use std::sync::Arc;

use super::chunk_cache::Chunk;
use super::consumer::{Cursor, StreamConsumer};
use super::reader::StreamRead;
use super::state::{ReadKey, StreamState};
use crate::model::{Outcome, fit_properties};
use crate::queue::consumer::DeliverySink;
use crate::queue::delivery::{Delivery, DeliveryHandle};
use crate::queue::dispatch_batch::{MAX_BATCH_BYTES, MAX_BATCH_MESSAGES};
use crate::queue::scheduler::ConsumerId;
use crate::store::Position;
use crate::threads::Timestamp;

/// Limits the threads of the blocking pool that one stream occupies.
const MAX_CONCURRENT_READS: usize = 16;
/// Further reads that only the newest segment may use, so that cold consumers cannot delay caught-up ones.
const RESERVED_TAIL_READS: usize = 16;
const MAX_SPARE_BUFFERS: usize = 4;

/// What the memory budget permits for new chunks.
#[derive(Clone, Copy)]
pub(super) struct ReadLimits {
    pub max_chunk_bytes: usize,
    pub may_read_ahead: bool,
}

/// One consumer's part of a batch.
struct ConsumerBatch {
    consumer_id: ConsumerId,
    sink: Arc<dyn DeliverySink>,
    deliveries: Vec<Delivery>,
    /// The size of the next message's properties, if the consumer cannot receive it.
    oversized_properties_bytes: Option<usize>,
}

/// Reused for every batch. The call order is `assign_messages`, `take_reads`, `send_deliveries`, `release_declined`.
#[derive(Default)]
pub(super) struct DispatchBatch {
    consumer_batches: Vec<ConsumerBatch>,
    offered_sinks: Vec<Arc<dyn DeliverySink>>,
    reads: Vec<StreamRead>,
    /// The messages that were examined, including those that a filter skipped.
    scanned_count: usize,
    delivered_bytes: usize,
    /// Buffers that are kept to avoid allocations.
    ready_consumers: Vec<ConsumerId>,
    spare_deliveries: Vec<Vec<Delivery>>,
}

impl DispatchBatch {
    /// Serves the consumers round-robin, each from its own cursor, until the batch is full.
    pub fn assign_messages(&mut self, state: &mut StreamState, limits: ReadLimits, now: Timestamp) {
        self.offered_sinks.append(&mut state.pending_offers);
        if state.settings().is_paused || state.corruption().is_some() {
            return;
        }
        let mut ready_consumers = std::mem::take(&mut self.ready_consumers);
        ready_consumers.extend(state.consumers.iter_ready(state.durable_end));
        for consumer_id in ready_consumers.drain(..) {
            if self.is_full() || self.reads.len() >= MAX_CONCURRENT_READS {
                break;
            }
            let previous_counts = (self.scanned_count, self.reads.len());
            self.serve_consumer(state, consumer_id, limits, now);
            if previous_counts != (self.scanned_count, self.reads.len()) {
                state.consumers.last_served = Some(consumer_id);
            }
        }
        self.ready_consumers = ready_consumers;
    }

    /// Whether [`Self::assign_messages`] found nothing to do.
    pub fn is_empty(&self) -> bool {
        self.consumer_batches.is_empty() && self.reads.is_empty() && self.offered_sinks.is_empty()
    }

    pub fn take_reads(&mut self) -> Vec<StreamRead> {
        std::mem::take(&mut self.reads)
    }

    /// Passes the deliveries to their sinks, and flushes those. Call it under no lock.
    pub fn send_deliveries(&mut self) {
        for batch in &mut self.consumer_batches {
            if batch.deliveries.is_empty() || batch.sink.deliver(&batch.deliveries, None) {
                batch.deliveries.clear();
            } else {
                batch.sink.unreserve(batch.deliveries.len());
            }
            if let Some(properties_bytes) = batch.oversized_properties_bytes {
                batch.sink.reject_oversized(properties_bytes);
            }
        }
        for sink in self.offered_sinks.drain(..) {
            sink.complete_offer();
        }
        for batch in &self.consumer_batches {
            batch.sink.flush();
        }
    }

    /// Releases the deliveries that a sink declined, and empties the batch.
    pub fn release_declined(&mut self, state: &mut StreamState, now: Timestamp) {
        for ConsumerBatch { consumer_id, mut deliveries, .. } in self.consumer_batches.drain(..) {
            if !deliveries.is_empty() {
                state.settle(
                    consumer_id,
                    deliveries.drain(..).map(|delivery| delivery.handle),
                    Outcome::Release,
                    now,
                );
            }
            if self.spare_deliveries.len() < MAX_SPARE_BUFFERS {
                self.spare_deliveries.push(deliveries);
            }
        }
        self.scanned_count = 0;
        self.delivered_bytes = 0;
    }

    fn is_full(&self) -> bool {
        self.scanned_count >= MAX_BATCH_MESSAGES || self.delivered_bytes >= MAX_BATCH_BYTES
    }

    fn serve_consumer(
        &mut self,
        state: &mut StreamState,
        consumer_id: ConsumerId,
        limits: ReadLimits,
        now: Timestamp,
    ) {
        let Some(consumer) = state.consumers.get_mut(consumer_id) else { return };
        let cursor = match consumer.cursor {
            Cursor::At(position) => position,
            Cursor::Seeking(time) => {
                if state.active_reads.len() < MAX_CONCURRENT_READS
                    && state.active_reads.insert(ReadKey::Seek(consumer_id))
                {
                    self.reads.push(StreamRead::Seek { consumer_id, seek: state.log.plan_time_seek(time) });
                }
                return;
            }
        };
        let Some(chunk) = state.chunks.use_chunk(cursor, now) else {
            if state.log.find_stream_position(cursor) < state.durable_end {
                self.plan_chunk_read(state, cursor, limits);
            } else {
                // A repair has removed the remaining messages.
                state.set_cursor(consumer_id, state.durable_end);
            }
            return;
        };
        let Some(sink) = consumer.sink.upgrade() else { return };
        let deliveries = self.spare_deliveries.pop().unwrap_or_default();
        let mut batch = ConsumerBatch { consumer_id, sink, deliveries, oversized_properties_bytes: None };
        if consumer.unacked_count() == 0 {
            consumer.idle_since = now;
        }
        let next_cursor = self.assign_from_chunk(&mut batch, consumer, chunk, cursor, state.durable_end);
        let chunk_end = chunk.range.end;
        state.meter.counters_mut().delivered += batch.deliveries.len() as u64;
        state.meter.counters_mut().add_consumer_deliveries(batch.deliveries.len(), consumer.options.auto_ack);
        state.last_active = now;
        state.set_cursor(consumer_id, next_cursor);
        self.consumer_batches.push(batch);
        if limits.may_read_ahead
            && chunk_end < state.log.get_stream_tail_start()
            && state.chunks.use_chunk(chunk_end, now).is_none()
        {
            self.plan_chunk_read(state, chunk_end, limits);
        }
    }

    /// Returns the consumer's next cursor.
    fn assign_from_chunk(
        &mut self,
        batch: &mut ConsumerBatch,
        consumer: &mut StreamConsumer,
        chunk: &Chunk,
        cursor: Position,
        durable_end: Position,
    ) -> Position {
        let max_count = consumer.compute_credit().min(consumer.options.max_batch_size());
        for (position, envelope) in chunk.get_messages_from(cursor) {
            if *position >= durable_end || batch.deliveries.len() == max_count || self.is_full() {
                return durable_end.min(*position);
            }
            self.scanned_count += 1;
            if !consumer.matches_filter(envelope) {
                continue;
            }
            let mut envelope = envelope.clone();
            if !fit_properties(&mut envelope, consumer.options.max_properties_bytes) {
                batch.oversized_properties_bytes = Some(envelope.properties().as_bytes().len());
            }
            if batch.oversized_properties_bytes.is_some() || !batch.sink.reserve() {
                consumer.is_paused = true;
                return *position;
            }
            consumer.record_delivery(*position);
            self.delivered_bytes += envelope.as_bytes().len();
            let handle = DeliveryHandle::for_stream(*position);
            batch.deliveries.push(Delivery { envelope, redelivered: false, handle });
        }
        chunk.range.end
    }

    /// Does nothing if that read is in progress, or if it needs the disk and too many others are.
    fn plan_chunk_read(&mut self, state: &mut StreamState, start: Position, limits: ReadLimits) {
        let is_in_memory = start >= state.log.get_stream_tail_start();
        let is_in_newest_segment = state.log.get_last_segment_start().is_some_and(|first| start >= first);
        let max_reads = MAX_CONCURRENT_READS + if is_in_newest_segment { RESERVED_TAIL_READS } else { 0 };
        if (is_in_memory || state.active_reads.len() < max_reads)
            && state.active_reads.insert(ReadKey::Chunk(start))
        {
            let max_bytes = limits.max_chunk_bytes;
            let plan = state.log.plan_stream_read(start, max_bytes);
            self.reads.push(StreamRead::Chunk { start, plan, max_bytes });
        }
    }
}
