//! A queue's maintenance task: the work that its state machine cannot do without the disk or the broker.

use std::sync::Arc;

use super::consumer::DeliverySink;
use super::dead_letter_mover::DeadLetterMover;
use super::error::QueueError;
use super::read_memory::reserve_buffers;
use super::{MoveHandler, Queue};
use crate::model::Error;
use crate::store::{FlowStatus, PublisherKind};

/// The maximum number of bytes that one batch of pending work reads.
const MAX_WORK_BATCH_BYTES: usize = 4 * 1024 * 1024;
/// The delay after a read that failed because file descriptors or memory ran out.
const READ_RETRY_MILLIS: u64 = 250;
/// The delay while the store is overloaded.
const OVERLOAD_RETRY_MILLIS: u64 = 10;

pub(super) fn run_maintenance(queue: &Arc<Queue>) {
    let Some(handler) = queue.services.move_handler.upgrade() else { return };
    report_discards_and_corruption(queue);
    let store = &queue.services.store;
    if store.flow_control.poll_publish(PublisherKind::Mover) != FlowStatus::Ready {
        queue.maintenance_task.request_in(OVERLOAD_RETRY_MILLIS);
        return;
    }
    let dead_letter_mover = DeadLetterMover::new(queue, &*handler);
    let result = load_uncached_head(queue)
        .and_then(|()| run_pending_work(queue, &*handler))
        .and_then(|()| dead_letter_mover.move_pending())
        .and_then(|()| dead_letter_mover.serve_waiting_sources());
    let transient_error = result.err().filter(QueueError::is_transient);

    let is_expired = queue.update(|state| {
        state.shrink_buffers();
        if store.flow_control.is_read_ahead_full() {
            state.clear_idle_read_ahead();
        }
        // After an error, the overdue timers must not request a run before the retry delay is over.
        if transient_error.is_none() {
            state.finish_maintenance();
        }
        !state.is_closed() && state.is_expired(state.now())
    });
    if let Some(error) = transient_error {
        queue.maintenance_task.request_in(READ_RETRY_MILLIS);
        log::warn!("queue {:?}: {error}; trying again in {READ_RETRY_MILLIS} ms", queue.name);
    } else if is_expired {
        // Deleting the queue counts and logs the dead letters that could not be read.
        let _ = dead_letter_mover.flush();
        handler.delete_expired_queue(queue);
        // A broker that has failed or is stopping deletes nothing, and this task must not spin.
        queue.update(|state| state.renew_lease());
    }
}

/// Writes the log lines and cancels the consumers, neither of which may happen under the lock.
fn report_discards_and_corruption(queue: &Queue) {
    let (discards, corruption) = queue.update(|state| {
        let now = state.now();
        let corruption =
            state.take_unreported_corruption().map(|error| (error, state.scheduler_mut().remove_all()));
        (state.take_unlogged_discards(now), corruption)
    });
    if let Some(discards) = discards {
        queue.log_discards(discards);
    }
    if let Some((error, sinks)) = corruption {
        report_corruption(&queue.vhost, &queue.name, &error, sinks);
    }
}

/// Logs that `error` has stopped the queue or stream `name`, and cancels its consumers.
pub(super) fn report_corruption(vhost: &str, name: &str, error: &Error, sinks: Vec<Arc<dyn DeliverySink>>) {
    log::error!(
        "queue {name:?} in vhost {vhost:?} is stopped: {error}; stop the broker and run \
         `hutchmq check --repair` to salvage what is intact"
    );
    for sink in sinks {
        sink.cancel(&error.to_string());
    }
}

fn load_uncached_head(queue: &Queue) -> Result<(), QueueError> {
    let plan = queue.inspect(|state| state.find_uncached_head().map(|position| state.plan_read(position)));
    let Some(plan) = plan else { return Ok(()) };
    queue.read_ahead(plan, &mut reserve_buffers(&mut queue.create_batch_reservation(), 0))
}

/// Processes one batch of expiry checks or elapsed delays.
fn run_pending_work(queue: &Arc<Queue>, handler: &dyn MoveHandler) -> Result<(), QueueError> {
    let (batch, plan, now) = queue.update(|state| {
        let batch = state.take_work_batch();
        let plan = state.log().plan_read(batch.positions());
        (batch, plan, state.now())
    });
    if plan.is_empty() {
        return Ok(());
    }
    let mut reservation = queue.create_batch_reservation();
    let read_result = queue.read_entries(plan, MAX_WORK_BATCH_BYTES, &mut reservation);
    let entries = read_result.as_deref().unwrap_or_default();
    let due = queue.update(|state| state.process_work_batch(&batch, entries, now));
    if !due.is_empty() {
        handler.move_due_messages(queue, due);
    }
    queue.update(|state| state.finish_work_batch(batch, entries));
    read_result.map(drop)
}
