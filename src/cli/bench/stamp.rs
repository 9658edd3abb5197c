//! The header at the start of each benchmark message's body.

use byteorder::{ByteOrder, LittleEndian};

pub const STAMP_BYTES: usize = 16;
const SEQUENCE_BITS: u32 = 40;

/// Identifies a message by its producer and sequence number, and records when it was sent.
#[derive(Clone, Copy)]
pub struct Stamp {
    id: u64,
    sent_nanos: u64,
}

impl Stamp {
    /// Sequence numbers start at 1.
    pub fn new(producer: u32, sequence: u64, sent_nanos: u64) -> Self {
        Self { id: u64::from(producer) << SEQUENCE_BITS | sequence, sent_nanos }
    }

    #[inline]
    pub fn read(bytes: [u8; STAMP_BYTES]) -> Self {
        Self { sent_nanos: LittleEndian::read_u64(&bytes[..8]), id: LittleEndian::read_u64(&bytes[8..]) }
    }

    #[inline]
    pub fn write(self, body: &mut [u8]) {
        LittleEndian::write_u64_into(&[self.sent_nanos, self.id], &mut body[..STAMP_BYTES]);
    }

    /// Unique within a run, and increasing for each producer.
    #[inline]
    pub fn id(self) -> u64 {
        self.id
    }

    #[inline]
    pub fn producer(self) -> usize {
        (self.id >> SEQUENCE_BITS) as usize
    }

    #[inline]
    pub fn sent_nanos(self) -> u64 {
        self.sent_nanos
    }
}

/// Returns the checksum multiplier of `queue`, so that a delivery from the wrong queue changes the checksum.
pub fn get_queue_weight(queue: u32) -> u64 {
    2 * u64::from(queue) + 1
}
