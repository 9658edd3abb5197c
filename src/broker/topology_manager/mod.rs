//! Owns the users, and a lock around each vhost's topology and live queues.
//!
//! This is the only module that applies [`TopologyEvent`](super::topology::TopologyEvent)s: to the
//! topology, to the catalog and to the live queues.
//!
//! Lock order: `admin_lock`; then vhosts, by ascending name. The locks of the vhost directory, the users
//! and the entity counts are held only for a lookup or an update, during which no other lock is acquired.

mod catalog_rows;
mod inventory;
mod live_vhost;
mod load;
mod queue_entry;
mod queue_handle;
#[cfg(test)]
mod tests;
mod transaction;
mod vhost_lock;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crossbeam_channel::Receiver;
use parking_lot::{Mutex, MutexGuard, RwLock};

pub(super) use self::catalog_rows::create_seed_rows;
pub(super) use self::live_vhost::{LiveVhost, VhostSlot};
pub(super) use self::queue_entry::QueueEntry;
pub(crate) use self::queue_handle::QueueHandle;
pub(super) use self::transaction::TopologyTransaction;
use self::transaction::{TransactionOutcome, TransactionServices};
pub(super) use self::vhost_lock::VhostLock;
use super::access::{Principal, Role};
use super::error::Result;
use super::metrics::BrokerMetrics;
use super::settings::Limits;
use super::topology::{EntityCounts, TopologyCommand, UserTable};
use crate::model::{Entity, Error, Permission};
use crate::queue::{BrokerHistory, Queue, QueueServices};
use crate::store::RecoveredState;
use crate::threads::{Health, Pending, ThreadPool};

pub(super) struct TopologyManager {
    /// Serializes the changes to users, to permissions and to the set of vhosts.
    admin_lock: Mutex<()>,
    /// The vhost directory. A connection looks its vhost up once, and keeps the reference.
    vhosts: RwLock<BTreeMap<String, Arc<VhostLock>>>,
    users: RwLock<Arc<UserTable>>,
    services: TransactionServices,
    health: Arc<Health>,
    shovel_changes: Receiver<()>,
    /// Called after each transaction that changed something, with no lock held.
    on_change: Box<dyn Fn() + Send + Sync>,
}

impl TopologyManager {
    pub fn new(
        services: &Arc<QueueServices>,
        metrics: &Arc<BrokerMetrics>,
        health: &Arc<Health>,
        limits: Limits,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (shovel_sender, shovel_changes) = crossbeam_channel::bounded(1);
        Self {
            admin_lock: Mutex::default(),
            vhosts: RwLock::default(),
            users: RwLock::default(),
            services: TransactionServices {
                queue_services: Arc::clone(services),
                metrics: Arc::clone(metrics),
                limits,
                entity_counts: Mutex::default(),
                shovel_changes: shovel_sender,
            },
            health: Arc::clone(health),
            shovel_changes,
            on_change: Box::new(on_change),
        }
    }

    /// Loads the catalog's rows, and opens the recovered queues.
    pub fn load(&self, recovered: RecoveredState) -> Result<()> {
        let TransactionServices { queue_services, limits, entity_counts, .. } = &self.services;
        let mut users = UserTable::default();
        let mut slots = BTreeMap::new();
        let result = load::load_catalog(&mut users, &mut slots, recovered, queue_services, limits);
        if result.is_ok() {
            inventory::log_inventory(&users, slots.values());
        }
        // Also after an error, so that the shutdown closes the queues that were opened.
        *entity_counts.lock() =
            slots.values().filter_map(VhostSlot::state).map(EntityCounts::count_existing).sum();
        *self.users.write() = Arc::new(users);
        *self.vhosts.write() = slots.into_iter().map(|(name, slot)| (name, VhostLock::new(slot))).collect();
        Ok(result?)
    }

    /// Drops all definitions and queues, without changing the catalog.
    pub fn unload(&self) {
        let _admin_guard = self.lock_administration();
        *self.users.write() = Arc::default();
        let vhosts = std::mem::take(&mut *self.vhosts.write());
        for lock in vhosts.values() {
            lock.lock_for_transaction().upgrade().clear();
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.services.limits
    }

    pub fn history(&self) -> &BrokerHistory {
        &self.services.queue_services.history
    }

    /// The work of [`BrokerHistory::sweep_task`].
    pub fn sweep_history(&self) {
        let now = self.services.queue_services.executors.now();
        let mut queues = Vec::new();
        self.visit_vhosts(|vhost| {
            vhost.history.flush(now);
            queues.extend(vhost.queues.iter().map(|entry| entry.queue.clone()));
        });
        for queue in queues {
            queue.flush_history();
        }
        self.history().schedule_sweep();
    }

    pub fn watch_shovels(&self) -> Receiver<()> {
        self.shovel_changes.clone()
    }

    /// Returns a snapshot.
    pub fn get_users(&self) -> Arc<UserTable> {
        Arc::clone(&self.users.read())
    }

    pub fn find_vhost(&self, name: &str) -> Result<Arc<VhostLock>> {
        Ok(self.vhosts.read().get(name).cloned().ok_or_else(|| Error::not_found(Entity::Vhost, name))?)
    }

    /// Calls `visit` for each vhost in name order, under the read lock of only that vhost.
    pub fn visit_vhosts(&self, visit: impl FnMut(LiveVhost<'_>)) {
        self.visit_vhosts_unless(|| false, visit);
    }

    /// Like [`Self::visit_vhosts`], but skips a vhost if `should_skip` returns true while this waits for its
    /// lock. Returns the number of skipped vhosts.
    pub fn visit_vhosts_unless(
        &self,
        should_skip: impl Fn() -> bool,
        mut visit: impl FnMut(LiveVhost<'_>),
    ) -> u64 {
        ThreadPool::detach_current_worker();
        let mut skipped_count = 0;
        for lock in self.list_vhosts() {
            match lock.read_unless(&should_skip).as_deref().map(VhostSlot::get_vhost) {
                Some(Ok(vhost)) => visit(vhost),
                Some(Err(_)) => {}
                None => skipped_count += 1,
            }
        }
        skipped_count
    }

    /// Keeps the users, the permissions and the set of vhosts unchanged.
    pub fn lock_administration(&self) -> MutexGuard<'_, ()> {
        ThreadPool::detach_current_worker();
        self.admin_lock.lock()
    }

    /// Calls `body` in a transaction on `vhost`, whose commands may change its queues, exchanges, bindings
    /// and policies. The result is ready once the journal has committed what they depend on.
    ///
    /// There is no rollback: `body` must make its own checks before it executes a command. The audit log names
    /// `principal`, or else the broker.
    pub fn run_transaction<T: Send + 'static>(
        &self,
        principal: Option<&Principal>,
        vhost: &VhostLock,
        body: impl FnOnce(&mut TopologyTransaction<'_>) -> Result<T>,
    ) -> Result<Pending<T>> {
        self.health.check()?;
        let mut transaction =
            TopologyTransaction::begin(&self.services, principal, self.get_users(), [vhost]);
        let result = body(&mut transaction);
        self.report_outcome(principal, transaction.finish(), result)
    }

    /// Checks that `principal` is an administrator, and atomically executes `command`, which may change
    /// users, permissions and any number of vhosts.
    pub fn execute_admin_command(
        &self,
        principal: &Principal,
        command: TopologyCommand<'_>,
    ) -> Result<Pending<()>> {
        self.health.check()?;
        let admin_guard = self.lock_administration();
        let users = self.get_users();
        users.check_role(principal, Role::Administrator)?;
        let locks = self.list_affected_vhosts(&command);
        let mut transaction =
            TopologyTransaction::begin(&self.services, Some(principal), users, locks.iter().map(Arc::as_ref));
        let result = transaction.execute_command(command);

        *self.users.write() = Arc::clone(&transaction.users);
        let mut vhosts = self.vhosts.write();
        for (lock, guard) in locks.iter().zip(&transaction.vhosts) {
            match guard.state() {
                Some(_) => vhosts.insert(lock.name().into(), Arc::clone(lock)),
                None => vhosts.remove(lock.name()),
            };
        }
        drop(vhosts);
        let outcome = transaction.finish();
        drop(admin_guard);
        self.report_outcome(Some(principal), outcome, result)
    }

    /// Deletes those of `queues` that still exist in `vhost` and satisfy `predicate`, which runs under
    /// the write lock. Does not wait for the journal.
    pub fn delete_queues_if(&self, vhost: &str, queues: &[Arc<Queue>], predicate: impl Fn(&Queue) -> bool) {
        let Ok(lock) = self.find_vhost(vhost) else { return };
        // This fails only if the broker has failed, or the vhost was deleted with its queues.
        let _ = self.run_transaction(None, &lock, |transaction| {
            transaction.exclude_readers();
            let live_vhost = transaction.get_vhost(vhost)?;
            let selected = queues.iter().filter(|queue| {
                live_vhost.find_queue_instance(&queue.name, queue.id).is_some() && predicate(queue)
            });
            let names: Vec<_> = selected.map(|queue| queue.name.as_str()).collect();
            transaction.execute_command(TopologyCommand::DeleteQueues { vhost, names: &names })
        });
    }

    fn list_vhosts(&self) -> Vec<Arc<VhostLock>> {
        self.vhosts.read().values().cloned().collect()
    }

    /// Sorted by name. A vhost that does not exist gets an empty slot. `admin_lock` must be held.
    fn list_affected_vhosts(&self, command: &TopologyCommand<'_>) -> Vec<Arc<VhostLock>> {
        if let TopologyCommand::DeleteUsers { names } = command {
            let names: BTreeSet<_> = names.iter().copied().collect();
            let is_affected = |permission: &Permission| names.contains(&*permission.user);
            let mut locks = self.list_vhosts();
            locks.retain(|lock| {
                lock.read().state().is_some_and(|vhost| {
                    vhost.iter_permissions().any(is_affected)
                        || vhost.restrictions.topic_grants.keys().any(|user| names.contains(user.as_str()))
                })
            });
            return locks;
        }
        let find_or_create =
            |name| self.find_vhost(name).unwrap_or_else(|_| VhostLock::new(VhostSlot::new(name)));
        command.list_vhost_names().into_iter().map(find_or_create).collect()
    }

    /// No lock may be held.
    fn report_outcome<T: Send + 'static>(
        &self,
        principal: Option<&Principal>,
        outcome: TransactionOutcome,
        result: Result<T>,
    ) -> Result<Pending<T>> {
        for record in outcome.audit_records {
            match principal {
                Some(principal) => record.log(principal),
                None => record.log_as_broker(),
            }
        }
        for queue in outcome.deleted_queues {
            queue.report_deletion();
        }
        if outcome.has_changes {
            (self.on_change)();
        }
        let value = result?;
        Ok(self.services.queue_services.store.after_sync(outcome.commit, value))
    }
}
