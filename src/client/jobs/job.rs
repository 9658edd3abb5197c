//! A handler's argument and its error.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::client::handles::Delivery;
use crate::client::worker::{JobOutcome, WorkerState};
use crate::model::FailureAction;

/// One attempt at a job, as its handler sees it.
pub struct Job<'a, T> {
    payload: T,
    delivery: &'a Delivery,
    worker: &'a WorkerState,
}

impl<T> Job<'_, T> {
    /// Returns the value that was enqueued.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Returns the number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.delivery.delivery_count().saturating_add(1)
    }

    /// Returns the message, for its id, its headers and its [last error](Delivery::last_error).
    pub fn delivery(&self) -> &Delivery {
        self.delivery
    }

    /// Returns whether the worker's shutdown has begun. A long job can then save its progress and return
    /// an error, to be retried.
    pub fn is_shutting_down(&self) -> bool {
        self.worker.is_stopping()
    }
}

impl<T: fmt::Debug> fmt::Debug for Job<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("payload", &self.payload)
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

/// The result of a handler that returns a [`JobError`].
pub type JobResult = Result<(), JobError>;

/// Why a job failed, and what happens to it next. Its text is stored with the job.
///
/// Any [`Display`](fmt::Display) value converts into one that retries the job after the queue's back-off,
/// so a handler can use `?`, or return its own error type.
// It must not implement `Display`: the conversion would then conflict with `From<Self>`.
#[derive(Debug)]
pub struct JobError {
    action: FailureAction,
    message: String,
}

impl JobError {
    /// Retries the job after `delay` instead of the queue's back-off. It counts towards the delivery limit.
    pub fn retry_after(delay: Duration, error: impl fmt::Display) -> Self {
        Self::new(FailureAction::RetryAfter(delay), error)
    }

    /// Dead-letters the job without a retry.
    pub fn permanent(error: impl fmt::Display) -> Self {
        Self::new(FailureAction::Reject, error)
    }

    fn new(action: FailureAction, error: impl fmt::Display) -> Self {
        // With the alternate flag, error types such as `anyhow`'s include their causes.
        Self { action, message: format!("{error:#}") }
    }
}

impl<E: fmt::Display> From<E> for JobError {
    fn from(error: E) -> Self {
        Self::new(FailureAction::Retry, error)
    }
}

/// Parses the body of `delivery`, and passes it to `handler`.
pub(super) fn run_typed_job<T: DeserializeOwned, E: Into<JobError>>(
    delivery: &Delivery,
    worker: &WorkerState,
    handler: &impl Fn(&Job<'_, T>) -> Result<(), E>,
) -> JobOutcome {
    let result = match serde_json::from_slice(delivery.body()) {
        Ok(payload) => handler(&Job { payload, delivery, worker }).map_err(Into::into),
        Err(error) => Err(JobError::permanent(format_args!("cannot parse the payload: {error}"))),
    };
    match result {
        Ok(()) => JobOutcome::Succeeded,
        Err(JobError { action, message }) => JobOutcome::Failed { action, error: message },
    }
}
