//! The transition out of unacked for a requeue or a reject with an error text.

use std::time::Duration;

use super::QueueState;
use crate::model::{Backoff, DeliveryFailure, FailureAction, FailureKind, argument};
use crate::queue::delivery::DeliveryHandle;
use crate::queue::retry::RetryCause;
use crate::queue::settings::{MAX_MILLIS, QueueSettings};
use crate::store::{DeadLetterReason, Durability};
use crate::threads::Timestamp;

/// The back-off of a job whose queue has none. It doubles from the first to the second.
const DEFAULT_MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const DEFAULT_MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

impl QueueState {
    /// Stores the error text of `failure` and settles `handle`. Does nothing once the queue is closed.
    pub fn fail_delivery(&mut self, handle: DeliveryHandle, failure: &DeliveryFailure, now: Timestamp) {
        if self.is_closed {
            return;
        }
        self.last_active = now;
        self.progress.record_progress(now);
        self.unacked_count -= 1;
        self.unacked_bytes -= u64::from(handle.body_bytes);
        let is_discarded =
            failure.kind == FailureKind::Reject && self.settings.dead_letter_exchange.is_none();
        if !is_discarded {
            let durability = Durability::durable_if(handle.is_persistent);
            self.log.set_error_text(handle.position, &failure.error, durability, now);
        }
        match failure.kind {
            FailureKind::Requeue => self.requeue(handle, RetryCause::Failed, now),
            FailureKind::Job(FailureAction::Retry) => {
                self.requeue_with_delay(handle, RetryCause::Failed, now, compute_job_retry_millis);
            }
            FailureKind::Job(FailureAction::RetryAfter(delay)) => {
                let millis = argument::to_millis(delay).cast_unsigned().min(MAX_MILLIS);
                self.requeue_with_delay(handle, RetryCause::Failed, now, |_, _| Some(millis));
            }
            FailureKind::Reject => {
                self.mark_dead_letter(handle.position, handle.summary(), DeadLetterReason::Rejected);
            }
            FailureKind::Job(FailureAction::Reject) => {
                self.mark_dead_letter(handle.position, handle.summary(), DeadLetterReason::JobFailed);
            }
        }
    }
}

/// The delay after a job's failure number `count`. The default applies unless the queue's back-off does.
fn compute_job_retry_millis(settings: &QueueSettings, count: u32) -> Option<u64> {
    settings.compute_retry_millis(RetryCause::Failed, count).or_else(|| {
        let backoff = Backoff::new(DEFAULT_MIN_RETRY_DELAY, DEFAULT_MAX_RETRY_DELAY);
        Some(settings.apply_jitter(backoff.after(count)))
    })
}
