//! Deduplication: the keys that make a published message a duplicate.
//!
//! Each key is also an entry in the queue's key sub-log, so it is journalled with its message and is
//! recovered after a restart without reading any message.

mod key;
mod key_window;
mod queued_keys;

use std::cell::RefCell;

pub(super) use self::key::DedupKey;
use self::key_window::KeyWindow;
use self::queued_keys::QueuedKeys;
use crate::model::EnvelopeArena;
use crate::queue::settings::{Deduplication, QueueSettings};
use crate::store::{Durability, Entry, Log, Position, SubLogId};
use crate::threads::Timestamp;

/// The maintenance task removes expired keys this long after the oldest expires, so that it removes
/// them in batches. Lookups are exact regardless.
const EXPIRY_SLACK_MILLIS: u64 = 1000;

thread_local! {
    /// Holds key entries until the log has copied them. An arena per queue would retain a buffer per queue.
    static KEY_ARENA: RefCell<EnvelopeArena> = RefCell::default();
}

#[derive(Default)]
pub(super) struct DedupIndex {
    /// The keys of [`Deduplication::Window`].
    window: KeyWindow,
    /// The keys of [`Deduplication::WhileQueued`].
    queued: QueuedKeys,
}

impl DedupIndex {
    pub fn len(&self) -> usize {
        self.window.len() + self.queued.len()
    }

    pub fn contains(&self, key: DedupKey) -> bool {
        self.window.contains(key) || self.queued.contains(key)
    }

    /// When the maintenance task should next call [`Self::expire_keys`].
    #[inline]
    pub fn next_expiry(&self, settings: &QueueSettings) -> Timestamp {
        self.window.oldest_time().map_or(Timestamp::NEVER, |inserted_at| {
            inserted_at.after(settings.deduplication_window().unwrap_or(0)).plus(EXPIRY_SLACK_MILLIS)
        })
    }

    /// Records `key` for `message`, which is at `message_position`. Returns the entry that it appended
    /// to `log`, or `None` if a queued message already has the key.
    pub fn insert(
        &mut self,
        key: DedupKey,
        message_position: Position,
        message: &Entry,
        log: &mut Log,
        settings: &QueueSettings,
    ) -> Option<(Position, Entry)> {
        if settings.deduplication != Some(Deduplication::WhileQueued) {
            let key_entry = Self::create_key_entry(key.as_bytes(), message);
            let position = log.push(SubLogId::DEDUP_KEYS, &key_entry);
            self.window.insert(position, &key_entry);
            return Some((position, key_entry));
        }
        let key = key.with_persistence_of(&message.envelope);
        if self.queued.contains(key) {
            return None;
        }
        let key_entry =
            Self::create_key_entry(&QueuedKeys::encode_entry_body(key, message_position), message);
        let position = log.push(SubLogId::DEDUP_KEYS, &key_entry);
        self.queued.insert(key, message_position, position);
        Some((position, key_entry))
    }

    /// Indexes `key_entry` after a restart, or settles it in `log` if it is obsolete.
    pub fn restore_key(
        &mut self,
        position: Position,
        key_entry: &Entry,
        log: &mut Log,
        settings: &QueueSettings,
    ) {
        match QueuedKeys::decode_entry_body(key_entry.envelope.body()) {
            None => self.window.insert(position, key_entry),
            Some((key, message_position))
                if settings.deduplication == Some(Deduplication::WhileQueued)
                    && log.is_live(message_position) =>
            {
                self.queued.insert(key, message_position, position);
            }
            Some(_) => log.settle(position.to_range(), Durability::Durable),
        }
    }

    /// Removes the keys that have left the deduplication window at `now`.
    #[inline]
    pub fn expire_keys(&mut self, log: &mut Log, settings: &QueueSettings, now: Timestamp) {
        if self.window.len() > 0 {
            let expired = self.window.expire(settings.deduplication_window().unwrap_or(0), now);
            log.settle(expired, Durability::Durable);
        }
    }

    /// Releases the key that the message at `message_position` has while it is queued, if any.
    #[inline]
    pub fn release_key(&mut self, message_position: Position, log: &mut Log) {
        if self.queued.len() > 0
            && let Some((key, key_position)) = self.queued.remove(message_position)
        {
            log.settle(key_position.to_range(), Durability::durable_if(key.is_persistent()));
        }
    }

    /// Releases the keys of all queued messages.
    pub fn release_all_keys(&mut self, log: &mut Log) {
        for position in self.queued.list_messages() {
            self.release_key(position, log);
        }
    }

    /// Releases the keys of the messages that are no longer in `log`.
    pub fn release_orphaned_keys(&mut self, log: &mut Log) {
        for position in self.queued.list_messages() {
            if !log.is_live(position) {
                self.release_key(position, log);
            }
        }
    }

    /// The log entry that records a key. It is persistent if `message` is.
    fn create_key_entry(body: &[u8], message: &Entry) -> Entry {
        let is_persistent = message.envelope.is_persistent();
        KEY_ARENA
            .with_borrow_mut(|arena| Entry::for_key(arena, body, message.enqueued_at, is_persistent))
            .expect("the constant parts are valid")
    }
}
