//! A consumer: the link from a queue's dispatcher to a channel.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::consumer_arguments::{ConsumerArguments, parse_stream_options, reject_stream_arguments};
use super::deliveries::{AckTracking, ChannelDeliveries, DeliveryOrigin};
use crate::broker::error::{ChannelError, Result};
use crate::broker::session_context::WaitList;
use crate::broker::sink::{Recipient, StartedConsumer};
use crate::model::{ConnectionInfo, ConsumeSpec, ConsumerInfo, argument};
use crate::queue::{ConsumerId, ConsumerOptions, Delivery, DeliverySink, Queue, QueueRef, Stream};

/// The bytes of `memory_limit` for each unacked delivery of one consumer. A delivery takes up to about
/// 128 bytes, unacked or requeued, so a consumer's share is an eighth of the limit.
const MEMORY_LIMIT_BYTES_PER_UNACKED: u64 = 1024;

/// A channel's consumers, by tag. It is locked after a queue and before the unacked table.
pub(super) type ConsumerTable = Mutex<HashMap<String, Arc<Consumer>>>;

pub(in crate::broker) struct Consumer {
    /// As the client requested it. For direct reply-to, `queue` is the generated queue's name.
    pub spec: ConsumeSpec,
    deliveries: Arc<ChannelDeliveries>,
    table: Weak<ConsumerTable>,
    queue: QueueRef,
    is_queue_auto_delete: bool,
    is_reply_consumer: bool,
    prefetch: AtomicU32,
    timeout_millis: Option<u64>,
    /// Its index among the delivery sources of the channel's unacked table.
    source: usize,
    id: OnceLock<ConsumerId>,
    /// Set under the unacked table's lock, so that no delivery follows.
    is_stopped: AtomicBool,
}

impl Consumer {
    /// Subscribes to `spec.queue` and adds the consumer to `table`. `on_started` is called
    /// before the first delivery, under the queue's lock.
    pub(super) fn start(
        deliveries: &Arc<ChannelDeliveries>,
        table: &Arc<ConsumerTable>,
        mut spec: ConsumeSpec,
        arguments: ConsumerArguments,
        on_started: impl FnOnce(StartedConsumer<'_>),
    ) -> Result<Arc<Self>> {
        let session = &deliveries.session;
        let is_reply_consumer = spec.queue == argument::DIRECT_REPLY_TO;
        if is_reply_consumer {
            reject_stream_arguments(&spec)?;
            spec.queue = session.vhost.create_reply_queue()?;
        }
        // Locked until the consumer has subscribed, so that the queue cannot be auto-deleted first.
        let topology = session.services.topology.read();
        let entry = session.vhost.find_readable_queue(&topology, &spec.queue)?;
        let origin = DeliveryOrigin { queue: entry.queue.clone(), consumer_id: None };
        let source = deliveries.unacked.lock().open_source(origin);
        let consumer = Arc::new(Self {
            deliveries: Arc::clone(deliveries),
            table: Arc::downgrade(table),
            queue: entry.queue.clone(),
            is_queue_auto_delete: entry.definition.spec.auto_delete,
            is_reply_consumer,
            prefetch: AtomicU32::new(spec.prefetch),
            // A timeout requeues, which a stream cannot do.
            timeout_millis: entry.queue.as_standard().and(arguments.timeout_millis),
            source,
            id: OnceLock::new(),
            is_stopped: AtomicBool::new(false),
            spec,
        });
        let subscribed = match &consumer.queue {
            QueueRef::Standard(queue) => {
                consumer.subscribe_to_queue(queue, table, arguments.priority, on_started)
            }
            QueueRef::Stream(stream) => consumer.subscribe_to_stream(stream, table, on_started),
        };
        subscribed.inspect_err(|_| consumer.stop_deliveries())?;
        Ok(consumer)
    }

    fn subscribe_to_queue(
        self: &Arc<Self>,
        queue: &Queue,
        table: &ConsumerTable,
        priority: i64,
        on_started: impl FnOnce(StartedConsumer<'_>),
    ) -> Result<()> {
        reject_stream_arguments(&self.spec)?;
        queue.update(|state| {
            let is_quorum = state.settings().is_quorum;
            let options = ConsumerOptions {
                priority,
                // RabbitMQ's quorum queues and streams ignore the flag.
                exclusive: self.spec.exclusive && !is_quorum,
                preempts_lower_priority: is_quorum,
                ..self.build_base_options()
            };
            if options.exclusive && state.settings().single_active_consumer {
                let vhost = queue.vhost.clone();
                let queue = queue.name.clone();
                return Err(ChannelError::ExclusiveWithSingleActiveConsumer { queue, vhost }.into());
            }
            let id = state.subscribe(Arc::downgrade(self) as Weak<dyn DeliverySink>, options)?;
            self.register_id(id, table);
            on_started(StartedConsumer { tag: &self.spec.tag, is_stream: false, start_offset: None });
            state.start_consumer(id);
            Ok(())
        })
    }

    fn subscribe_to_stream(
        self: &Arc<Self>,
        stream: &Stream,
        table: &ConsumerTable,
        on_started: impl FnOnce(StartedConsumer<'_>),
    ) -> Result<()> {
        let stream_options = parse_stream_options(&self.spec, self.deliveries.has_shared_prefetch())?;
        stream.update(|state| {
            let sink = Arc::downgrade(self) as Weak<dyn DeliverySink>;
            let id = state.subscribe(sink, self.build_base_options(), stream_options)?;
            self.register_id(id, table);
            let start_offset = state.get_start_offset(id);
            on_started(StartedConsumer { tag: &self.spec.tag, is_stream: true, start_offset });
            state.start_consumer(id);
            Ok(())
        })
    }

    /// The options of a consumer that has no priority and is not exclusive.
    fn build_base_options(&self) -> ConsumerOptions {
        ConsumerOptions {
            priority: 0,
            prefetch: self.deliveries.compute_effective_prefetch(self.spec.prefetch),
            max_unacked: compute_max_unacked(self.deliveries.session.services.memory_limit_bytes),
            auto_ack: self.spec.auto_ack,
            exclusive: false,
            preempts_lower_priority: false,
            max_properties_bytes: self.deliveries.session.sink.max_properties_bytes(),
        }
    }

    /// Call it under the queue's lock.
    fn register_id(self: &Arc<Self>, id: ConsumerId, table: &ConsumerTable) {
        self.id.get_or_init(|| id);
        self.deliveries.unacked.lock().origin_mut(self.source).consumer_id = Some(id);
        table.lock().insert(self.spec.tag.clone(), Arc::clone(self));
    }

    pub(super) fn set_prefetch(&self, count: u32) {
        self.prefetch.store(count, Relaxed);
        self.update_queue_prefetch();
    }

    pub(super) fn update_queue_prefetch(&self) {
        let prefetch = self.deliveries.compute_effective_prefetch(self.prefetch.load(Relaxed));
        if let Some(id) = self.id.get() {
            self.queue.set_prefetch(*id, prefetch);
        }
    }

    pub fn get_info(&self, connection: &ConnectionInfo) -> ConsumerInfo {
        let unacked = self.deliveries.unacked.lock().count_for_source(self.source) as u64;
        let queue_name = if self.is_reply_consumer { argument::DIRECT_REPLY_TO } else { &self.spec.queue };
        let id = self.id.get().copied();
        let mut hung = false;
        let (active, single_active, queue_timeout_millis, lag) = match &self.queue {
            QueueRef::Standard(queue) => queue.inspect(|state| {
                hung = id.is_some_and(|id| state.is_consumer_hung(id, state.now()));
                (
                    id.is_some_and(|id| state.scheduler().is_active(id)),
                    state.settings().single_active_consumer,
                    state.settings().consumer_timeout,
                    None,
                )
            }),
            QueueRef::Stream(stream) => stream.inspect(|state| {
                hung = id.is_some_and(|id| state.is_consumer_hung(id, state.now()));
                (
                    id.is_some_and(|id| state.is_active(id)),
                    id.is_some_and(|id| state.is_named(id)),
                    None,
                    id.and_then(|id| state.get_consumer_lag(id)),
                )
            }),
        };
        ConsumerInfo {
            connection: connection.clone(),
            channel: self.deliveries.channel_number,
            spec: ConsumeSpec {
                queue: queue_name.into(),
                prefetch: self.prefetch.load(Relaxed),
                ..self.spec.clone()
            },
            unacked,
            active,
            single_active,
            timeout: self.timeout_millis.or(queue_timeout_millis).map(Duration::from_millis),
            lag,
            hung,
        }
    }

    /// Accepts no more deliveries. The consumer remains subscribed.
    pub(super) fn stop_deliveries(&self) {
        self.stop_deliveries_then(|| ());
    }

    /// Runs `on_stopped` under the unacked table's lock, unless the consumer had already stopped.
    fn stop_deliveries_then(&self, on_stopped: impl FnOnce()) {
        let mut unacked = self.deliveries.unacked.lock();
        if !self.is_stopped.swap(true, Relaxed) {
            unacked.close_source(self.source);
            on_stopped();
        }
    }

    /// Leaves the queue, and deletes an auto-delete queue that has no other consumer.
    pub(super) fn unsubscribe(&self) {
        self.detach();
        let has_no_consumers = |queue: &Queue| queue.inspect(|state| state.scheduler().is_empty());
        if self.is_queue_auto_delete
            && let Some(queue) = self.queue.as_standard()
            && has_no_consumers(queue)
        {
            self.deliveries.session.services.queue_deleter.delete_queue_if(queue, has_no_consumers);
        }
    }

    /// Leaves the queue without deleting it.
    pub fn detach(&self) {
        if let Some(id) = self.id.get() {
            self.queue.unsubscribe(*id);
        }
        self.leave_wait_lists();
    }

    /// Call it once the queue has removed the consumer, so that it cannot be inserted again.
    fn leave_wait_lists(&self) {
        if let Some(id) = self.id.get() {
            self.deliveries.session.blocked_consumers.remove(&self.queue, *id);
            self.deliveries.prefetch_waiters.remove(&self.queue, *id);
            self.deliveries.resume_prefetch_waiter();
        }
    }

    /// Returns whether `try_acquire` succeeds. If not, the consumer is in `wait_list`.
    #[inline]
    fn acquire_or_wait(&self, wait_list: &WaitList, try_acquire: impl Fn() -> bool) -> bool {
        if try_acquire() {
            return true;
        }
        // Register before the second attempt, so that capacity freed in between is not missed.
        if let Some(id) = self.id.get() {
            wait_list.insert(&self.queue, *id);
        }
        try_acquire()
    }
}

impl DeliverySink for Consumer {
    fn consumer_tag(&self) -> &str {
        &self.spec.tag
    }

    fn reserve(&self) -> bool {
        let deliveries = &*self.deliveries;
        let ChannelDeliveries { session, prefetch_waiters, .. } = deliveries;
        !self.is_stopped.load(Relaxed)
            && self.acquire_or_wait(&session.blocked_consumers, || session.sink.has_capacity())
            && (self.spec.auto_ack
                || self.acquire_or_wait(prefetch_waiters, || deliveries.try_reserve_shared_prefetch()))
    }

    fn complete_offer(&self) {
        self.deliveries.resume_prefetch_waiter();
    }

    fn unreserve(&self, count: usize) {
        if !self.spec.auto_ack {
            self.deliveries.release_shared_prefetch(count);
        }
    }

    fn deliver(&self, batch: &[Delivery], queue_timeout_millis: Option<u64>) -> bool {
        let mut unacked = self.deliveries.unacked.lock();
        if self.is_stopped.load(Relaxed) {
            return false;
        }
        let timeout_millis = self.timeout_millis.or(queue_timeout_millis);
        let tracking = (!self.spec.auto_ack).then_some(AckTracking { source: self.source, timeout_millis });
        self.deliveries.send_deliveries(&mut unacked, Recipient::Consumer(&self.spec.tag), batch, tracking);
        true
    }

    fn reject_oversized(&self, properties_bytes: usize) {
        self.stop_deliveries_then(|| {
            let error = self.deliveries.build_oversized_error(self.queue.name(), properties_bytes);
            self.deliveries.failure.lock().get_or_insert(error);
            self.deliveries.session.sink.notify_channel_failure();
        });
    }

    fn flush(&self) {
        self.deliveries.session.sink.flush();
    }

    fn cancel(&self, reason: &str) {
        self.leave_wait_lists();
        // A channel that has been dropped has already stopped its consumers.
        let Some(table) = self.table.upgrade() else { return };
        let mut consumers = table.lock();
        if consumers.get(&self.spec.tag).is_some_and(|existing| std::ptr::eq(&**existing, self)) {
            consumers.remove(&self.spec.tag);
        }
        self.stop_deliveries_then(|| {
            let ChannelDeliveries { session, channel_number, .. } = &*self.deliveries;
            session.sink.notify_consumer_cancelled(*channel_number, &self.spec.tag, reason);
        });
        drop(consumers);
        self.flush();
    }
}

/// It is never less than the largest prefetch of AMQP.
fn compute_max_unacked(memory_limit_bytes: u64) -> u32 {
    u32::try_from(memory_limit_bytes / MEMORY_LIMIT_BYTES_PER_UNACKED)
        .unwrap_or(u32::MAX)
        .max(u16::MAX.into())
}
