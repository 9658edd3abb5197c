//! The hash by which messages are deduplicated.

use sha2::{Digest, Sha256};

use crate::model::{Envelope, argument};
use crate::queue::settings::Deduplication;

/// The first 128 bits of a SHA-256, so that collisions are negligible. In an index, the lowest bit of
/// the first byte is replaced by whether the message is persistent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::queue::state) struct DedupKey([u8; Self::BYTES]);

impl DedupKey {
    pub const BYTES: usize = 16;

    /// An empty or void key counts as absent. Otherwise all messages with one would be duplicates.
    pub fn from_envelope(envelope: &Envelope, mode: Deduplication) -> Option<Self> {
        let properties = envelope.properties();
        let header = properties.header(argument::DEDUPLICATION_KEY).map(|header| header.as_key());
        let message_id = properties.message_id().filter(|_| mode != Deduplication::WhileQueued);
        let key = [header.as_deref(), message_id].into_iter().flatten().find(|key| !key.is_empty())?;
        Sha256::digest(key).first_chunk().copied().map(Self)
    }

    /// `None` unless `bytes` has a length of [`Self::BYTES`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn to_persistent(mut self) -> Self {
        self.0[0] |= 1;
        self
    }

    pub fn to_transient(mut self) -> Self {
        self.0[0] &= !1;
        self
    }

    pub fn with_persistence_of(self, envelope: &Envelope) -> Self {
        if envelope.is_persistent() { self.to_persistent() } else { self.to_transient() }
    }

    pub fn is_persistent(self) -> bool {
        self.0[0] & 1 == 1
    }
}
