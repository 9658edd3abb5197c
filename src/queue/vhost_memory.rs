//! The index memory of one vhost's queues.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::state::IndexShare;
use crate::memory::MemoryCategory;
use crate::store::{MemoryUsage, Store};

#[derive(Default)]
pub(crate) struct VhostMemory {
    index_bytes: AtomicUsize,
}

impl VhostMemory {
    #[inline]
    pub(super) fn compute_index_share(&self, store: &Store) -> IndexShare {
        let account = store.flow_control.memory_budget().account(MemoryCategory::Indexes);
        let vhost_bytes = self.index_bytes.load(Relaxed);
        let other_bytes = account.used_bytes().saturating_sub(vhost_bytes);
        IndexShare::new(vhost_bytes, account.limit_bytes().saturating_sub(other_bytes))
    }

    /// Records that one queue's memory has changed from `previous` to `current`, here and in `store`.
    #[inline]
    pub(super) fn update_usage(&self, store: &Store, previous: MemoryUsage, current: MemoryUsage) {
        if current.index_bytes != previous.index_bytes {
            self.index_bytes.fetch_add(current.index_bytes.wrapping_sub(previous.index_bytes), Relaxed);
        }
        store.flow_control.update_memory_usage(previous, current);
    }
}
