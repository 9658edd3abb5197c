//! A backup as one sequence of bytes, which needs no seeking to write or to read.
//!
//! ```text
//! archive  "HUTCHMQB" | format u32 | record ...
//! record   crc u32 | part bytes u64 | crc u32 | part
//! ```
//!
//! A record's index is the salt of its checksums, so a lost or repeated record fails verification.

use bytes::{BufMut, BytesMut};
use prost::Message;

use super::part::BackupPart;
use crate::store::checksum::{CHECKSUM_BYTES, write_checksum};

pub(super) const MAGIC: &[u8; 8] = b"HUTCHMQB";
/// The format of the data directory that the parts describe.
pub(super) const FORMAT_VERSION: u32 = 2;
pub(super) const RECORD_HEADER_BYTES: usize = CHECKSUM_BYTES + size_of::<u64>();

pub(super) struct ArchiveEncoder {
    /// The encoded bytes that the caller has not taken yet.
    pub output: BytesMut,
    record_index: u32,
}

impl ArchiveEncoder {
    pub fn new() -> Self {
        let mut output = BytesMut::from(&MAGIC[..]);
        output.put_u32(FORMAT_VERSION);
        Self { output, record_index: 0 }
    }

    pub fn append_part(&mut self, part: &BackupPart) {
        let part_bytes = part.encoded_len();
        let start = self.output.len();
        self.output.reserve(RECORD_HEADER_BYTES + CHECKSUM_BYTES + part_bytes);
        self.output.put_bytes(0, CHECKSUM_BYTES);
        self.output.put_u64(part_bytes as u64);
        self.output.put_bytes(0, CHECKSUM_BYTES);
        part.encode(&mut self.output).expect("a BytesMut grows to fit the encoding");
        let (header, body) = self.output[start..].split_at_mut(RECORD_HEADER_BYTES);
        write_checksum(self.record_index, header);
        write_checksum(self.record_index, body);
        self.record_index = self.record_index.wrapping_add(1);
    }
}
