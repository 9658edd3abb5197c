//! The wire form of a settlement with an error text.

use std::time::Duration;

use super::convert::Wire;
use super::pb;
use crate::model::{
    DeliveryFailure, Error, FailureAction, FailureKind, MAX_ERROR_TEXT_BYTES, Outcome, Result, argument,
};

/// A delivery's tag, and how it failed.
impl Wire<pb::Settle> for (u64, DeliveryFailure) {
    fn into_wire(self) -> Result<pb::Settle> {
        let (tag, failure) = self;
        let outcome = failure.outcome().into_wire()?;
        let retry_after_ms = match failure.kind {
            FailureKind::Job(FailureAction::RetryAfter(delay)) => {
                Some(argument::to_millis(delay).cast_unsigned())
            }
            _ => None,
        };
        let is_job = matches!(failure.kind, FailureKind::Job(_));
        let failure = pb::settle::Failure { error: failure.error, is_job, retry_after_ms };
        Ok(pb::Settle { tags: vec![tag], outcome, multiple: false, failure: Some(failure) })
    }

    fn from_wire(settle: pb::Settle) -> Result<Self> {
        let (&[tag], false, Some(failure)) = (&settle.tags[..], settle.multiple, settle.failure) else {
            return Err(Error::Invalid("a settle with a failure requires one tag, without multiple".into()));
        };
        let pb::settle::Failure { error, is_job, retry_after_ms } = failure;
        if error.len() > MAX_ERROR_TEXT_BYTES {
            return Err(Error::OverLimit(format!(
                "the error text is {} bytes long, but the limit is {MAX_ERROR_TEXT_BYTES}",
                error.len()
            )));
        }
        let kind = match (Outcome::from_wire(settle.outcome)?, is_job, retry_after_ms) {
            (Outcome::Requeue, false, None) => FailureKind::Requeue,
            (Outcome::Reject, false, None) => FailureKind::Reject,
            (Outcome::Requeue, true, None) => FailureKind::Job(FailureAction::Retry),
            (Outcome::Reject, true, None) => FailureKind::Job(FailureAction::Reject),
            (Outcome::Requeue, true, Some(millis)) => {
                FailureKind::Job(FailureAction::RetryAfter(Duration::from_millis(millis)))
            }
            (_, _, Some(_)) => {
                return Err(Error::Invalid("retry_after_ms requires the outcome Requeue and is_job".into()));
            }
            (outcome, _, None) => {
                return Err(Error::Invalid(format!("the outcome {outcome:?} cannot have a failure")));
            }
        };
        Ok((tag, DeliveryFailure { kind, error }))
    }
}
