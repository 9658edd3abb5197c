//! One queue's changes, in a few bytes each.

use prost::encoding::{decode_varint, encode_varint};

use super::series::{SERIES_COUNT, SeriesValues};
use super::timeline::{Change, Step, compact_changes};

const MAX_VARINT_BYTES: usize = 10;
const MAX_CHANGE_BYTES: usize = (2 + SERIES_COUNT) * MAX_VARINT_BYTES;
/// The buffer grows by a constant, because doubling would leave up to half of it unused.
const GROWTH_BYTES: usize = 64;

/// A change is a sequence of varints: the number of steps since the previous change, a bit mask of the series that
/// changed, and the ZigZag encoding of each of their deltas.
#[derive(Default)]
pub(super) struct PackedChanges {
    bytes: Vec<u8>,
    /// The step from which the first change counts.
    base_step: Step,
    last_step: Step,
}

impl PackedChanges {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// `change` must not precede the last one.
    pub fn push(&mut self, change: Change) {
        if self.bytes.capacity() - self.bytes.len() < MAX_CHANGE_BYTES {
            self.bytes.reserve_exact(MAX_CHANGE_BYTES + GROWTH_BYTES);
        }
        let deltas = || change.delta.0.into_iter().enumerate().filter(|(_, delta)| *delta != 0);
        encode_varint(change.step.0 - self.last_step.0, &mut self.bytes);
        encode_varint(deltas().map(|(index, _)| 1 << index).sum(), &mut self.bytes);
        for (_, delta) in deltas() {
            encode_varint(((delta << 1) ^ (delta >> 63)).cast_unsigned(), &mut self.bytes);
        }
        self.last_step = change.step;
    }

    pub fn unpack(&self) -> Vec<Change> {
        let mut remaining = self.bytes.as_slice();
        let mut step = self.base_step;
        let mut changes = Vec::new();
        while !remaining.is_empty() {
            let change = decode_change(&mut remaining, step);
            step = change.step;
            changes.push(change);
        }
        changes
    }

    /// Applies [`compact_changes`], and then drops the oldest changes until the others fit in `max_bytes`. Returns
    /// the step of the last that did not fit.
    pub fn compact(&mut self, current: Step, max_bytes: usize) -> Option<Step> {
        let mut changes = self.unpack();
        compact_changes(&mut changes, current);
        self.bytes.clear();
        self.base_step = Step::default();
        self.last_step = Step::default();
        for change in changes {
            self.push(change);
        }

        let mut remaining = self.bytes.as_slice();
        let mut dropped_step = None;
        while remaining.len() > max_bytes {
            self.base_step = decode_change(&mut remaining, self.base_step).step;
            dropped_step = Some(self.base_step);
        }
        let dropped_bytes = self.bytes.len() - remaining.len();
        self.bytes.drain(..dropped_bytes);
        self.bytes.shrink_to(self.bytes.len() + MAX_CHANGE_BYTES + GROWTH_BYTES);
        dropped_step
    }
}

fn decode_change(bytes: &mut &[u8], previous_step: Step) -> Change {
    let mut read_varint = || decode_varint(bytes).expect("the buffer contains only complete changes");
    let step = Step(previous_step.0 + read_varint());
    let mask = read_varint();
    let mut delta = SeriesValues::default();
    for index in (0..SERIES_COUNT).filter(|index| mask & (1 << index) != 0) {
        let encoded = read_varint();
        delta.0[index] = (encoded >> 1).cast_signed() ^ -(encoded & 1).cast_signed();
    }
    Change { step, delta }
}
