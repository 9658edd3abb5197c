//! The guarantees that only a stream has: its offsets, its retention, and a named consumer's stored offset.

use std::collections::BTreeMap;

use super::disk::OperationIndex;
use super::span::Span;
use crate::model::StreamInfo;

pub const STREAM: &str = "events";
pub const MAX_LENGTH_BYTES: u64 = 24 * 1024;
pub const MAX_SEGMENT_BYTES: u64 = 4 * 1024;
/// An upper bound on the stored size of a message, without its body.
const MESSAGE_OVERHEAD_BYTES: u64 = 160;
/// Retention stops within one segment of the limit. A follower's segment has up to 8 KiB and one message of 6 KiB,
/// and the size of a partly removed one is an estimate.
const MIN_RETAINED_BYTES: u64 = MAX_LENGTH_BYTES - 20 * 1024;

/// A message that a consumer of the stream has received.
#[derive(Clone, Copy, Debug)]
pub struct StreamDelivery {
    pub tag: u64,
    pub offset: u64,
    pub number: u64,
    pub received_at: OperationIndex,
}

/// A recovered stream.
#[derive(Default)]
pub struct StreamContents {
    pub info: StreamInfo,
    /// Each message's offset and number, in the order of delivery.
    pub messages: Vec<(u64, u64)>,
    pub body_bytes: u64,
}

impl StreamContents {
    /// Whether retention explains the absence of the message `number`.
    pub fn is_before_first(&self, number: u64) -> bool {
        self.info.first_offset > 0 && self.messages.first().is_some_and(|(_, first)| number < *first)
    }

    /// Whether the message `number` is present, at an offset before `end_offset`.
    pub fn is_before_offset(&self, number: u64, end_offset: u64) -> bool {
        self.messages.iter().take_while(|(offset, _)| *offset < end_offset).any(|(_, other)| *other == number)
    }

    /// Returns the named consumer's stored offset, or 0 if it has none.
    fn get_stored_offset(&self) -> u64 {
        self.info.named_consumers.first().map_or(0, |consumer| consumer.next_offset)
    }
}

#[derive(Clone, Default)]
pub struct StreamModel {
    /// The first offset at startup. A crash may undo retention, so the model ignores earlier messages.
    pub initial_first_offset: u64,
    /// By offset: the message's number, and when a client first received it.
    observations: BTreeMap<u64, (u64, OperationIndex)>,
    /// Each offset before which the named consumer has acked everything, ascending, and the span of that ack.
    pub acks: Vec<(u64, Span)>,
}

impl StreamModel {
    /// Returns the model of a broker that recovered `contents` at `recovered_at`.
    pub fn after_recovery(contents: &StreamContents, recovered_at: OperationIndex) -> Self {
        let messages = contents.messages.iter();
        Self {
            initial_first_offset: contents.info.first_offset,
            observations: messages.map(|(offset, number)| (*offset, (*number, recovered_at))).collect(),
            acks: vec![(contents.get_stored_offset(), Span { start: 0, end: recovered_at })],
        }
    }

    /// Panics if the offset of `delivery` has had another message.
    pub fn record_delivery(&mut self, delivery: &StreamDelivery) {
        let StreamDelivery { offset, number, received_at, .. } = *delivery;
        let (expected, observed_at) = self.observations.entry(offset).or_insert((number, received_at));
        assert_eq!(number, *expected, "offset {offset} has had two messages");
        *observed_at = received_at.min(*observed_at);
    }

    /// Returns a violation if `contents` cannot be the state at any time within `crash_span`.
    pub fn check(&self, contents: &StreamContents, crash_span: Span) -> Result<(), String> {
        let StreamInfo { first_offset, next_offset, .. } = contents.info;
        let offsets = Vec::from_iter(contents.messages.iter().map(|(offset, _)| *offset));
        if !offsets.iter().copied().eq(first_offset..next_offset) {
            return Err(format!("the stream reports {first_offset}..{next_offset}, but has {offsets:?}"));
        }
        let retained_bytes = contents.body_bytes + offsets.len() as u64 * MESSAGE_OVERHEAD_BYTES;
        if first_offset > 0 && retained_bytes < MIN_RETAINED_BYTES {
            return Err(format!(
                "the stream retains only {retained_bytes} bytes, from offset {first_offset}"
            ));
        }
        for (offset, (expected, observed_at)) in self.observations.range(first_offset..) {
            let actual = contents.messages.get((offset - first_offset) as usize).map(|(_, number)| number);
            if *observed_at <= crash_span.start && actual != Some(expected) {
                return Err(format!(
                    "message {expected} was delivered at offset {offset} and is lost: the stream has {actual:?}"
                ));
            }
        }
        self.check_stored_offset(contents, crash_span)
    }

    fn check_stored_offset(&self, contents: &StreamContents, crash_span: Span) -> Result<(), String> {
        let first_offset = contents.info.first_offset.max(self.initial_first_offset);
        let find_last_ack = |predicate: fn(Option<bool>) -> bool| {
            let ack = self.acks.iter().rfind(|(_, span)| predicate(span.has_completed_by(crash_span)));
            ack.map_or(0, |(offset, _)| *offset).max(first_offset)
        };
        let expected = find_last_ack(|is_complete| is_complete == Some(true))
            ..=find_last_ack(|is_complete| is_complete != Some(false));
        let actual = contents.get_stored_offset().max(first_offset);
        if actual < *expected.start() {
            Err(format!("the stored offset {} is lost: the consumer resumes at {actual}", expected.start()))
        } else if actual > *expected.end() {
            Err(format!("the consumer resumes at offset {actual}, but has not acked {}", expected.end()))
        } else {
            Ok(())
        }
    }
}
