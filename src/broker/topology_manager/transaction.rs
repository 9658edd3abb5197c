//! Executes commands under the locks of the vhosts that they refer to.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use super::catalog_rows::{append_edits, to_queue_row, to_schedule_rows};
use super::live_vhost::{LiveVhost, VhostSlot};
use super::queue_entry::QueueEntry;
use super::vhost_lock::{TransactionGuard, VhostLock};
use crate::broker::access::{AuditRecord, Principal};
use crate::broker::error::Result;
use crate::broker::metrics::BrokerMetrics;
use crate::broker::settings::Limits;
use crate::broker::topology::{
    AuditScope, EntityCounts, QueueDefinition, Topology, TopologyCommand, TopologyEvent, TopologyView,
    TtlScope, UserTable, VhostEvent, describe_events, validate_command,
};
use crate::model::{Entity, Error};
use crate::queue::{DeliverySink, Discards, QueueRef, QueueServices};
use crate::store::{CommitNumber, Durability, Edit, Log};
use crate::threads::ThreadPool;

/// What all transactions share.
pub(super) struct TransactionServices {
    pub queue_services: Arc<QueueServices>,
    pub metrics: Arc<BrokerMetrics>,
    pub limits: Limits,
    /// Of all vhosts. Includes what running transactions are about to create.
    pub entity_counts: Mutex<EntityCounts>,
    /// Has a capacity of one message, which stands for any number of changes.
    pub shovel_changes: Sender<()>,
}

/// Validates commands while publishers continue, and write-locks only the vhosts that they change.
pub(in crate::broker) struct TopologyTransaction<'a> {
    services: &'a TransactionServices,
    /// `None` for a transaction of the broker itself.
    principal: Option<&'a Principal>,
    /// Sorted by name.
    pub(super) vhosts: Vec<TransactionGuard<'a>>,
    /// A snapshot, which the first change copies.
    pub(super) users: Arc<UserTable>,
    edits: Vec<Edit>,
    /// The queues to open once `edits` are submitted, each with the index of its vhost.
    created_queues: Vec<(usize, Arc<QueueDefinition>, Log)>,
    outcome: TransactionOutcome,
}

#[derive(Default)]
pub(super) struct TransactionOutcome {
    pub has_changes: bool,
    /// The journal commit that the reply must wait for.
    pub commit: Option<CommitNumber>,
    pub deleted_queues: Vec<DeletedQueue>,
    pub audit_records: Vec<AuditRecord>,
}

/// A closed queue whose deletion has not been reported yet.
pub(super) struct DeletedQueue {
    queue: QueueRef,
    /// The discarded dead letters that have not been logged.
    discards: Option<Discards>,
    consumers: Vec<Arc<dyn DeliverySink>>,
}

impl<'a> TopologyTransaction<'a> {
    /// `locks` must be sorted by name.
    pub(super) fn begin(
        services: &'a TransactionServices,
        principal: Option<&'a Principal>,
        users: Arc<UserTable>,
        locks: impl IntoIterator<Item = &'a VhostLock>,
    ) -> Self {
        Self {
            services,
            principal,
            vhosts: locks.into_iter().map(VhostLock::lock_for_transaction).collect(),
            users,
            edits: Vec::new(),
            created_queues: Vec::new(),
            outcome: TransactionOutcome::default(),
        }
    }

    /// Releases the locks.
    pub(super) fn finish(self) -> TransactionOutcome {
        self.outcome
    }

    pub fn get_vhost(&self, name: &str) -> Result<LiveVhost<'_>> {
        Ok(self.vhosts[self.find_vhost_index(name)?].get_vhost()?)
    }

    /// Takes the write locks now. This must precede a check of a queue's messages or consumers that a
    /// command depends on, since both are added under the read lock.
    pub fn exclude_readers(&mut self) {
        for guard in &mut self.vhosts {
            guard.upgrade();
        }
    }

    /// Validates `command` and applies its events. An invalid command changes nothing.
    pub fn execute_command(&mut self, command: TopologyCommand<'_>) -> Result<()> {
        if !command.is_declaration() {
            ThreadPool::detach_current_worker();
        }
        let topology = Topology::new(&self.users, self.vhosts.iter().filter_map(|guard| guard.state()));
        let affects_durable_state = command.affects_durable_state(&topology);
        let is_dry_run = matches!(&command, TopologyCommand::Import(definitions) if definitions.is_dry_run);
        let audit_scope = AuditScope::for_command(&command, self.principal.is_some());
        let events =
            validate_command(&TopologyView { topology: &topology, limits: &self.services.limits }, command)?;
        if is_dry_run {
            let mut counts_copy = *self.services.entity_counts.lock();
            return Ok(counts_copy.reserve(EntityCounts::count_created(&events), &self.services.limits)?);
        }
        let audit_records = describe_events(&topology, audit_scope, &events, &|vhost, queue| {
            self.count_messages(vhost, queue)
        });
        if !events.is_empty() {
            self.commit_events(&events)?;
        }
        self.outcome.audit_records.extend(audit_records);
        if affects_durable_state {
            self.outcome.commit = Some(self.services.queue_services.store.request_catalog_commit());
        }
        Ok(())
    }

    /// Only the count limits can fail for validated events: their entities exist, their arguments parse,
    /// and opening an empty log does no I/O.
    fn commit_events(&mut self, events: &[TopologyEvent]) -> Result<()> {
        let services = self.services;
        let created_counts = EntityCounts::count_created(events);
        let previous_counts = self.count_entities();
        services.entity_counts.lock().reserve(created_counts, &services.limits)?;
        // Matching a name against the policies can be slow.
        if self
            .vhosts
            .iter()
            .filter_map(|guard| guard.state())
            .any(|vhost| !vhost.policies.is_empty() || !vhost.restrictions.operator_policies.is_empty())
        {
            ThreadPool::detach_current_worker();
        }
        let first_deleted_index = self.outcome.deleted_queues.len();
        let applied = events.iter().try_for_each(|event| self.apply_event(event));
        let submitted = self.submit_edits(first_deleted_index);
        self.outcome.has_changes = true;
        services.queue_services.topology_generation.fetch_add(1, SeqCst);
        let current_counts = self.count_entities();
        let mut total_counts = services.entity_counts.lock();
        *total_counts = *total_counts + current_counts - previous_counts - created_counts;
        applied.and(submitted)
    }

    /// Submits the edits as one commit while the write locks are held, so that the journal has the changes
    /// to each vhost in lock order. New queues are opened afterwards, so that their records follow their rows.
    fn submit_edits(&mut self, first_deleted_index: usize) -> Result<()> {
        let services = &self.services.queue_services;
        let deleted_queues = &self.outcome.deleted_queues[first_deleted_index..];
        let deleted_ids = Vec::from_iter(deleted_queues.iter().map(|deleted| deleted.queue.id()));
        let commit = services.store.submit_edits(&mem::take(&mut self.edits), &deleted_ids);
        self.outcome.commit = commit.or(self.outcome.commit);
        for (vhost_index, definition, log) in mem::take(&mut self.created_queues) {
            let slot = self.vhosts[vhost_index].upgrade();
            let vhost = slot.get_vhost()?;
            let entry = QueueEntry::open(services, &vhost, &slot.memory, vhost.history, definition, log)?;
            // Starts the timer of `x-expires`.
            entry.queue.start_maintenance();
            slot.set_queue_entry(entry);
            self.services.metrics.queues_created.add(1);
        }
        Ok(())
    }

    fn apply_event(&mut self, event: &TopologyEvent) -> Result<()> {
        let vhost_index = event.get_vhost_name().map(|name| self.find_vhost_index(name)).transpose()?;
        append_edits(vhost_index.and_then(|index| self.vhosts[index].state()), event, &mut self.edits);
        match (event, vhost_index) {
            (TopologyEvent::UserSet(user), _) => Arc::make_mut(&mut self.users).set_user(user),
            (TopologyEvent::UserDeleted { name }, _) => Arc::make_mut(&mut self.users).remove_user(name),
            (TopologyEvent::UserLimitSet(limit), _) => Arc::make_mut(&mut self.users).set_limit(limit),
            (TopologyEvent::UserLimitDeleted(limit), _) => Arc::make_mut(&mut self.users).remove_limit(limit),
            (_, Some(vhost_index)) => self.apply_vhost_event(vhost_index, event)?,
            (_, None) => {}
        }
        Ok(())
    }

    fn apply_vhost_event(&mut self, vhost_index: usize, event: &TopologyEvent) -> Result<()> {
        let slot = self.vhosts[vhost_index].upgrade();
        match event {
            TopologyEvent::InVhost { vhost, event: VhostEvent::QueueCreated(definition) } => {
                let store = &self.services.queue_services.store;
                let log = store.create_log(Durability::durable_if(definition.is_durable()));
                self.edits.extend(to_queue_row(log.id(), vhost, definition).map(Edit::Put));
                self.created_queues.push((vhost_index, Arc::clone(definition), log));
                slot.apply_event(event);
            }
            TopologyEvent::InVhost { event: VhostEvent::QueueUpdated { definition, ttl_scope }, .. } => {
                let vhost = slot.get_vhost()?;
                let entry = vhost
                    .find_queue_entry(&definition.spec.name)?
                    .reconfigure(&vhost, definition, *ttl_scope)?;
                self.edits.extend(create_put_edit(&entry));
                replace_queue_entry(slot, entry, *ttl_scope);
            }
            TopologyEvent::InVhost { event: VhostEvent::QueuePolicyOutdated { name }, .. } => {
                let vhost = slot.get_vhost()?;
                let previous = vhost.find_queue_entry(name)?;
                if let Some(entry) = previous.apply_policies(&vhost)? {
                    if entry.definition.earlier_ttls != previous.definition.earlier_ttls {
                        self.edits.extend(create_put_edit(&entry));
                    }
                    replace_queue_entry(slot, entry, TtlScope::LaterMessages);
                }
            }
            TopologyEvent::InVhost { event: VhostEvent::QueueDeleted { name }, .. } => {
                let entry = slot.get_vhost()?.find_queue_entry(name)?;
                self.outcome.deleted_queues.push(close_queue(self.services, entry, &mut self.edits));
                slot.apply_event(event);
            }
            TopologyEvent::InVhost { vhost, event: VhostEvent::ScheduleSet(schedule) } => {
                // First, because the schedule then inherits the progress of the one that it replaces.
                slot.apply_event(event);
                self.edits.extend(to_schedule_rows(vhost, schedule).map(Edit::Put));
            }
            TopologyEvent::InVhost {
                event: VhostEvent::ShovelSet(_) | VhostEvent::ShovelDeleted(_), ..
            } => {
                slot.apply_event(event);
                let _ = self.services.shovel_changes.try_send(());
            }
            _ => slot.apply_event(event),
        }
        Ok(())
    }

    fn find_vhost_index(&self, name: &str) -> Result<usize, Error> {
        let index = self.vhosts.binary_search_by(|guard| guard.lock.name().cmp(name));
        index.map_err(|_| Error::not_found(Entity::Vhost, name))
    }

    /// Includes unacked messages. Returns 0 for a queue that does not exist.
    fn count_messages(&self, vhost: &str, queue: &str) -> u64 {
        let entry = self.get_vhost(vhost).ok().and_then(|vhost| vhost.find_queue_entry(queue).ok());
        entry.map_or(0, QueueEntry::count_messages)
    }

    fn count_entities(&self) -> EntityCounts {
        self.vhosts.iter().filter_map(|guard| guard.state()).map(EntityCounts::count_existing).sum()
    }
}

fn create_put_edit(entry: &QueueEntry) -> Option<Edit> {
    to_queue_row(entry.queue.id(), entry.queue.vhost(), &entry.definition).map(Edit::Put)
}

/// Applies `QueueUpdated` with the `earlier_ttls` of the reconfigured `entry`, which validation cannot
/// compute: they depend on the clock and on the queue's depth.
fn replace_queue_entry(slot: &mut VhostSlot, entry: QueueEntry, ttl_scope: TtlScope) {
    let event = VhostEvent::QueueUpdated { definition: Arc::clone(&entry.definition), ttl_scope };
    slot.apply_event(&event.in_vhost(entry.queue.vhost()));
    slot.set_queue_entry(entry);
}

fn close_queue(services: &TransactionServices, entry: &QueueEntry, edits: &mut Vec<Edit>) -> DeletedQueue {
    let QueueEntry { queue, definition, .. } = entry;
    edits.extend(to_queue_row(queue.id(), queue.vhost(), definition).map(Edit::Delete));
    services.metrics.queues_deleted.add(1);
    let record_counters = |counters| *services.metrics.deleted_queue_counts.lock() += counters;
    let (discards, consumers) = match queue {
        QueueRef::Standard(queue) => queue.update(|state| {
            let discards = state.record_deletion_discards();
            record_counters(state.counters());
            (discards, state.close())
        }),
        QueueRef::Stream(stream) => stream.update(|state| {
            record_counters(state.counters());
            (None, state.close())
        }),
    };
    DeletedQueue { queue: queue.clone(), discards, consumers }
}

impl DeletedQueue {
    /// Logs the discards and cancels the consumers. The vhost's lock must not be held.
    pub fn report_deletion(self) {
        if let Some((queue, discards)) = self.queue.as_standard().zip(self.discards) {
            queue.log_discards(discards);
        }
        for consumer in self.consumers {
            consumer.cancel("its queue was deleted");
        }
    }
}
