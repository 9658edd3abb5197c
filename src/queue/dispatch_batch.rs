//! The deliveries that a dispatcher assigns under one hold of its queue's lock, and sends after it.

use std::sync::Arc;

use super::consumer::DeliverySink;
use super::delivery::Delivery;
use super::scheduler::ScheduledConsumer;
use super::state::{DequeueResult, QueueState};
use crate::model::{Outcome, fit_properties};
use crate::store::ReadPlan;
use crate::threads::Timestamp;

/// A batch ends at either limit, so that the lock is held briefly and socket buffers stay bounded.
pub(super) const MAX_BATCH_MESSAGES: usize = 2048;
pub(super) const MAX_BATCH_BYTES: usize = 256 * 1024;

/// One consumer's part of a batch.
struct ConsumerBatch {
    consumer_key: usize,
    sink: Arc<dyn DeliverySink>,
    auto_ack: bool,
    deliveries: Vec<Delivery>,
    /// How the queue itself must settle `deliveries`, once the sink has accepted or declined them.
    outcome: Option<Outcome>,
}

/// Reused for every batch. The call order is `assign_messages`, `send_deliveries`, `settle_sent`.
#[derive(Default)]
pub(super) struct DispatchBatch {
    consumer_batches: Vec<ConsumerBatch>,
    /// An empty buffer, kept to avoid an allocation.
    spare_deliveries: Option<Vec<Delivery>>,
    /// A sink that reserved capacity for a message that was then not delivered.
    unused_reservation: Option<Arc<dyn DeliverySink>>,
    /// The sinks whose offers this batch completes.
    offered_sinks: Vec<Arc<dyn DeliverySink>>,
    /// The read that is needed before the next message can be dequeued.
    read_plan: Option<ReadPlan>,
    /// A consumer that cannot receive the next message, and the size of that message's properties.
    oversized: Option<(Arc<dyn DeliverySink>, usize)>,
}

impl DispatchBatch {
    /// Assigns messages to consumers round-robin, while there are both messages and credit.
    pub fn assign_messages(&mut self, state: &mut QueueState, now: Timestamp) {
        let mut batch_bytes = 0;
        let mut undeliverable = None;
        for _ in 0..MAX_BATCH_MESSAGES {
            if batch_bytes >= MAX_BATCH_BYTES || !state.has_deliverable() {
                break;
            }
            let Some((key, consumer)) = state.scheduler_mut().next_consumer() else { break };
            let options = consumer.options;
            let Some(index) = self.reserve_delivery(key, consumer) else {
                state.scheduler_mut().pause(key);
                continue;
            };
            let batch = &mut self.consumer_batches[index];
            let mut result = state.dequeue(now);
            let is_deliverable = match &mut result {
                DequeueResult::Message(delivery) => {
                    fit_properties(&mut delivery.envelope, options.max_properties_bytes)
                }
                DequeueResult::Uncached(_) | DequeueResult::Empty => false,
            };
            match result {
                DequeueResult::Message(delivery) if is_deliverable => {
                    batch_bytes += delivery.envelope.as_bytes().len();
                    batch.deliveries.push(delivery);
                    state.scheduler_mut().record_delivery(key);
                    if !options.auto_ack {
                        state.update_unacked_limit();
                    }
                    if batch.deliveries.len() >= options.max_batch_size() {
                        break;
                    }
                    continue;
                }
                DequeueResult::Message(delivery) => {
                    let properties_bytes = delivery.envelope.properties().as_bytes().len();
                    self.oversized = Some((Arc::clone(&batch.sink), properties_bytes));
                    undeliverable = Some(delivery.handle);
                    state.scheduler_mut().pause(key);
                }
                DequeueResult::Uncached(position) => self.read_plan = Some(state.plan_read(position)),
                DequeueResult::Empty => {}
            }
            self.unused_reservation = Some(Arc::clone(&batch.sink));
            break;
        }
        for batch in &self.consumer_batches {
            state.scheduler_mut().end_batch(batch.consumer_key, now);
            state.meter_mut().counters_mut().add_consumer_deliveries(batch.deliveries.len(), batch.auto_ack);
        }
        state.scheduler_mut().take_pending_offers(&mut self.offered_sinks);
        state.scheduler_mut().start_next_pending();
        if let Some(handle) = undeliverable {
            state.settle([handle], Outcome::Release, now);
        }
    }

    /// Passes the deliveries to their sinks. Call it under no lock.
    pub fn send_deliveries(&mut self, consumer_timeout: Option<u64>) {
        if let Some(sink) = self.unused_reservation.take() {
            sink.unreserve(1);
        }
        for batch in self.consumer_batches.iter_mut().filter(|batch| !batch.deliveries.is_empty()) {
            if batch.sink.deliver(&batch.deliveries, consumer_timeout) {
                batch.outcome = batch.auto_ack.then_some(Outcome::Ack);
            } else {
                batch.sink.unreserve(batch.deliveries.len());
                batch.outcome = Some(Outcome::Release);
            }
            if batch.outcome.is_none() {
                batch.deliveries.clear();
            }
        }
        while let Some(sink) = self.offered_sinks.pop() {
            sink.complete_offer();
        }
        if let Some((sink, properties_bytes)) = self.oversized.take() {
            sink.reject_oversized(properties_bytes);
        }
    }

    /// The sinks that must be flushed after [`Self::send_deliveries`].
    pub fn sinks(&self) -> impl Iterator<Item = &Arc<dyn DeliverySink>> {
        self.consumer_batches.iter().map(|batch| &batch.sink)
    }

    pub fn take_read_plan(&mut self) -> Option<ReadPlan> {
        self.read_plan.take()
    }

    /// Acks the auto-ack deliveries, releases those that a sink declined, and empties the batch.
    pub fn settle_sent(&mut self, state: &mut QueueState, now: Timestamp) {
        for ConsumerBatch { mut deliveries, outcome, .. } in self.consumer_batches.drain(..) {
            if let Some(outcome) = outcome {
                state.settle(deliveries.drain(..).map(|delivery| delivery.handle), outcome, now);
            }
            self.spare_deliveries.get_or_insert(deliveries);
        }
    }

    /// Reserves capacity for one delivery to `consumer`, and returns the index of its part of the batch.
    /// `None` if its sink is full or has been dropped.
    #[inline]
    fn reserve_delivery(&mut self, consumer_key: usize, consumer: &mut ScheduledConsumer) -> Option<usize> {
        if let Some(index) = consumer.batch_index {
            return self.consumer_batches[index].sink.reserve().then_some(index);
        }
        let sink = consumer.sink.upgrade()?;
        if !sink.reserve() {
            return None;
        }
        consumer.batch_index = Some(self.consumer_batches.len());
        self.consumer_batches.push(ConsumerBatch {
            consumer_key,
            sink,
            auto_ack: consumer.options.auto_ack,
            deliveries: self.spare_deliveries.take().unwrap_or_default(),
            outcome: None,
        });
        consumer.batch_index
    }
}
