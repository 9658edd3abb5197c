//! Tracks the offset at which a stream's consumer resumes after a reconnection.

use std::collections::VecDeque;

use bytes::Bytes;

use super::delivery_batch::DeliveryBatch;
use crate::model::{Envelope, Outcome, argument};

/// The progress of one consumer on one transport.
pub(super) struct StreamPosition {
    /// The offset after the last delivery, or else the start offset. `None` until a consumer that starts at a
    /// time has a delivery.
    next_offset: Option<u64>,
    /// In ascending order. The prefetch bounds its length.
    unsettled: VecDeque<UnsettledDelivery>,
    /// The lowest offset that was requeued or released. A stream does not redeliver it to a running consumer.
    first_requeued_offset: Option<u64>,
}

struct UnsettledDelivery {
    tag: u64,
    offset: u64,
}

impl StreamPosition {
    pub fn new(start_offset: Option<u64>) -> Self {
        Self { next_offset: start_offset, unsettled: VecDeque::new(), first_requeued_offset: None }
    }

    /// Returns the first offset that the application has neither acked nor rejected.
    pub fn get_resume_offset(&self) -> Option<u64> {
        let first_unsettled_offset = self.unsettled.front().map(|delivery| delivery.offset);
        [self.first_requeued_offset, first_unsettled_offset, self.next_offset].into_iter().flatten().min()
    }

    pub fn record_deliveries(&mut self, batch: &DeliveryBatch) {
        let messages = batch.remaining_messages();
        let tags = batch.remaining_tags();
        let first_offset = messages.first().and_then(read_offset);
        let Some(end_offset) = messages.last().and_then(read_offset).map(|last| last + 1) else { return };
        self.next_offset = Some(end_offset);
        match first_offset {
            // No offset was skipped, so the other messages need no parsing.
            Some(first_offset) if end_offset.checked_sub(first_offset) == Some(messages.len() as u64) => {
                let deliveries = tags.zip(first_offset..end_offset);
                self.unsettled.extend(deliveries.map(|(tag, offset)| UnsettledDelivery { tag, offset }));
            }
            _ => {
                self.unsettled.extend(tags.zip(messages).filter_map(|(tag, message)| {
                    Some(UnsettledDelivery { tag, offset: read_offset(message)? })
                }))
            }
        }
    }

    /// Does nothing if `tag` belongs to another consumer.
    pub fn record_settlement(&mut self, tag: u64, outcome: Outcome) {
        let delivery = self.unsettled.pop_front_if(|delivery| delivery.tag == tag).or_else(|| {
            let index = self.unsettled.binary_search_by_key(&tag, |delivery| delivery.tag).ok()?;
            self.unsettled.remove(index)
        });
        if let Some(UnsettledDelivery { offset, .. }) = delivery
            && !matches!(outcome, Outcome::Ack | Outcome::Reject)
        {
            self.first_requeued_offset = Some(self.first_requeued_offset.unwrap_or(offset).min(offset));
        }
    }
}

fn read_offset(message: &Bytes) -> Option<u64> {
    read_stream_offset(&Envelope::parse(message.clone()).ok()?)
}

pub(crate) fn read_stream_offset(envelope: &Envelope) -> Option<u64> {
    envelope.properties().header(argument::STREAM_OFFSET)?.decode().as_i64()?.try_into().ok()
}
