//! The queues that hold dead letters for one full target queue.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::capacity::{Capacity, CapacityRequest};
use crate::store::QueueId;

pub(super) struct WaitingSources {
    /// For each source, the capacity that its oldest dead letter for this target needs.
    requests: BTreeMap<QueueId, CapacityRequest>,
    last_served: QueueId,
}

impl WaitingSources {
    pub fn new() -> Self {
        Self { requests: BTreeMap::new(), last_served: QueueId(0) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn insert(&mut self, source: QueueId, request: CapacityRequest) {
        self.requests.insert(source, request);
    }

    /// The next source, round-robin, whose oldest dead letter `target` accepts.
    pub fn find_next(&self, target: &Capacity<'_>) -> Option<QueueId> {
        if !target.accepts_request(CapacityRequest::SMALLEST) {
            return None;
        }
        let after_last_served = self.requests.range((Bound::Excluded(self.last_served), Bound::Unbounded));
        let mut requests = after_last_served.chain(self.requests.range(..=self.last_served));
        requests.find(|(_, request)| target.accepts_request(**request)).map(|(source, _)| *source)
    }

    pub fn mark_served(&mut self, source: QueueId) {
        self.last_served = source;
        self.requests.remove(&source);
    }
}
