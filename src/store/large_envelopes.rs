//! Tracks the large envelopes in all tails, so that one that many queues share is charged once.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::Envelope;

/// Smaller envelopes are not tracked: that would cost a noticeable part of their publishing time.
const MIN_BYTES: usize = 32 * 1024;

/// An envelope's address and length.
type AllocationKey = (usize, usize);

#[derive(Default)]
pub(super) struct LargeEnvelopes {
    reference_counts: Mutex<HashMap<AllocationKey, usize>>,
    total_bytes: AtomicUsize,
    duplicate_bytes: AtomicUsize,
}

/// One tail's reference to a large envelope. Dropping it removes it from the totals.
pub(super) struct LargeEnvelopeGuard {
    envelopes: Arc<LargeEnvelopes>,
    key: AllocationKey,
}

#[inline]
pub(crate) fn is_large_envelope(envelope: &Envelope) -> bool {
    envelope.as_bytes().len() >= MIN_BYTES
}

impl LargeEnvelopes {
    pub fn add_reference(self: &Arc<Self>, envelope: &Envelope) -> LargeEnvelopeGuard {
        let length = envelope.as_bytes().len();
        let key = (envelope.as_bytes().as_ptr().addr(), length);
        let mut reference_counts = self.reference_counts.lock();
        let count = reference_counts.entry(key).or_default();
        *count += 1;
        self.total_bytes.fetch_add(length, SeqCst);
        if *count > 1 {
            self.duplicate_bytes.fetch_add(length, SeqCst);
        }
        LargeEnvelopeGuard { envelopes: Arc::clone(self), key }
    }

    /// The envelopes' size, counted once for each reference.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes.load(SeqCst)
    }

    /// The part of `total_bytes` that uses no memory, because it repeats another reference.
    pub fn duplicate_bytes(&self) -> usize {
        self.duplicate_bytes.load(SeqCst)
    }
}

impl LargeEnvelopeGuard {
    pub fn envelope_bytes(&self) -> usize {
        self.key.1
    }
}

impl Drop for LargeEnvelopeGuard {
    fn drop(&mut self) {
        let mut reference_counts = self.envelopes.reference_counts.lock();
        self.envelopes.total_bytes.fetch_sub(self.envelope_bytes(), SeqCst);
        if let Some(count) = reference_counts.get_mut(&self.key).filter(|count| **count > 1) {
            *count -= 1;
            self.envelopes.duplicate_bytes.fetch_sub(self.envelope_bytes(), SeqCst);
        } else {
            reference_counts.remove(&self.key);
        }
    }
}
