//! Why a delivery failed, and the header that shows it.

use std::time::Duration;

use super::{Envelope, Outcome, argument};

/// The maximum length of an error text.
pub(crate) const MAX_ERROR_TEXT_BYTES: usize = 4096;

/// What a worker requests for a job that failed. The broker never discards the message for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureAction {
    /// A requeue with the queue's back-off, or with a default one if it has none.
    Retry,
    /// A requeue with this delay instead of the back-off.
    RetryAfter(Duration),
    /// A reject. Without a dead-letter target, the message is held.
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// As [`Outcome::Requeue`].
    Requeue,
    /// As [`Outcome::Reject`].
    Reject,
    Job(FailureAction),
}

/// A requeue or a reject with an error text.
#[derive(Clone, Debug)]
pub(crate) struct DeliveryFailure {
    pub kind: FailureKind,
    /// At most [`MAX_ERROR_TEXT_BYTES`].
    pub error: String,
}

impl DeliveryFailure {
    /// Truncates `error` to [`MAX_ERROR_TEXT_BYTES`].
    pub fn new(kind: FailureKind, error: &str) -> Self {
        Self { kind, error: error[..error.floor_char_boundary(MAX_ERROR_TEXT_BYTES)].into() }
    }

    pub fn outcome(&self) -> Outcome {
        match self.kind {
            FailureKind::Reject | FailureKind::Job(FailureAction::Reject) => Outcome::Reject,
            FailureKind::Requeue | FailureKind::Job(_) => Outcome::Requeue,
        }
    }
}

/// Returns a copy of `envelope` whose `x-last-error` is `text`, or absent if that is `None`.
pub(crate) fn replace_last_error(envelope: &Envelope, text: Option<&[u8]>) -> Envelope {
    let edited = envelope.with_headers(|headers| {
        let is_replaced = |name: &[u8]| name == argument::LAST_ERROR.as_bytes();
        headers.copy_fields_except(envelope.properties().headers(), is_replaced)?;
        if let Some(text) = text {
            headers.begin_field(argument::LAST_ERROR)?.write_text(text);
        }
        Ok(())
    });
    edited.unwrap_or_else(|_| envelope.clone())
}

/// Returns whether the properties of `envelope` fit in `max_bytes`, after truncating its `x-last-error` as
/// far as necessary. That header is removed if even an empty one does not fit.
#[inline]
pub(crate) fn fit_properties(envelope: &mut Envelope, max_bytes: usize) -> bool {
    if envelope.as_bytes().len() <= max_bytes {
        return true;
    }
    let excess_bytes = envelope.properties().as_bytes().len().saturating_sub(max_bytes);
    if excess_bytes > 0 {
        truncate_last_error(envelope, excess_bytes);
    }
    envelope.properties().as_bytes().len() <= max_bytes
}

#[cold]
fn truncate_last_error(envelope: &mut Envelope, excess_bytes: usize) {
    let header = envelope.properties().header(argument::LAST_ERROR);
    let Some(text) = header.and_then(|value| value.as_text()) else { return };
    let prefix = text
        .len()
        .checked_sub(excess_bytes)
        .map(|length| &text[..str::from_utf8(text).map_or(length, |text| text.floor_char_boundary(length))]);
    *envelope = replace_last_error(envelope, prefix);
}
