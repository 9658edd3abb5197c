//! The entry point of publishing.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::enqueue::{enqueue_routed, update_queues};
use super::outcome::{PublishOptions, PublishOutcome};
use super::routed_batch::{MAX_BATCH_COPY_BYTES, RoutedBatch};
use super::router::BatchRouter;
use crate::broker::access::Principal;
use crate::broker::error::Result;
use crate::broker::metrics::BrokerMetrics;
use crate::broker::settings::Limits;
use crate::broker::topology_manager::{LiveVhost, TopologyManager, VhostLock, VhostSlot};
use crate::model::{Envelope, Error};
use crate::queue::{DISCARD_LOG_INTERVAL_MILLIS, EnqueueOrigin, SyncMode};
use crate::store::Store;
use crate::threads::{Executors, Timestamp};

thread_local! {
    /// Reused so that routing does not allocate. It keeps the capacity of the largest batch, so one for each
    /// channel would exceed the memory limit.
    static ROUTED_BATCH: RefCell<RoutedBatch> = RefCell::default();
}

/// The origin of a batch.
#[derive(Clone, Copy)]
pub(in crate::broker) struct PublishContext<'a> {
    pub principal: &'a Principal,
    pub vhost: &'a VhostLock,
    /// The direct reply-to queue of the publishing channel.
    pub reply_queue: Option<&'a str>,
}

/// Validates, routes and enqueues published messages.
pub(in crate::broker) struct Publisher {
    topology: Arc<TopologyManager>,
    store: Arc<Store>,
    metrics: Arc<BrokerMetrics>,
    executors: Arc<Executors>,
    limits: Limits,
    /// The earliest timestamp at which a dropped message is logged again.
    next_drop_log_at: AtomicU64,
}

impl Publisher {
    pub fn new(
        topology: &Arc<TopologyManager>,
        store: &Arc<Store>,
        metrics: &Arc<BrokerMetrics>,
        executors: &Arc<Executors>,
        limits: Limits,
    ) -> Self {
        Self {
            topology: Arc::clone(topology),
            store: Arc::clone(store),
            metrics: Arc::clone(metrics),
            executors: Arc::clone(executors),
            limits,
            next_drop_log_at: AtomicU64::new(0),
        }
    }

    /// Fails if the vhost no longer exists or the broker has had a fatal error.
    pub fn create_router<'a>(
        &'a self,
        topology: &'a VhostSlot,
        context: PublishContext<'a>,
    ) -> Result<BatchRouter<'a>> {
        let vhost = topology.get_vhost()?;
        self.executors.health.check()?;
        Ok(BatchRouter {
            limits: &self.limits,
            topology: &self.topology,
            vhost,
            authorizer: vhost.create_authorizer(context.principal),
            reply_queue: context.reply_queue,
            now: self.executors.now(),
            clock: self.executors.clock(),
            permitted_exchange: Cell::new(None),
        })
    }

    /// Publishes `messages` without waiting for the disk.
    pub fn publish_batch(
        &self,
        context: PublishContext<'_>,
        messages: &[Envelope],
        options: PublishOptions,
        sync_mode: SyncMode,
    ) -> PublishOutcome {
        ROUTED_BATCH
            .with_borrow_mut(|batch| self.route_and_enqueue(context, messages, options, sync_mode, batch))
    }

    /// `batch` is scratch space, and is left empty.
    fn route_and_enqueue(
        &self,
        context: PublishContext<'_>,
        messages: &[Envelope],
        options: PublishOptions,
        sync_mode: SyncMode,
        batch: &mut RoutedBatch,
    ) -> PublishOutcome {
        let topology = context.vhost.read();
        let router = match self.create_router(&topology, context) {
            Ok(router) => router,
            Err(error) => return PublishOutcome::reject_all(messages.len(), options, &error.into()),
        };
        let mut outcome = router.route_batch(messages, options, MAX_BATCH_COPY_BYTES, batch);
        let mut unroutable_indexes = Vec::new();
        let queue_indexes = batch.queues.iter().copied();
        let update = update_queues(router.vhost, &self.store, queue_indexes, sync_mode, |queues| {
            if let Some(index) = batch.find_first_deferred(queues) {
                outcome.defer_from(index, messages.len());
            }
            for message in batch.messages.iter().take_while(|message| message.index < outcome.processed_count)
            {
                let targets = &batch.queues[message.queues.clone()];
                let earlier_duplicate_count = queues.duplicate_count();
                if targets.is_empty() {
                    unroutable_indexes.push(message.index);
                } else if let Err(rejection) =
                    enqueue_routed(queues, &message.entry, targets, EnqueueOrigin::Published)
                {
                    outcome.failures.push((message.index, rejection.into()));
                } else if queues.duplicate_count() - earlier_duplicate_count == targets.len() {
                    outcome.duplicates.push(message.index);
                }
            }
        });
        outcome.commit = update.commit;
        outcome.is_congested = update.is_congested;
        self.record_received(router.vhost, messages[..outcome.processed_count].iter(), router.now);
        drop(topology);
        batch.messages.clear();
        batch.queues.clear();

        if let Some(&first_index) = unroutable_indexes.first() {
            if options.mandatory {
                self.record_returned(unroutable_indexes.len());
                let failures =
                    unroutable_indexes.iter().map(|&index| (index, unroutable_error(&messages[index])));
                outcome.failures.extend(failures);
            } else {
                self.record_dropped(context.vhost.name(), &messages[first_index], unroutable_indexes.len());
            }
        }
        outcome.failures.sort_by_key(|(index, _)| *index);
        outcome
    }

    /// Counts `messages` as published to `vhost`, whether or not a queue has accepted them.
    #[inline]
    pub fn record_received<'a>(
        &self,
        vhost: LiveVhost<'_>,
        messages: impl ExactSizeIterator<Item = &'a Envelope>,
        now: Timestamp,
    ) {
        let count = messages.len();
        self.metrics.received.add(count);
        self.metrics.message_sizes.record_batch(messages.map(|message| message.body().len()));
        vhost.history.record_publishes(now, count);
        self.topology.history().totals.record_publishes(now, count);
    }

    /// Counts `count` unroutable messages that are returned to their publisher.
    pub fn record_returned(&self, count: usize) {
        self.metrics.unroutable_returned.add(count);
    }

    /// Counts `count` unroutable messages that are dropped, and logs the route of `example` at most
    /// once per `DISCARD_LOG_INTERVAL_MILLIS`.
    pub fn record_dropped(&self, vhost: &str, example: &Envelope, count: usize) {
        let total = self.metrics.unroutable_dropped.add(count);
        let now = self.executors.now();
        let advance_if_due = |log_at| (log_at <= now.0).then_some(now.plus(DISCARD_LOG_INTERVAL_MILLIS).0);
        if self.next_drop_log_at.try_update(Relaxed, Relaxed, advance_if_due).is_ok() {
            let cause = unroutable_error(example);
            log::warn!("dropped a message in vhost {vhost:?}: {cause} ({total} dropped so far)");
        }
    }
}

fn unroutable_error(message: &Envelope) -> Error {
    Error::Unroutable {
        exchange: String::from_utf8_lossy(message.exchange()).into(),
        routing_key: String::from_utf8_lossy(message.routing_key()).into(),
    }
}
