//! A queue's dispatcher: the thread that delivers its messages to its consumers in batches.
//!
//! It starts with the first consumer, and exits once the queue has had none for an idle timeout.

use std::time::{Duration, Instant};

use super::Queue;
use super::dispatch_batch::DispatchBatch;
use super::dispatch_limiter::DispatchPermit;
use super::error::QueueError;
use super::guard::{DispatcherStatus, WaitResult};
use crate::memory::{MemoryCategory, Reservation};
use crate::store::ReadPlan;

/// The delay after a read that failed because file descriptors or memory ran out.
const READ_RETRY_DELAY: Duration = Duration::from_millis(250);
/// How long a dispatcher waits for a reservation before it checks its queue again.
const RESERVATION_TIMEOUT: Duration = Duration::from_secs(1);

enum ReadStatus {
    Completed,
    /// The dispatcher had to wait for memory. It plans again, since its consumers may be full by now.
    Postponed,
}

pub(super) fn run_dispatcher(queue: &Queue) {
    let mut batch = DispatchBatch::default();
    // Never held while waiting for work, so that a stalled consumer delays no other queue's reads.
    let mut reservation = queue.memory_budget().create_reservation(MemoryCategory::SegmentReads);
    let output_memory = queue.memory_budget().account(MemoryCategory::Output);
    let mut has_read = false;
    loop {
        // Declared before `guard`, so that a panic unlocks the queue before it releases the permit.
        let mut permit;
        let mut guard = queue.lock();
        let now = guard.now();
        batch.settle_sent(&mut guard, now);
        let wait_result = if guard.can_dispatch() {
            WaitResult::Continue
        } else {
            reservation.resize(0);
            queue.drop_excess_read_ahead(&mut guard);
            guard.wait_for_work()
        };
        permit = (guard.dispatcher_status() == DispatcherStatus::AwaitingPermit)
            .then(|| DispatchPermit::new(&queue.services.dispatch_limiter));
        if wait_result == WaitResult::Exit {
            guard.set_dispatcher_status(DispatcherStatus::Absent);
            guard.apply_effects_and_unlock();
            return;
        }
        guard.set_dispatcher_status(DispatcherStatus::Running);
        if output_memory.is_exhausted() {
            guard.apply_effects_and_unlock();
            // This flushes the deferred output, which may be what holds the memory.
            drop(permit);
            output_memory.wait_for_capacity(Instant::now() + RESERVATION_TIMEOUT);
            continue;
        }
        let now = guard.now();
        batch.assign_messages(&mut guard, now);
        let consumer_timeout = guard.settings().consumer_timeout;
        guard.apply_effects_and_unlock();

        batch.send_deliveries(consumer_timeout);
        if let Some(permit) = permit.take() {
            permit.release(batch.sinks().cloned());
        } else {
            for sink in batch.sinks() {
                sink.flush();
            }
        }
        let plan = batch.take_read_plan();
        if has_read || plan.is_none() {
            reservation.resize(0);
        }
        has_read = false;
        let Some(plan) = plan else { continue };
        let result = read_ahead(queue, plan, &mut reservation);
        has_read = !matches!(result, Ok(ReadStatus::Postponed));
        if let Err(error) = result
            && error.is_transient()
        {
            reservation.resize(0);
            log::warn!("queue {:?}: {error}; trying again in {READ_RETRY_DELAY:?}", queue.name);
            std::thread::sleep(READ_RETRY_DELAY);
        }
    }
}

/// Executes `plan` if `reservation` is already granted or can be now. Otherwise waits for it instead.
fn read_ahead(
    queue: &Queue,
    plan: ReadPlan,
    reservation: &mut Reservation,
) -> Result<ReadStatus, QueueError> {
    let mut allocated_bytes = 0;
    let mut is_refused = false;
    queue.read_ahead(plan, &mut |bytes| {
        allocated_bytes += bytes;
        if reservation.bytes() > 0 {
            reservation.resize(allocated_bytes);
        } else {
            is_refused = !reservation.try_reserve(bytes);
        }
        !is_refused
    })?;
    if !is_refused {
        return Ok(ReadStatus::Completed);
    }
    reservation.reserve_blocking(allocated_bytes, Instant::now() + RESERVATION_TIMEOUT);
    Ok(ReadStatus::Postponed)
}
