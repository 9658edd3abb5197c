//! An iterator over the messages of one `deliver` response.

use std::iter::Peekable;
use std::ops::Range;
use std::vec;

use bytes::Bytes;

use crate::wire::pb;

pub(crate) struct DeliveryBatch {
    /// The connection epoch in which the batch arrived.
    pub epoch: u64,
    first_tag: u64,
    next_index: u64,
    messages: vec::IntoIter<Bytes>,
    redelivered_indexes: Peekable<vec::IntoIter<u32>>,
}

/// A delivery whose envelope is not yet parsed.
pub(crate) struct RawDelivery {
    pub bytes: Bytes,
    pub epoch: u64,
    pub tag: u64,
    pub redelivered: bool,
}

impl DeliveryBatch {
    pub fn new(deliver: pb::Deliver, epoch: u64) -> Self {
        Self {
            epoch,
            first_tag: deliver.first_tag,
            next_index: 0,
            messages: deliver.messages.into_iter(),
            redelivered_indexes: deliver.redelivered.into_iter().peekable(),
        }
    }

    #[inline]
    pub fn remaining_count(&self) -> usize {
        self.messages.len()
    }

    pub fn remaining_messages(&self) -> &[Bytes] {
        self.messages.as_slice()
    }

    pub fn remaining_tags(&self) -> Range<u64> {
        let next_tag = self.first_tag.saturating_add(self.next_index);
        next_tag..next_tag.saturating_add(self.remaining_count() as u64)
    }
}

impl Iterator for DeliveryBatch {
    type Item = RawDelivery;

    #[inline]
    fn next(&mut self) -> Option<RawDelivery> {
        let bytes = self.messages.next()?;
        let redelivered =
            self.redelivered_indexes.next_if(|index| u64::from(*index) == self.next_index).is_some();
        let tag = self.first_tag.saturating_add(self.next_index);
        self.next_index += 1;
        Some(RawDelivery { bytes, epoch: self.epoch, tag, redelivered })
    }
}
