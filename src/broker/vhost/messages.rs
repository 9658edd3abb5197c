//! Operations on messages that need no channel: purge, peek, delete, redrive, get and single publishes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Vhost;
use crate::broker::access::{AccessKind, AuditRecord};
use crate::broker::error::{BrokerError, Result};
use crate::broker::mover::run_after_dead_letters;
use crate::broker::publish::{FULL_INDEX_REASON, PublishOptions};
use crate::broker::stall::WaitTracker;
use crate::broker::topology::{QueueKind, RouteScratch};
use crate::memory::MemoryCategory;
use crate::model::{
    Entity, Envelope, MessageFilter, Outcome, PeekPage, PeekSpec, Redriven, Removal, Selection,
};
use crate::queue::{Delivery, IdSet, Queue, QueueRef, SyncMode};
use crate::store::{FlowStatus, PublisherKind, Store};
use crate::threads::Pending;

/// The upper bound of [`Vhost::max_take_bytes`].
const MAX_TAKE_BYTES: usize = 64 * 1024 * 1024;
/// How long [`Vhost::publish_message`] waits for a disk that lags.
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(10);

impl Vhost {
    /// Removes all but the unacked messages, and returns their number.
    pub fn purge_queue(&self, name: &str) -> Result<Pending<u64>> {
        let queue = self.get_standard_queue(name, "queue.purge")?;
        let vhost = self.clone();
        run_after_dead_letters(Arc::clone(&queue), move || {
            let count = queue.update(|state| state.check_available().map(|()| state.purge()))?;
            vhost.audit_removal("purge_queue", &queue, count);
            Ok(after_removals_synced(&vhost.services.store, &queue, count))
        })
    }

    /// With a filter, the page may be incomplete: see [`PeekSpec::continue_after`].
    pub fn peek_messages(&self, queue: &str, spec: PeekSpec) -> Result<Pending<PeekPage>> {
        spec.filter.validate()?;
        let queue = self.get_readable_queue(queue)?;
        Ok(Pending::blocking(move || Ok(queue.peek(&spec)?)))
    }

    pub fn delete_messages(&self, queue: &str, selection: Selection) -> Result<Pending<u64>> {
        Ok(self.start_delete(queue, selection.into_filter())?.map(|removal| removal.removed))
    }

    pub fn delete_matching(&self, queue: &str, filter: MessageFilter) -> Result<Pending<Removal>> {
        filter.validate_for_removal()?;
        self.start_delete(queue, filter)
    }

    /// An empty `filter` selects every message.
    fn start_delete(&self, queue: &str, filter: MessageFilter) -> Result<Pending<Removal>> {
        let queue = self.get_standard_queue(queue, "deleting messages")?;
        let vhost = self.clone();
        Ok(Pending::blocking(move || {
            let mut removal = Removal::default();
            let mut missing_ids = IdSet::new(&filter);
            let result = queue.browse().visit_matching(&filter, |entries| {
                let mut deleted = Vec::with_capacity(entries.len());
                queue.update(|state| {
                    state.check_available()?;
                    for (position, entry) in entries {
                        if state.can_remove(position) {
                            state.remove(position, &entry);
                            deleted.push((position, entry));
                        }
                    }
                    Result::<()>::Ok(())
                })?;
                removal.removed += deleted.len() as u64;
                missing_ids.remove_entries(&deleted);
                Result::<()>::Ok(())
            });
            // Also after an error, which leaves the earlier batches deleted.
            vhost.audit_removal("delete_messages", &queue, removal.removed);
            result?;
            removal.missing_ids = missing_ids.into_remaining();
            after_removals_synced(&vhost.services.store, &queue, removal).wait()
        }))
    }

    /// Moves dead letters back to the queues that dead-lettered them.
    pub fn redrive_messages(&self, queue: &str, selection: Selection) -> Result<Pending<Redriven>> {
        let pending = self.start_redrive(queue, selection.into_filter())?;
        Ok(pending.map(|removal| Redriven { moved: removal.removed, skipped: removal.skipped }))
    }

    pub fn redrive_matching(&self, queue: &str, filter: MessageFilter) -> Result<Pending<Removal>> {
        filter.validate_for_removal()?;
        self.start_redrive(queue, filter)
    }

    /// An empty `filter` selects every message.
    fn start_redrive(&self, queue: &str, filter: MessageFilter) -> Result<Pending<Removal>> {
        // A publisher can forge `x-death`, so a redrive is equivalent to publishing to any queue.
        self.read_state(|vhost| self.check_access(vhost, AccessKind::Write, Entity::Exchange, ""))?;
        let queue = self.get_standard_queue(queue, "redrive")?;
        let vhost = self.clone();
        Ok(Pending::blocking(move || {
            let services = &vhost.services;
            let mut removal = Removal::default();
            let mut missing_ids = IdSet::new(&filter);
            queue.flush_dead_letters()?;
            let result = queue.browse().visit_matching(&filter, |entries| {
                let (moved_count, commit) = services.mover.redrive(&queue, &entries);
                removal.removed += moved_count;
                removal.skipped += entries.len() as u64 - moved_count;
                missing_ids.remove_entries(&entries);
                services.store.after_sync(commit, ()).wait()
            });
            vhost.audit_removal("redrive_messages", &queue, removal.removed);
            result?;
            removal.missing_ids = missing_ids.into_remaining();
            after_removals_synced(&services.store, &queue, removal).wait()
        }))
    }

    /// The names of the queues that `message` would be routed to. Publishes nothing.
    pub fn trace_route(&self, message: &Envelope) -> Result<Vec<String>> {
        self.read_state(|vhost| {
            let exchange = vhost.find_exchange(message.exchange())?;
            let mut indexes = Vec::new();
            vhost.route(exchange, message, &mut RouteScratch::default(), &mut indexes);
            let entries = indexes.into_iter().map(|index| &vhost.queues[index]);
            let listed = entries.filter(|entry| entry.definition.kind == QueueKind::Standard);
            Ok(listed.map(|entry| entry.queue.name().to_owned()).collect())
        })
    }

    /// Publishes one mandatory message. Blocks while publishers are throttled. The result is ready once the
    /// message is fsynced, and is whether every target dropped it as a duplicate.
    pub fn publish_message(&self, message: Envelope) -> Result<Pending<bool>> {
        let store = &self.services.store;
        let deadline = Instant::now() + THROTTLE_TIMEOUT;
        let waits = WaitTracker::new(&self.services.stall_monitor, store, None);
        let kind = PublisherKind::Regular;
        waits.record_flow_status(store.flow_control.poll_publish(kind), kind);
        let status = store.flow_control.wait_while_throttled(kind, deadline);
        waits.record_flow_status(status, kind);
        match status {
            FlowStatus::Ready => {}
            FlowStatus::Throttled => {
                return Err(BrokerError::PublishersBlocked { reason: "waiting for its disk" });
            }
            FlowStatus::Blocked(reason) => return Err(BrokerError::PublishersBlocked { reason }),
        }
        let options = PublishOptions { mandatory: true, halt_on_error: true };
        let enqueue_guard = waits.begin_enqueue();
        let mut outcome = self.services.publisher.publish_batch(
            self.publish_context(None),
            &[message],
            options,
            SyncMode::Immediate,
        );
        drop(enqueue_guard);
        waits.record_commit(outcome.commit);
        if outcome.is_index_full {
            return Err(BrokerError::PublishersBlocked { reason: FULL_INDEX_REASON });
        }
        match outcome.failures.pop() {
            Some((_, error)) => Err(error.into()),
            // The tracker is monitored only until it is dropped.
            None => Ok(store.after_sync(outcome.commit, waits).map(move |_| !outcome.duplicates.is_empty())),
        }
    }

    /// The size at which [`Self::take_messages`] collects no more.
    pub fn max_take_bytes(&self) -> usize {
        let memory_budget = self.services.store.flow_control.memory_budget();
        memory_budget.account(MemoryCategory::HttpResponses).limit_bytes().min(MAX_TAKE_BYTES)
    }

    /// Dequeues up to `max_count` messages and settles them with `outcome`. Returns each with the number
    /// of ready messages that remained. Blocks for disk reads.
    pub fn take_messages(
        &self,
        queue: &str,
        max_count: usize,
        outcome: Outcome,
    ) -> Result<Vec<(Delivery, u64)>> {
        let queue = self.get_standard_queue(queue, "basic.get")?;
        let mut deliveries = Vec::new();
        let mut total_bytes = 0;
        let memory_budget = self.services.store.flow_control.memory_budget();
        while deliveries.len() < max_count && total_bytes < self.max_take_bytes() {
            match queue.dequeue_blocking(
                outcome == Outcome::Ack,
                &mut memory_budget.create_reservation(MemoryCategory::SegmentReads),
            ) {
                Ok(Some((delivery, ready_count))) => {
                    total_bytes += delivery.envelope.as_bytes().len() + size_of::<Delivery>();
                    deliveries.push((delivery, ready_count));
                }
                Err(error) if deliveries.is_empty() => return Err(error.into()),
                Ok(None) | Err(_) => break,
            }
        }
        self.services.metrics.get_empty.add(usize::from(deliveries.is_empty()));
        queue.update(|state| {
            state.settle_deliveries(deliveries.iter().map(|(delivery, _)| delivery.handle), outcome)
        });
        if matches!(outcome, Outcome::Ack | Outcome::Reject) && !deliveries.is_empty() {
            self.audit_removal("take_messages", &queue, deliveries.len() as u64);
        }
        Ok(deliveries)
    }

    fn audit_removal(&self, action: &'static str, queue: &Queue, message_count: u64) {
        let record = AuditRecord::new(action).with("vhost", self.name()).with("queue", &queue.name);
        record.with("messages", message_count).log(&self.principal);
    }

    fn get_readable_queue(&self, name: &str) -> Result<QueueRef> {
        self.services.health.check()?;
        Ok(self.find_readable_queue(&self.lock.read(), name)?.queue.clone())
    }

    /// As [`Self::get_readable_queue`], for an `operation` that a stream does not support.
    fn get_standard_queue(&self, name: &str, operation: &'static str) -> Result<Arc<Queue>> {
        Ok(Arc::clone(self.get_readable_queue(name)?.require_standard(operation)?))
    }
}

/// Returns `result` once the removals from `queue` are fsynced. In a cluster it waits for a commit even if there
/// were none, because another leader may have messages that this node lacks.
fn after_removals_synced<T: Send + 'static>(store: &Arc<Store>, queue: &Queue, result: T) -> Pending<T> {
    let journal = &store.journal;
    let commit = queue.durable.then(|| journal.request_barrier().unwrap_or_else(|| journal.latest_commit()));
    store.after_sync(commit, result)
}
