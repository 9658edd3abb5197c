//! A channel's deliveries, from the assignment of their tags to their settlement in the queue.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::unacked::{MAX_RETAINED_CAPACITY, SettleCause, SettledBatch, SettledRun, UnackedDeliveries};
use crate::broker::error::{ChannelError, Result};
use crate::broker::session_context::{SessionContext, WaitList};
use crate::broker::sink::Recipient;
use crate::memory::MemoryCategory;
use crate::model::{Outcome, fit_properties};
use crate::queue::{
    ConsumerId, Delivery, DeliveryHandle, DequeueResult, LockedQueue, Queue, QueueGuard, QueueRef,
};
use crate::threads::{BackgroundTask, Pending};

/// A channel with fewer unacked deliveries can get from a queue that has too many. Their memory is part of
/// a channel's fixed cost.
const MIN_UNACKED_GETS: usize = 16;

pub(super) type UnackedTable = UnackedDeliveries<DeliveryHandle, DeliveryOrigin>;
pub(super) type SettledDeliveries = SettledBatch<DeliveryHandle, DeliveryOrigin>;

#[derive(Clone)]
pub(super) struct DeliveryOrigin {
    pub queue: QueueRef,
    /// `None` for a get.
    pub consumer_id: Option<ConsumerId>,
}

/// How deliveries that are not auto-acked are recorded.
#[derive(Clone, Copy)]
pub(super) struct AckTracking {
    /// The index of their source in the unacked table.
    pub source: usize,
    pub timeout_millis: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct GetRequest {
    pub id: u64,
    pub auto_ack: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GetStatus {
    Sent,
    /// The queue was empty, or the channel closed while the message was read from disk.
    NotSent,
}

/// Shared with the queues' dispatchers and the timer.
pub(super) struct ChannelDeliveries {
    pub session: Arc<SessionContext>,
    pub channel_number: u32,
    /// A delivery receives its tag, is recorded and enters the sink under this one lock. Otherwise
    /// tag 6 could be sent before tag 5, and an ack with `multiple` would settle an unseen message.
    pub unacked: Mutex<UnackedTable>,
    pub ack_timeout_task: BackgroundTask,
    /// Why the connection must close the channel.
    pub failure: Mutex<Option<ChannelError>>,
    /// Consumers that are paused until the shared prefetch has capacity.
    pub prefetch_waiters: WaitList,
    /// The limit for all consumers together, or zero.
    shared_prefetch: AtomicUsize,
    /// The consumers' reserved and unacked deliveries.
    shared_prefetch_used: AtomicUsize,
}

impl ChannelDeliveries {
    pub fn new(session: &Arc<SessionContext>, channel_number: u32) -> Arc<Self> {
        let executors = &session.services.executors;
        let deliveries = Arc::new(Self {
            session: Arc::clone(session),
            channel_number,
            unacked: Mutex::new(UnackedTable::new()),
            ack_timeout_task: BackgroundTask::unbound(&executors.timer, &executors.workers),
            failure: Mutex::default(),
            prefetch_waiters: WaitList::default(),
            shared_prefetch: AtomicUsize::new(0),
            shared_prefetch_used: AtomicUsize::new(0),
        });
        deliveries.ack_timeout_task.bind(&deliveries, Self::requeue_timed_out);
        deliveries
    }

    /// Assigns tags to `deliveries` and appends them to the sink. `tracking` is `None` for auto-ack.
    pub fn send_deliveries(
        &self,
        unacked: &mut UnackedTable,
        recipient: Recipient<'_>,
        deliveries: &[Delivery],
        tracking: Option<AckTracking>,
    ) {
        let first_tag = unacked.allocate_tags(deliveries.len());
        if let Some(AckTracking { source, timeout_millis }) = tracking {
            let deadline = timeout_millis.map(|millis| self.session.services.executors.now().after(millis));
            let handles = deliveries.iter().map(|delivery| delivery.handle);
            unacked.record_deliveries(source, first_tag, handles, deadline);
            if let Some(deadline) = deadline {
                self.ack_timeout_task.request_at(deadline);
            }
        }
        self.session.sink.send_deliveries(self.channel_number, recipient, first_tag, deliveries);
    }

    /// Dequeues one message and sends it. It blocks only for an uncached message or for output memory.
    pub fn get_message(
        self: &Arc<Self>,
        queue: Arc<Queue>,
        request: GetRequest,
    ) -> Result<Pending<GetStatus>> {
        let is_accumulating = !request.auto_ack && self.unacked.lock().len() >= MIN_UNACKED_GETS;
        if self.session.services.memory_budget.account(MemoryCategory::Output).is_exhausted() {
            return Ok(self.defer_get(queue, request));
        }
        let (result, remaining) = queue.update(|state| {
            if is_accumulating && state.is_unacked_limited() {
                state.renew_lease();
                return (state.check_available().map(|()| DequeueResult::Empty), 0);
            }
            (state.dequeue_one(request.auto_ack), state.depth().ready)
        });
        let dequeued = match result? {
            DequeueResult::Message(delivery) => Some((delivery, remaining)),
            DequeueResult::Empty => None,
            DequeueResult::Uncached(_) => return Ok(self.defer_get(queue, request)),
        };
        self.complete_get(&queue, dequeued, request).map(Pending::Ready)
    }

    fn defer_get(self: &Arc<Self>, queue: Arc<Queue>, request: GetRequest) -> Pending<GetStatus> {
        let deliveries = Arc::clone(self);
        Pending::blocking(move || {
            let session = &deliveries.session;
            let mut reservation =
                session.services.memory_budget.create_reservation(MemoryCategory::SegmentReads);
            let dequeued = queue.dequeue_blocking(request.auto_ack, &mut reservation)?;
            Ok(deliveries.complete_get(&queue, dequeued, request)?)
        })
    }

    /// `dequeued` has the message, and the number of ready messages that remain.
    fn complete_get(
        &self,
        queue: &Arc<Queue>,
        dequeued: Option<(Delivery, u64)>,
        request: GetRequest,
    ) -> Result<GetStatus> {
        let Some((mut delivery, remaining)) = dequeued else {
            self.session.services.metrics.get_empty.add(1);
            return Ok(GetStatus::NotSent);
        };
        let handle = delivery.handle;
        if !fit_properties(&mut delivery.envelope, self.session.sink.max_properties_bytes()) {
            let properties_bytes = delivery.envelope.properties().as_bytes().len();
            queue.update(|state| state.settle_deliveries([handle], Outcome::Release));
            return Err(self.build_oversized_error(&queue.name, properties_bytes).into());
        }
        let timeout_millis = queue.inspect(|state| state.settings().consumer_timeout);
        let mut unacked = self.unacked.lock();
        let is_open = !unacked.is_closed;
        if is_open {
            let recipient = Recipient::Get { request_id: request.id, remaining };
            if request.auto_ack {
                self.send_deliveries(&mut unacked, recipient, &[delivery], None);
            } else {
                let source = unacked.open_source(DeliveryOrigin {
                    queue: QueueRef::Standard(Arc::clone(queue)),
                    consumer_id: None,
                });
                let tracking = AckTracking { source, timeout_millis };
                self.send_deliveries(&mut unacked, recipient, &[delivery], Some(tracking));
                unacked.close_source(source);
            }
        }
        drop(unacked);
        if request.auto_ack || !is_open {
            queue.update(|state| {
                state.settle_deliveries([handle], if is_open { Outcome::Ack } else { Outcome::Release })
            });
            self.session.record_write();
        }
        Ok(if is_open { GetStatus::Sent } else { GetStatus::NotSent })
    }

    pub fn build_oversized_error(&self, queue_name: &str, properties_bytes: usize) -> ChannelError {
        ChannelError::PropertiesTooLarge {
            properties_bytes,
            max_properties_bytes: self.session.sink.max_properties_bytes(),
            queue: queue_name.to_owned(),
        }
    }

    /// Settles the deliveries in their queues, locking each queue once, and empties `settled`.
    pub fn apply_settlements(&self, settled: &mut SettledDeliveries) {
        if settled.runs.is_empty() {
            return;
        }
        settled.runs.sort_by_key(|run| run.origin.queue.id());
        for runs in
            settled.runs.chunk_by(|previous, next| previous.origin.queue.id() == next.origin.queue.id())
        {
            match &runs[0].origin.queue {
                QueueRef::Standard(queue) => queue.update(|state| {
                    for run in runs {
                        settle_run(LockedQueue::Standard(state), run, settled);
                    }
                }),
                QueueRef::Stream(stream) => stream.update(|state| {
                    for run in runs {
                        settle_run(LockedQueue::Stream(state), run, settled);
                    }
                }),
            }
        }
        self.session.record_write();
        self.release_shared_prefetch(count_consumer_deliveries(settled));
        settled.runs.clear();
        settled.handles.clear();
        settled.failures.clear();
        settled.runs.shrink_to(MAX_RETAINED_CAPACITY);
        settled.handles.shrink_to(MAX_RETAINED_CAPACITY);
    }

    pub fn set_shared_prefetch(&self, count: u32) {
        self.shared_prefetch.store(count as usize, SeqCst);
    }

    pub fn has_shared_prefetch(&self) -> bool {
        self.shared_prefetch.load(SeqCst) != 0
    }

    /// The lower of a consumer's prefetch and the shared one. A queue's length limit exempts as many
    /// messages as its consumers have credit for, so the queue must account for both.
    pub fn compute_effective_prefetch(&self, consumer_prefetch: u32) -> u32 {
        let limits = [consumer_prefetch, self.shared_prefetch.load(SeqCst) as u32];
        limits.into_iter().filter(|limit| *limit > 0).min().unwrap_or(0)
    }

    #[inline]
    pub fn try_reserve_shared_prefetch(&self) -> bool {
        let limit = self.shared_prefetch.load(SeqCst);
        let increment = |used| (limit == 0 || used < limit).then_some(used + 1);
        self.shared_prefetch_used.try_update(SeqCst, SeqCst, increment).is_ok()
    }

    pub fn release_shared_prefetch(&self, count: usize) {
        self.shared_prefetch_used.fetch_sub(count, SeqCst);
        self.resume_prefetch_waiter();
    }

    /// Resumes one waiting consumer if the shared prefetch has capacity. That consumer may not use all
    /// of it, so it calls this again when its offer completes or it leaves its queue.
    pub fn resume_prefetch_waiter(&self) {
        let limit = self.shared_prefetch.load(SeqCst);
        if limit != 0 && self.shared_prefetch_used.load(SeqCst) < limit {
            self.prefetch_waiters.resume_next();
        }
    }

    fn requeue_timed_out(self: &Arc<Self>) {
        let mut unacked = self.unacked.lock();
        let mut settled = unacked.remove_timed_out(self.session.services.executors.now());
        self.ack_timeout_task.request_at(unacked.next_deadline());
        drop(unacked);
        for run in &settled.runs {
            if let Some(queue) = run.origin.queue.as_standard() {
                self.record_timeouts(queue, run.handles.len());
            }
        }
        self.apply_settlements(&mut settled);
    }

    /// Counts timed-out deliveries, and logs them at a limited rate for each queue.
    fn record_timeouts(&self, queue: &Arc<Queue>, count: usize) {
        let Some(total) = queue.update(|state| state.add_consumer_timeouts(count)) else { return };
        log::warn!(
            "queue {:?} in vhost {:?}: requeued a delivery that connection {:?} did not settle within its \
             consumer timeout ({total} so far)",
            queue.name,
            queue.vhost,
            self.session.name
        );
    }
}

/// `run` is one of the runs of `settled`.
#[inline]
pub(super) fn settle_run(
    queue: LockedQueue<'_, '_>,
    run: &SettledRun<DeliveryOrigin>,
    settled: &SettledDeliveries,
) {
    match queue {
        LockedQueue::Standard(state) => settle_standard_run(state, run, settled),
        LockedQueue::Stream(state) => {
            // A stream has no gets, and stores no error texts.
            if let Some(id) = run.origin.consumer_id {
                let now = state.now();
                state.settle(id, settled.handles[run.handles.clone()].iter().copied(), run.outcome, now);
            }
        }
    }
}

fn settle_standard_run(
    state: &mut QueueGuard<'_>,
    run: &SettledRun<DeliveryOrigin>,
    settled: &SettledDeliveries,
) {
    let mut start = run.handles.start;
    for (&index, failure) in settled.failures.range(run.handles.clone()) {
        state.settle_deliveries(settled.handles[start..index].iter().copied(), run.outcome);
        let now = state.now();
        state.fail_delivery(settled.handles[index], failure, now);
        start = index + 1;
    }
    state.settle_deliveries(settled.handles[start..run.handles.end].iter().copied(), run.outcome);
    if run.outcome == Outcome::Ack {
        state.count_acks(run.handles.len());
    }
    if let Some(id) = run.origin.consumer_id {
        match run.cause {
            SettleCause::Settlement => state.record_settlement(id, run.handles.len(), run.outcome),
            SettleCause::Timeout => state.record_timeout(id, run.handles.len()),
        }
    }
}

/// The number of deliveries that went to consumers instead of gets.
pub(super) fn count_consumer_deliveries(settled: &SettledDeliveries) -> usize {
    settled.runs.iter().filter(|run| run.origin.consumer_id.is_some()).map(|run| run.handles.len()).sum()
}
