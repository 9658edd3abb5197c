//! The steps of a move that run under the locks of the source and target queues.

use std::sync::Arc;

use super::dead_letter;
use super::wait_graph::WaitGraph;
use crate::broker::publish::enqueue_routed;
use crate::broker::topology::QueueIndex;
use crate::model::Envelope;
use crate::queue::{CapacityRequest, EnqueueOrigin, LockedQueue, Queue, QueueGuard, QueueSet, WaitReason};
use crate::store::{Entry, Position};
use crate::threads::Timestamp;

/// A message that is to leave its queue, and the copy that its targets receive.
pub(super) struct Move<'a> {
    pub position: Position,
    pub original: &'a Entry,
    pub copy: Envelope,
    pub targets: Vec<QueueIndex>,
}

/// A batch of moves out of one queue, under the locks of that queue and of all targets.
pub(super) struct MoveBatch<'s, 'a> {
    pub source: QueueIndex,
    pub queues: &'s mut QueueSet<'a>,
    pub wait_graph: &'a WaitGraph,
    pub now: Timestamp,
}

impl<'a> MoveBatch<'_, 'a> {
    pub fn source(&mut self) -> &mut QueueGuard<'a> {
        self.queues.get_standard(self.source)
    }

    /// Returns whether the message at `position` is still in the source queue and is not unacked.
    pub fn can_move(&mut self, position: Position) -> bool {
        !self.source().is_closed() && self.source().can_remove(position)
    }

    /// Returns whether `body_bytes` fit in the limits of the queue at `index`.
    pub fn fits_in_limits(&mut self, index: QueueIndex, body_bytes: u64) -> bool {
        match self.queues.get(index) {
            LockedQueue::Standard(target) => target.capacity().fits_in_limits(body_bytes),
            LockedQueue::Stream(target) => target.corruption().is_none(),
        }
    }

    /// Removes the original and enqueues the copy. The caller has checked the targets' capacity.
    pub fn transfer(&mut self, message: Move<'_>, origin: EnqueueOrigin) {
        self.source().remove(message.position, message.original);
        let envelope = message.copy.persistent_if(message.original.envelope.is_persistent());
        let entry = Entry { envelope, enqueued_at: self.now };
        enqueue_routed(self.queues, &entry, &message.targets, origin).expect("a move is never rejected");
    }

    /// Moves a dead letter to each target that accepts it now, and holds it for each of the others.
    pub fn move_dead_letter(&mut self, source: &Arc<Queue>, mut message: Move<'_>) {
        let mut blocked_targets = Vec::new();
        for index in std::mem::take(&mut message.targets) {
            match self.find_wait_reason(source, &message, index) {
                Some(wait_reason) => blocked_targets.push((index, wait_reason)),
                None => message.targets.push(index),
            }
        }
        if let ([], [(_, wait_reason)]) = (&message.targets[..], &blocked_targets[..]) {
            self.source().hold_dead_letter(message.position, *wait_reason);
            return;
        }

        // Each blocked target gets its own held copy, so that the other targets do not receive the message
        // again.
        let mut held_copies = Vec::new();
        for (index, wait_reason) in blocked_targets {
            let target = self.queues.get(index).name();
            let copy = Entry {
                envelope: dead_letter::restrict_to_target(&message.original.envelope, target),
                enqueued_at: message.original.enqueued_at,
            };
            let position = self.queues.copy_dead_letter(self.source, message.position, &copy);
            held_copies.extend(position.map(|position| (position, wait_reason)));
        }
        if !message.targets.is_empty() {
            self.source().record_dead_letter_move();
        }
        self.transfer(message, EnqueueOrigin::Moved);
        for (position, wait_reason) in held_copies {
            self.source().hold_dead_letter(position, wait_reason);
        }
    }

    /// Returns why `message` cannot enter the queue at `index` yet, or `None` if it can.
    fn find_wait_reason(
        &mut self,
        source: &Arc<Queue>,
        message: &Move<'_>,
        index: QueueIndex,
    ) -> Option<WaitReason> {
        let queue = match self.queues.get(index) {
            LockedQueue::Standard(target) => target.queue(),
            LockedQueue::Stream(target) => return target.corruption().map(|_| WaitReason::Route),
        };
        let mut request =
            CapacityRequest { body_bytes: message.copy.body().len() as u64, ignores_held: false };
        let has_older = self.source().dead_letters().has_older_for(queue.id, message.position);
        let target = self.queues.get_standard(index);
        if target.capacity().never_accepts(request.body_bytes) {
            return Some(WaitReason::Route);
        }
        if !has_older {
            request.ignores_held =
                !target.capacity().accepts_request(request) && self.wait_graph.add_edge(source.id, queue.id);
            if target.capacity().accepts_request(request) {
                return None;
            }
            target.add_waiting_source(source, request);
        }
        Some(WaitReason::Capacity(queue.id))
    }
}
