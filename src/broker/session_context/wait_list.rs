//! Consumers that their queues have paused until a resource has capacity.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use parking_lot::Mutex;

use crate::queue::{ConsumerId, QueueRef, WeakQueueRef};
use crate::store::QueueId;

type WaiterKey = (QueueId, ConsumerId);

/// Has each consumer at most once. The methods that resume consumers lock their queues, so call them
/// under no lock but the topology's.
#[derive(Default)]
pub(in crate::broker) struct WaitList(Mutex<Waiters>);

#[derive(Default)]
struct Waiters {
    queues: BTreeMap<WaiterKey, WeakQueueRef>,
    /// The round-robin cursor.
    last_resumed: Option<WaiterKey>,
}

impl WaitList {
    pub fn insert(&self, queue: &QueueRef, id: ConsumerId) {
        self.0.lock().queues.insert((queue.id(), id), queue.downgrade());
    }

    pub fn remove(&self, queue: &QueueRef, id: ConsumerId) {
        self.0.lock().queues.remove(&(queue.id(), id));
    }

    pub fn resume_all(&self) {
        let queues = std::mem::take(&mut self.0.lock().queues);
        for ((_, id), queue) in queues {
            if let Some(queue) = queue.upgrade() {
                queue.resume_consumer(id);
            }
        }
    }

    /// [Offers a delivery](crate::queue::QueueGuard::offer_delivery) to one consumer, round-robin.
    pub fn resume_next(&self) {
        while let Some(((_, id), queue)) = self.pop_next() {
            if queue.upgrade().is_some_and(|queue| queue.offer_delivery(id)) {
                return;
            }
        }
    }

    fn pop_next(&self) -> Option<(WaiterKey, WeakQueueRef)> {
        let Waiters { queues, last_resumed } = &mut *self.0.lock();
        let following = last_resumed.and_then(|key| queues.range((Excluded(key), Unbounded)).next());
        let key = *following.or_else(|| queues.first_key_value())?.0;
        *last_resumed = Some(key);
        queues.remove_entry(&key)
    }
}
