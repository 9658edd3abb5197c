//! Publisher confirms, which a broker may send in any order.

use std::collections::VecDeque;

/// The state of each publish since the oldest unconfirmed one.
#[derive(Default)]
pub(super) struct ConfirmWindow {
    settled_count: u64,
    is_settled: VecDeque<bool>,
}

impl ConfirmWindow {
    pub fn settled_count(&self) -> u64 {
        self.settled_count
    }

    pub fn unconfirmed_count(&self) -> u64 {
        self.is_settled.len() as u64
    }

    #[inline]
    pub fn record_publish(&mut self) {
        self.is_settled.push_back(false);
    }

    /// Applies an ack or a nack, and calls `visit` with each sequence number that it settles.
    pub fn settle(&mut self, tag: u64, multiple: bool, mut visit: impl FnMut(u64)) {
        let first_sequence = if multiple { 0 } else { tag }.max(self.settled_count + 1);
        for sequence in first_sequence..=tag.min(self.settled_count + self.unconfirmed_count()) {
            let index = (sequence - self.settled_count - 1) as usize;
            if !std::mem::replace(&mut self.is_settled[index], true) {
                visit(sequence);
            }
        }
        while self.is_settled.pop_front_if(|is_settled| *is_settled).is_some() {
            self.settled_count += 1;
        }
    }
}
