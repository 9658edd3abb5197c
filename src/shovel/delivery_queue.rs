//! The messages that a source has received and that the transfer has not taken.

use std::collections::VecDeque;

use crate::model::Envelope;

/// The limit on a source's buffer, and separately on the publishes that await a confirm. One message may exceed it.
pub(super) const MAX_BUFFERED_BYTES: usize = 4 * 1024 * 1024;

pub(super) struct SourceMessage {
    /// Ascends in the order of delivery.
    pub tag: u64,
    pub envelope: Envelope,
}

impl SourceMessage {
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.envelope.as_bytes().len()
    }
}

/// A FIFO that knows its size.
#[derive(Default)]
pub(super) struct DeliveryQueue {
    messages: VecDeque<SourceMessage>,
    size_bytes: usize,
}

impl DeliveryQueue {
    pub fn push(&mut self, message: SourceMessage) {
        self.size_bytes += message.size_bytes();
        self.messages.push_back(message);
    }

    pub fn pop(&mut self) -> Option<SourceMessage> {
        self.messages.pop_front().inspect(|message| self.size_bytes -= message.size_bytes())
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.size_bytes >= MAX_BUFFERED_BYTES
    }
}
