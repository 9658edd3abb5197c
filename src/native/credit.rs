//! Publish credit: the bytes that a client may publish before the broker has processed them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::Envelope;
use crate::wire::{self, pb};

pub(super) const PUBLISH_CREDIT_BYTES: u64 = 4 * 1024 * 1024;
/// Credit is returned in amounts of at least this size.
const MIN_RETURN_BYTES: u64 = PUBLISH_CREDIT_BYTES / 4;

#[derive(Default)]
pub(super) struct PublishCredit {
    /// The cost of the publishes that the reader has decoded, less the credit returned.
    in_use: Arc<AtomicU64>,
    /// The part of `in_use` whose publishes the broker has processed.
    to_return: u64,
}

impl PublishCredit {
    /// The counter to which the reader adds each publish's cost.
    pub fn in_use(&self) -> &Arc<AtomicU64> {
        &self.in_use
    }

    pub fn record_messages(&mut self, messages: &[Envelope]) {
        self.to_return += messages.iter().map(|message| wire::envelope_cost(message.as_bytes())).sum::<u64>();
    }

    pub fn record_completed_request(&mut self) {
        self.to_return += wire::PUBLISH_COST;
    }

    /// Returns the credit to send to the client, once it reaches `MIN_RETURN_BYTES`.
    pub fn take_returnable(&mut self) -> Option<u64> {
        if self.to_return < MIN_RETURN_BYTES {
            return None;
        }
        self.in_use.fetch_sub(self.to_return, Relaxed);
        Some(std::mem::take(&mut self.to_return))
    }
}

pub(super) fn compute_publish_cost(publish: &pb::Publish) -> u64 {
    wire::PUBLISH_COST + publish.messages.iter().map(|envelope| wire::envelope_cost(envelope)).sum::<u64>()
}
