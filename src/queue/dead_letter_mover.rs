//! Passes a queue's dead letters to the [`MoveHandler`], and retries the held ones. Every call may block.
//!
//! Nothing polls: a target retries its sources once it has capacity, and the broker retries
//! unroutable dead letters after a topology change.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::error::QueueError;
use super::length::Length;
use super::state::{CapacityRequest, WaitReason};
use super::{MoveHandler, Queue};
use crate::store::CommitNumber;

/// The limits of what one attempt reads.
const MAX_BATCH: Length = Length { count: 2048, body_bytes: 4 * 1024 * 1024 };
const FIRST_ONLY: Length = Length { count: 1, body_bytes: 1 };
/// After this many consecutive attempts that a topology change interrupted, the next one proceeds
/// regardless, so that a stream of declarations cannot starve dead-lettering.
const MAX_INTERRUPTED_ATTEMPTS: u32 = 8;

/// Locked while dead letters of the queue are being moved, which keeps them in order. It is locked
/// before the topology, and never together with that of another queue.
#[derive(Default)]
pub(super) struct MoveState {
    /// The journal commit that includes the last move.
    pub last_commit: Option<CommitNumber>,
    /// The topology generation against which the held dead letters were last routed.
    probed_generation: u64,
    interrupted_attempts: u32,
}

pub(super) struct DeadLetterMover<'a> {
    queue: &'a Arc<Queue>,
    handler: &'a dyn MoveHandler,
}

impl<'a> DeadLetterMover<'a> {
    pub fn new(queue: &'a Arc<Queue>, handler: &'a dyn MoveHandler) -> Self {
        Self { queue, handler }
    }

    /// Tries to move each dead letter that is pending now, and waits until the moves are durable.
    pub fn flush(&self) -> Result<(), QueueError> {
        let queue = self.queue;
        let journal = &queue.services.store.journal;
        let last_sequence = queue.inspect(|state| state.dead_letters().last_sequence());
        loop {
            let last_commit = queue.move_state.lock().last_commit;
            if let Some(commit) = last_commit {
                journal.wait_until_synced(commit).map_err(QueueError::Store)?;
            }
            let is_done = queue.inspect(|state| {
                let first_pending = state.dead_letters().first_pending_sequence();
                state.check_available().is_err() || first_pending.is_none_or(|first| first > last_sequence)
            });
            if !is_done {
                self.move_pending()?;
            } else if queue.move_state.lock().last_commit == last_commit {
                return Ok(());
            } else {
                return journal.wait_until_synced(journal.latest_commit()).map_err(QueueError::Store);
            }
        }
    }

    /// Routes the held dead letters again after a topology change.
    pub fn reroute(&self) -> Result<(), QueueError> {
        self.probe_routes(&mut self.queue.move_state.lock())?;
        // Each of these may have its own routing key, so probing the oldest is not enough.
        self.queue.update(|state| state.retry_dead_letters(WaitReason::Route));
        self.flush()
    }

    /// Tries to move one batch of pending dead letters.
    pub fn move_pending(&self) -> Result<(), QueueError> {
        if self.queue.inspect(|state| state.dead_letters().first_pending_sequence().is_none()) {
            return Ok(());
        }
        self.probe_and_move(WaitReason::Pending, MAX_BATCH)
    }

    /// Fills this queue's free capacity from the queues that hold dead letters for it.
    pub fn serve_waiting_sources(&self) -> Result<(), QueueError> {
        let target = self.queue;
        let wait_reason = WaitReason::Capacity(target.id);
        for _ in 0..target.inspect(|state| state.waiting_source_count()) {
            let next =
                target.update(|state| Some((state.pop_waiting_source()?, state.capacity().estimate_free())));
            let Some((source, free)) = next else { break };
            let Some(source) = source.upgrade() else { continue };

            let limit = Length {
                count: free.count.clamp(1, MAX_BATCH.count),
                body_bytes: free.body_bytes.clamp(1, MAX_BATCH.body_bytes),
            };
            let source_mover = DeadLetterMover::new(&source, self.handler);
            let result = source_mover.probe_and_move(wait_reason, limit);
            let has_more = source.inspect(|state| {
                state.check_available().is_ok()
                    && state.dead_letters().iter_waiting(wait_reason).next().is_some()
            });
            if has_more {
                // If the next one does not fit, the attempt to move it registers its actual size.
                target.update(|state| {
                    if !state.has_waiting_source(source.id) {
                        state.add_waiting_source(&source, CapacityRequest::SMALLEST);
                    }
                });
            }
            result?;
        }
        Ok(())
    }

    fn probe_and_move(&self, wait_reason: WaitReason, limit: Length) -> Result<(), QueueError> {
        let mut move_state = self.queue.move_state.lock();
        // Otherwise the batch would overtake older dead letters whose route has just changed.
        self.probe_routes(&mut move_state)?;
        let interrupted_before = move_state.interrupted_attempts;
        self.move_oldest(&mut move_state, wait_reason, limit)?;
        if move_state.interrupted_attempts == interrupted_before {
            move_state.interrupted_attempts = 0;
        }
        Ok(())
    }

    /// After a topology change, retries the oldest dead letter of each wait reason, oldest first.
    /// Once one of them stops waiting, those behind it become pending.
    fn probe_routes(&self, move_state: &mut MoveState) -> Result<(), QueueError> {
        let queue = self.queue;
        let generation = queue.services.topology_generation.load(SeqCst);
        let previous_generation = std::mem::replace(&mut move_state.probed_generation, generation);
        if previous_generation == generation {
            return Ok(());
        }
        let mut wait_reasons = queue.inspect(|state| state.dead_letters().list_wait_reasons());
        wait_reasons.retain(|reason| matches!(reason, WaitReason::Capacity(_) | WaitReason::Route));
        for (index, wait_reason) in wait_reasons.iter().enumerate() {
            let find_first = || queue.inspect(|state| state.dead_letters().iter_waiting(*wait_reason).next());
            let first = find_first();
            self.move_oldest(move_state, *wait_reason, FIRST_ONLY)
                .inspect_err(|_| move_state.probed_generation = previous_generation)?;
            if find_first() != first {
                queue.update(|state| {
                    for wait_reason in &wait_reasons[index..] {
                        state.retry_dead_letters(*wait_reason);
                    }
                });
                break;
            }
        }
        Ok(())
    }

    /// Tries to move the oldest dead letters that wait for `wait_reason`, up to `limit`.
    fn move_oldest(
        &self,
        move_state: &mut MoveState,
        wait_reason: WaitReason,
        limit: Length,
    ) -> Result<(), QueueError> {
        let plan = self.queue.inspect(|state| {
            let positions = state.dead_letters().iter_waiting(wait_reason).take(limit.count as usize);
            state.check_available().is_ok().then(|| state.log().plan_read(positions))
        });
        let Some(plan) = plan else { return Ok(()) };
        let mut reservation = self.queue.create_batch_reservation();
        let mut dead_letters = self.queue.read_entries(plan, limit.body_bytes as usize, &mut reservation)?;
        self.queue.attach_error_texts(&mut dead_letters, &mut reservation)?;
        if dead_letters.is_empty() {
            return Ok(());
        }
        let is_order_sensitive = move_state.interrupted_attempts < MAX_INTERRUPTED_ATTEMPTS
            && self.queue.inspect(|state| state.dead_letters().has_held());
        let is_interrupted = Cell::new(false);
        let may_route = || {
            let generation = self.queue.services.topology_generation.load(SeqCst);
            is_interrupted.set(is_order_sensitive && generation != move_state.probed_generation);
            !is_interrupted.get()
        };
        let commit = self.handler.move_dead_letters(self.queue, &dead_letters, &may_route);
        move_state.last_commit = commit.or(move_state.last_commit);
        move_state.interrupted_attempts += u32::from(is_interrupted.get());
        Ok(())
    }
}
