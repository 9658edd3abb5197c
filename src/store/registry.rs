//! The queues that spills and checkpoints cover.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::entry::QueueId;
use super::owner::LogOwner;

/// Keeps each queue alive until it is deleted: a manifest that omitted a queue would discard its messages.
#[derive(Default)]
pub(super) struct LogRegistry {
    queues: Mutex<HashMap<QueueId, RegisteredQueue>>,
}

struct RegisteredQueue {
    owner: Arc<dyn LogOwner>,
    is_durable: bool,
}

impl LogRegistry {
    pub fn insert(&self, id: QueueId, is_durable: bool, owner: Arc<dyn LogOwner>) {
        self.queues.lock().insert(id, RegisteredQueue { owner, is_durable });
    }

    pub fn remove(&self, id: QueueId) -> Option<Arc<dyn LogOwner>> {
        self.queues.lock().remove(&id).map(|queue| queue.owner)
    }

    pub fn list_all(&self) -> Vec<Arc<dyn LogOwner>> {
        self.queues.lock().values().map(|queue| Arc::clone(&queue.owner)).collect()
    }

    pub fn list_durable(&self) -> Vec<Arc<dyn LogOwner>> {
        let queues = self.queues.lock();
        queues.values().filter(|queue| queue.is_durable).map(|queue| Arc::clone(&queue.owner)).collect()
    }
}
