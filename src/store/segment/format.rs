//! The binary format of a segment file.
//!
//! ```text
//! file    "HUTCHMQD" | salt u32 | run ...
//! run     crc u32 | count u32 | count × index entry | count × record
//! index   position u64 | record bytes u32 | body bytes u32 | deadline u64
//! record  crc u32 | envelope bytes u32 | position u64 | persistent u1 | enqueued at u63 | envelope
//! ```
//!
//! A run's index lets startup and random reads skip the bodies. Each record is also self-describing,
//! so that it can be salvaged when its index is corrupt.

use std::ops::Range;

use byteorder::{BigEndian, ByteOrder};
use bytes::{Buf, Bytes};

use crate::model::Envelope;
use crate::store::checksum::{verify_checksum, write_checksum};
use crate::store::entry::{Entry, Position};
use crate::threads::Timestamp;

pub(super) const MAGIC: &[u8] = b"HUTCHMQD";
pub(super) const FILE_HEADER_BYTES: usize = 12;
pub(super) const RECORD_HEADER_BYTES: usize = 24;
pub(super) const RUN_HEADER_BYTES: usize = 8;
pub(super) const INDEX_ENTRY_BYTES: usize = 24;
pub(super) const MAX_RUN_RECORDS: usize = 128;
/// Set in the `enqueued at` field of a persistent record. A quorum queue's messages are persistent
/// whatever their `delivery_mode`.
const PERSISTENT_BIT: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub(in crate::store) struct IndexEntry {
    pub position: Position,
    pub body_bytes: u32,
    pub deadline: Timestamp,
    /// The record's offset in the file. It is not stored, but summed from `record_bytes`.
    pub offset: u64,
    pub record_bytes: u32,
}

impl IndexEntry {
    pub fn end_offset(&self) -> u64 {
        self.offset + u64::from(self.record_bytes)
    }
}

pub(super) struct RecordHeader {
    pub envelope_bytes: usize,
    pub position: Position,
    pub is_persistent: bool,
    pub enqueued_at: Timestamp,
}

impl RecordHeader {
    /// Decodes the header at the start of `bytes`, without verifying the record's checksum.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let header = bytes.first_chunk::<RECORD_HEADER_BYTES>()?;
        let flag_and_time = BigEndian::read_u64(&header[16..24]);
        Some(Self {
            envelope_bytes: BigEndian::read_u32(&header[4..8]) as usize,
            position: Position(BigEndian::read_u64(&header[8..16])),
            is_persistent: flag_and_time & PERSISTENT_BIT != 0,
            enqueued_at: Timestamp(flag_and_time & !PERSISTENT_BIT),
        })
    }
}

pub(super) fn encode_file_header(salt: u32) -> [u8; FILE_HEADER_BYTES] {
    let mut header = [0; FILE_HEADER_BYTES];
    header[..MAGIC.len()].copy_from_slice(MAGIC);
    BigEndian::write_u32(&mut header[MAGIC.len()..], salt);
    header
}

/// Appends the index and the records of `run`, which has at most `MAX_RUN_RECORDS` entries.
pub(super) fn encode_run(salt: u32, run: &[(Position, Entry)], output: &mut Vec<u8>) {
    let run_start = output.len();
    let mut run_header = [0; RUN_HEADER_BYTES];
    BigEndian::write_u32(&mut run_header[4..8], run.len() as u32);
    output.extend_from_slice(&run_header);
    for (position, entry) in run {
        let record_bytes = RECORD_HEADER_BYTES + entry.envelope.as_bytes().len();
        let mut index_entry = [0; INDEX_ENTRY_BYTES];
        BigEndian::write_u64(&mut index_entry[0..8], position.0);
        BigEndian::write_u32(&mut index_entry[8..12], record_bytes as u32);
        BigEndian::write_u32(&mut index_entry[12..16], entry.envelope.body().len() as u32);
        BigEndian::write_u64(&mut index_entry[16..24], entry.encode_deadline_field(position.sub_log()).0);
        output.extend_from_slice(&index_entry);
    }
    write_checksum(salt, &mut output[run_start..]);
    for (position, entry) in run {
        let record_start = output.len();
        let flag = if entry.envelope.is_persistent() { PERSISTENT_BIT } else { 0 };
        let mut header = [0; RECORD_HEADER_BYTES];
        BigEndian::write_u32(&mut header[4..8], entry.envelope.as_bytes().len() as u32);
        BigEndian::write_u64(&mut header[8..16], position.0);
        BigEndian::write_u64(&mut header[16..24], entry.enqueued_at.0 | flag);
        output.extend_from_slice(&header);
        output.extend_from_slice(entry.envelope.as_bytes());
        write_checksum(salt, &mut output[record_start..]);
    }
}

/// Returns the run header and index entries at the start of `bytes`, without verifying their checksum.
pub(super) fn slice_index(bytes: &[u8]) -> Option<&[u8]> {
    let record_count = BigEndian::read_u32(bytes.get(4..RUN_HEADER_BYTES)?) as usize;
    if record_count > MAX_RUN_RECORDS {
        return None;
    }
    bytes.get(..RUN_HEADER_BYTES + record_count * INDEX_ENTRY_BYTES)
}

/// Decodes the index at the start of `bytes`, if it is valid and not empty. Its run starts at the file
/// offset `extent.start`, and must end by `extent.end`.
pub(super) fn decode_index(salt: u32, bytes: &[u8], extent: Range<u64>) -> Option<Vec<IndexEntry>> {
    let encoded = slice_index(bytes)?;
    verify_checksum(salt, encoded)?;
    let mut index = Vec::with_capacity(encoded.len() / INDEX_ENTRY_BYTES);
    let mut offset = extent.start + encoded.len() as u64;
    for fields in encoded[RUN_HEADER_BYTES..].chunks_exact(INDEX_ENTRY_BYTES) {
        let entry = IndexEntry {
            position: Position(BigEndian::read_u64(&fields[0..8])),
            record_bytes: BigEndian::read_u32(&fields[8..12]),
            body_bytes: BigEndian::read_u32(&fields[12..16]),
            deadline: Timestamp(BigEndian::read_u64(&fields[16..24])),
            offset,
        };
        if entry.record_bytes as usize <= RECORD_HEADER_BYTES {
            return None;
        }
        offset = entry.end_offset();
        index.push(entry);
    }
    (!index.is_empty() && offset <= extent.end).then_some(index)
}

/// Returns the record at `position` among the consecutive records in `bytes`, without verifying any checksum.
pub(super) fn find_record(mut bytes: &[u8], position: Position) -> Option<&[u8]> {
    loop {
        let header = RecordHeader::decode(bytes)?;
        let record = bytes.split_off(..RECORD_HEADER_BYTES.checked_add(header.envelope_bytes)?)?;
        if header.position == position {
            return Some(record);
        }
    }
}

/// Decodes `bytes`, if they are exactly one valid record.
pub(super) fn decode_record(salt: u32, mut bytes: Bytes) -> Option<(Position, Entry)> {
    verify_checksum(salt, &bytes)?;
    let header = RecordHeader::decode(&bytes)?;
    bytes.advance(RECORD_HEADER_BYTES);
    if bytes.len() != header.envelope_bytes {
        return None;
    }
    let envelope = Envelope::parse(bytes).ok()?.persistent_if(header.is_persistent);
    Some((header.position, Entry { envelope, enqueued_at: header.enqueued_at }))
}
