//! A handler thread: it runs jobs, and turns their outcomes into settlements.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::state::WorkerState;
use crate::client::handles::Delivery;
use crate::model::FailureAction;
use crate::threads::get_panic_message;

pub(crate) enum JobOutcome {
    Succeeded,
    Failed {
        action: FailureAction,
        error: String,
    },
    /// The job returns to its queue as if it had never been delivered.
    NotStarted,
}

/// Runs jobs until the shutdown begins.
pub(super) fn run_jobs(
    state: &WorkerState,
    slot_index: usize,
    handler: &impl Fn(&Delivery, &WorkerState) -> JobOutcome,
) {
    while let Some(delivery) = state.start_job(slot_index) {
        // The broker has requeued a job that was prefetched on a lost connection.
        let outcome =
            if delivery.is_stale() { JobOutcome::NotStarted } else { run_job(state, &delivery, handler) };
        settle_job(state.finish_job(slot_index, delivery), outcome);
    }
}

fn run_job(
    state: &WorkerState,
    delivery: &Delivery,
    handler: &impl Fn(&Delivery, &WorkerState) -> JobOutcome,
) -> JobOutcome {
    catch_unwind(AssertUnwindSafe(|| handler(delivery, state))).unwrap_or_else(|payload| JobOutcome::Failed {
        action: FailureAction::Retry,
        error: format!("the handler panicked: {}", get_panic_message(&*payload)),
    })
}

fn settle_job(delivery: Delivery, outcome: JobOutcome) {
    let result = match outcome {
        JobOutcome::Succeeded => delivery.ack(),
        JobOutcome::Failed { action, error } => {
            log::warn!("job {} failed: {error:?}", delivery.format_id());
            delivery.fail_job(action, &error)
        }
        // If the release fails, the broker has requeued the job, and no result is lost.
        JobOutcome::NotStarted => delivery.release().or(Ok(())),
    };
    if let Err(error) = result {
        log::warn!("cannot report a job's result, so the job will run again: {error}");
    }
}
