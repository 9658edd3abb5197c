//! Unsent requests, in send order. A publish or settle batch can grow until it is sent.

use std::collections::VecDeque;

use crate::wire::{Request, RequestKind};

/// The capacity that an empty queue keeps after a burst.
const RETAINED_CAPACITY: usize = 16;

/// The queue has no limit of its own: credit bounds the publishes, prefetch the settlements, and
/// the heartbeat timeout how long calls can accumulate.
#[derive(Default)]
pub(super) struct RequestQueue {
    requests: VecDeque<Request>,
    /// The sequence number of `requests[0]`.
    front_sequence: u64,
    /// A batch with a lower sequence number precedes a barrier, so it must not grow.
    first_open_sequence: u64,
}

/// A batch's sequence number in its [`RequestQueue`]. Positions compare in send order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct BatchPosition(u64);

impl RequestQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Appends a request, and closes all earlier batches so that nothing queued later overtakes it.
    pub fn push_barrier(&mut self, id: u64, channel: u32, kind: RequestKind) {
        self.requests.push_back(Request { id, channel, kind: Some(kind) });
        self.first_open_sequence = self.next_sequence();
    }

    /// Appends a batch, which [`Self::get_open_batch`] can extend.
    pub fn push_batch(&mut self, channel: u32, batch: RequestKind) -> BatchPosition {
        let position = BatchPosition(self.next_sequence());
        self.requests.push_back(Request { id: 0, channel, kind: Some(batch) });
        position
    }

    /// Returns the batch at `position`, unless it was sent or precedes a barrier.
    #[inline]
    pub fn get_open_batch(&mut self, position: BatchPosition) -> Option<&mut RequestKind> {
        if position.0 < self.first_open_sequence {
            return None;
        }
        let index = position.0.checked_sub(self.front_sequence)?;
        self.requests.get_mut(index as usize)?.kind.as_mut()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Request> {
        if self.requests.is_empty() {
            self.requests.shrink_to(RETAINED_CAPACITY);
            return None;
        }
        self.front_sequence += 1;
        self.requests.pop_front()
    }

    pub fn clear(&mut self) {
        self.front_sequence = self.next_sequence();
        self.requests.clear();
    }

    fn next_sequence(&self) -> u64 {
        self.front_sequence + self.requests.len() as u64
    }
}
