//! Charges a payload that several stalled writers refer to only once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::output_buffer::OutputBuffer;
use crate::memory::{MemoryBudget, MemoryCategory, Reservation};

/// A payload's address and length.
type PayloadKey = (usize, usize);

#[derive(Clone)]
pub(super) struct SharedPayloads(Arc<Mutex<PayloadTable>>);

struct PayloadTable {
    reference_counts: HashMap<PayloadKey, usize>,
    reservation: Reservation,
}

/// One buffer's references to its payloads. Dropping it releases those that no other buffer has.
pub(super) struct PayloadReferences {
    payloads: SharedPayloads,
    keys: Vec<PayloadKey>,
}

impl SharedPayloads {
    pub fn new(memory_budget: &MemoryBudget) -> Self {
        let reservation = memory_budget.create_reservation(MemoryCategory::Output);
        Self(Arc::new(Mutex::new(PayloadTable { reference_counts: HashMap::new(), reservation })))
    }

    pub fn create_references(&self) -> PayloadReferences {
        PayloadReferences { payloads: self.clone(), keys: Vec::new() }
    }
}

impl PayloadReferences {
    /// Adds the payloads that were appended to `buffer` since the last call.
    pub fn add_payloads(&mut self, buffer: &OutputBuffer) {
        let PayloadTable { reference_counts, reservation } = &mut *self.payloads.0.lock();
        let mut added_bytes = 0;
        for payload in buffer.iter_payloads().skip(self.keys.len()) {
            let key = (payload.as_ptr().addr(), payload.len());
            let count = reference_counts.entry(key).or_default();
            *count += 1;
            added_bytes += if *count == 1 { payload.len() } else { 0 };
            self.keys.push(key);
        }
        reservation.resize(reservation.bytes() + added_bytes);
    }

    /// The size of the payloads that dropping this would release.
    pub fn count_exclusive_bytes(&self) -> usize {
        let table = self.payloads.0.lock();
        self.keys.iter().filter(|key| table.reference_counts[key] == 1).map(|(_, length)| length).sum()
    }
}

impl Drop for PayloadReferences {
    fn drop(&mut self) {
        let PayloadTable { reference_counts, reservation } = &mut *self.payloads.0.lock();
        let mut released_bytes = 0;
        for key in &self.keys {
            if let Some(count) = reference_counts.get_mut(key).filter(|count| **count > 1) {
                *count -= 1;
            } else {
                reference_counts.remove(key);
                released_bytes += key.1;
            }
        }
        reservation.resize(reservation.bytes() - released_bytes);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn payload_is_charged_once_until_its_last_reference_is_dropped() {
        let budget = MemoryBudget::unlimited();
        let get_used_bytes = || budget.account(MemoryCategory::Output).used_bytes();
        let payloads = SharedPayloads::new(&budget);
        let mut buffer = OutputBuffer::default();
        buffer.append_shared(Bytes::from(vec![0; 1000]));
        let [mut first, mut second] = [(); 2].map(|()| payloads.create_references());
        first.add_payloads(&buffer);
        buffer.append_shared(Bytes::from(vec![0; 30]));
        second.add_payloads(&buffer);
        second.add_payloads(&buffer);
        assert_eq!((get_used_bytes(), second.count_exclusive_bytes()), (1030, 30));
        drop(first);
        assert_eq!((get_used_bytes(), second.count_exclusive_bytes()), (1030, 1030));
        drop(second);
        assert_eq!(get_used_bytes(), 0);
    }
}
