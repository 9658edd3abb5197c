//! A log entry, and the identifiers that address it.

use std::fmt;
use std::ops::Range;

use crate::model::{Envelope, EnvelopeArena, Result};
use crate::threads::Timestamp;

/// Identifies a queue's files and journal records. A durable queue's id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub u64);

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies one of a queue's entry sequences. Higher priorities sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubLogId(u16);

impl SubLogId {
    /// Delayed messages. When its delay elapses, each moves to the end of its priority's sub-log.
    pub const DELAYED: Self = Self(256);
    /// A deduplicating queue's keys, each stored as the body of an entry.
    pub const DEDUP_KEYS: Self = Self(257);
    /// The last error text of each message that failed, after that message's position in an entry's body.
    pub const ERROR_TEXTS: Self = Self(258);
    /// A stream's messages. Each position equals its message's offset.
    pub const STREAM: Self = Self(0);
    /// The offsets of a stream's named consumers, each stored as a key is.
    pub const STORED_OFFSETS: Self = Self::DEDUP_KEYS;
    /// The highest valid id.
    pub const MAX: Self = Self::ERROR_TEXTS;

    pub fn for_priority(priority: u8) -> Self {
        Self((u8::MAX - priority).into())
    }

    /// Whether its entries are delivered to consumers.
    pub fn is_priority(self) -> bool {
        self < Self::DELAYED
    }

    /// Whether its entries are messages, not data about them.
    pub fn has_messages(self) -> bool {
        self <= Self::DELAYED
    }

    pub fn start(self) -> Position {
        Position(u64::from(self.0) << Position::SEQUENCE_BITS)
    }
}

/// An entry's sub-log and its sequence number in it. Positions sort in delivery order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position(pub u64);

impl Position {
    const SEQUENCE_BITS: u32 = 54;

    pub fn sub_log(self) -> SubLogId {
        SubLogId((self.0 >> Self::SEQUENCE_BITS) as u16)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Returns the range that contains only this position.
    pub fn to_range(self) -> Range<Self> {
        self..self.next()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub envelope: Envelope,
    pub enqueued_at: Timestamp,
}

impl Entry {
    /// Returns an entry of the `DEDUP_KEYS` sub-log, allocated in `arena`.
    pub fn for_key(
        arena: &mut EnvelopeArena,
        key: &[u8],
        inserted_at: Timestamp,
        is_persistent: bool,
    ) -> Result<Self> {
        let empty_route = [0, 0];
        let delivery_mode = [0x10, 0, 1 + u8::from(is_persistent)];
        Ok(Self { envelope: arena.join_parts(&empty_route, &delivery_mode, key)?, enqueued_at: inserted_at })
    }

    /// Returns an entry of the `ERROR_TEXTS` sub-log, for the message at `message`.
    pub(super) fn for_error_text(message: Position, text: &str, now: Timestamp, is_persistent: bool) -> Self {
        let body = [&message.0.to_be_bytes(), text.as_bytes()].concat();
        Self::for_key(&mut EnvelopeArena::default(), &body, now, is_persistent)
            .expect("the constant parts are valid")
    }

    /// The text in an entry of the `ERROR_TEXTS` sub-log.
    pub fn error_text(&self) -> &[u8] {
        self.envelope.body().get(size_of::<Position>()..).unwrap_or_default()
    }

    /// Returns the `deadline` field of its index entry in a segment. An error text has no deadline, and stores its
    /// message's position there, so that startup reads no text.
    #[inline]
    pub(super) fn encode_deadline_field(&self, sub_log: SubLogId) -> Timestamp {
        if sub_log != SubLogId::ERROR_TEXTS {
            return self.deadline(sub_log);
        }
        let position = self.envelope.body().first_chunk();
        position.map_or(Timestamp::NEVER, |bytes| Timestamp(u64::from_be_bytes(*bytes)))
    }

    /// Returns when the delay elapses if `sub_log` is `DELAYED`, and otherwise when the per-message TTL does.
    #[inline]
    pub fn deadline(&self, sub_log: SubLogId) -> Timestamp {
        let millis = if sub_log == SubLogId::DELAYED {
            self.envelope.delay_millis()
        } else {
            self.envelope.ttl_millis()
        };
        millis.map_or(Timestamp::NEVER, |millis| self.enqueued_at.after(millis))
    }
}
