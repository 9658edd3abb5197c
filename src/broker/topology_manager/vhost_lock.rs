//! The lock around one vhost's topology and live queues.
//!
//! A worker that must wait for it detaches from its pool first, so that the connections of a busy vhost
//! cannot occupy the workers that the other vhosts need.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};

use super::live_vhost::VhostSlot;
use crate::memory::MemoryBudget;
use crate::threads::{BackgroundTask, ThreadPool};

/// How long a worker waits before it detaches. Shorter waits do not justify waking a substitute.
const DETACH_TIMEOUT: Duration = Duration::from_micros(50);
/// How often [`VhostLock::read_unless`] checks its condition.
const CANCELLATION_INTERVAL: Duration = Duration::from_millis(50);

/// Outlives its vhost: after a deletion the slot stays empty, even if the name is used again.
pub(in crate::broker) struct VhostLock {
    name: Arc<str>,
    slot: RwLock<VhostSlot>,
    deferral_budget: OnceLock<MemoryBudget>,
    /// Publishes the ticks of the vhost's schedules. It is created with the first schedule.
    pub schedule_task: OnceLock<BackgroundTask>,
}

/// Excludes other transactions, and after [`Self::upgrade`] also readers.
pub(super) struct TransactionGuard<'a> {
    pub lock: &'a VhostLock,
    /// Exactly one of the two guards is set.
    upgradable: Option<RwLockUpgradableReadGuard<'a, VhostSlot>>,
    exclusive: Option<RwLockWriteGuard<'a, VhostSlot>>,
}

impl VhostLock {
    pub(super) fn new(slot: VhostSlot) -> Arc<Self> {
        Arc::new(Self {
            name: Arc::clone(&slot.name),
            slot: RwLock::new(slot),
            deferral_budget: OnceLock::new(),
            schedule_task: OnceLock::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The budget of the requests that only this vhost's queues or clients have blocked. Every vhost can fill
    /// its own, so it has the minimum limits.
    pub fn deferral_budget(&self) -> &MemoryBudget {
        self.deferral_budget.get_or_init(|| MemoryBudget::new(0))
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, VhostSlot> {
        self.slot.try_read_for(DETACH_TIMEOUT).unwrap_or_else(|| {
            ThreadPool::detach_current_worker();
            self.slot.read()
        })
    }

    /// Waits for the read lock until `should_cancel` returns true.
    pub(super) fn read_unless(
        &self,
        should_cancel: impl Fn() -> bool,
    ) -> Option<RwLockReadGuard<'_, VhostSlot>> {
        loop {
            let guard = self.slot.try_read_for(CANCELLATION_INTERVAL);
            if guard.is_some() || should_cancel() {
                return guard;
            }
        }
    }

    pub(super) fn lock_for_transaction(&self) -> TransactionGuard<'_> {
        let guard = self.slot.try_upgradable_read_for(DETACH_TIMEOUT).unwrap_or_else(|| {
            ThreadPool::detach_current_worker();
            self.slot.upgradable_read()
        });
        TransactionGuard { lock: self, upgradable: Some(guard), exclusive: None }
    }
}

impl TransactionGuard<'_> {
    /// Takes the write lock, and keeps it until the guard is dropped.
    pub fn upgrade(&mut self) -> &mut VhostSlot {
        self.exclusive.get_or_insert_with(|| {
            let guard = self.upgradable.take().expect("one of the two guards is set");
            RwLockUpgradableReadGuard::try_upgrade(guard).unwrap_or_else(|guard| {
                ThreadPool::detach_current_worker();
                RwLockUpgradableReadGuard::upgrade(guard)
            })
        })
    }
}

impl Deref for TransactionGuard<'_> {
    type Target = VhostSlot;

    fn deref(&self) -> &VhostSlot {
        self.exclusive.as_deref().or(self.upgradable.as_deref()).expect("one of the two guards is set")
    }
}
