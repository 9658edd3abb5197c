//! Deduplication without a window: the keys of the messages that are still in the queue.
//!
//! The body of a key's log entry is the key followed by its message's position, big-endian.

use byteorder::{BigEndian, ByteOrder};
use foldhash::{HashMap, HashSet};

use super::key::DedupKey;
use crate::store::Position;

const ENTRY_BODY_BYTES: usize = DedupKey::BYTES + size_of::<u64>();

#[derive(Default)]
pub(super) struct QueuedKeys {
    keys: HashSet<DedupKey>,
    /// By message position: its key, and the position of that key's log entry.
    by_message: HashMap<Position, (DedupKey, Position)>,
}

impl QueuedKeys {
    pub fn encode_entry_body(key: DedupKey, message_position: Position) -> [u8; ENTRY_BODY_BYTES] {
        let mut body = [0; ENTRY_BODY_BYTES];
        let (key_bytes, position_bytes) = body.split_at_mut(DedupKey::BYTES);
        key_bytes.copy_from_slice(key.as_bytes());
        BigEndian::write_u64(position_bytes, message_position.0);
        body
    }

    pub fn decode_entry_body(body: &[u8]) -> Option<(DedupKey, Position)> {
        if body.len() != ENTRY_BODY_BYTES {
            return None;
        }
        let (key_bytes, position_bytes) = body.split_at(DedupKey::BYTES);
        Some((DedupKey::from_bytes(key_bytes)?, Position(BigEndian::read_u64(position_bytes))))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.by_message.len()
    }

    pub fn contains(&self, key: DedupKey) -> bool {
        self.keys.contains(&key)
    }

    pub fn insert(&mut self, key: DedupKey, message_position: Position, key_position: Position) {
        self.keys.insert(key);
        self.by_message.insert(message_position, (key, key_position));
    }

    /// Removes the key of the message at `message_position`, and returns it with its own position.
    pub fn remove(&mut self, message_position: Position) -> Option<(DedupKey, Position)> {
        let (key, key_position) = self.by_message.remove(&message_position)?;
        self.keys.remove(&key);
        if self.len() < self.by_message.capacity() / 8 {
            self.keys.shrink_to(self.len() * 2);
            self.by_message.shrink_to(self.len() * 2);
        }
        Some((key, key_position))
    }

    /// The positions of the messages that have a key, in ascending order.
    pub fn list_messages(&self) -> Vec<Position> {
        let mut positions: Vec<_> = self.by_message.keys().copied().collect();
        positions.sort_unstable();
        positions
    }
}
