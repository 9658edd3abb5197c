//! Finds the valid records in a corrupt segment file.

use byteorder::{BigEndian, ByteOrder};
use bytes::Bytes;

use super::format::{
    FILE_HEADER_BYTES, MAGIC, RECORD_HEADER_BYTES, RecordHeader, decode_index, decode_record, slice_index,
};
use crate::model::Envelope;
use crate::store::checksum::derive_salt;
use crate::store::entry::{Entry, Position, SubLogId};

/// An upper bound for a plausible `enqueued_at`: about 8,000 years after 1970.
const MAX_TIMESTAMP_MILLIS: u64 = 1 << 48;

#[derive(Default)]
pub(in crate::store) struct Salvage {
    pub entries: Vec<(Position, Entry)>,
    /// The bytes that belong to no valid index or record, or are missing from the end of a run.
    pub corrupt_bytes: u64,
}

impl Salvage {
    /// If `salt` is `None`, tries the salt in the file header, and then the one derived from the first index.
    pub fn scan(file: &Bytes, salt: Option<u32>) -> Self {
        if let Some(salt) = salt {
            return Self::scan_with_salt(file, salt);
        }
        let Some(header_salt) = file.get(MAGIC.len()..FILE_HEADER_BYTES).map(BigEndian::read_u32) else {
            return Self::default();
        };
        let salvage = Self::scan_with_salt(file, header_salt);
        if salvage.entries.is_empty()
            && let Some(derived_salt) = slice_index(&file[FILE_HEADER_BYTES..]).and_then(derive_salt)
        {
            let second_attempt = Self::scan_with_salt(file, derived_salt);
            if !second_attempt.entries.is_empty() {
                return second_attempt;
            }
        }
        salvage
    }

    fn scan_with_salt(file: &Bytes, salt: u32) -> Self {
        let mut salvage = Self::default();
        let mut offset = FILE_HEADER_BYTES;
        while offset < file.len() {
            if let Some(index) = decode_index(salt, &file[offset..], offset as u64..u64::MAX) {
                for record in index {
                    let span = record.offset as usize..record.end_offset() as usize;
                    offset = span.end;
                    match (offset <= file.len()).then(|| decode_record(salt, file.slice(span))).flatten() {
                        Some(entry) => salvage.entries.push(entry),
                        None => salvage.corrupt_bytes += u64::from(record.record_bytes),
                    }
                }
            } else if let Some(bytes) = find_record_candidate(file, offset)
                && let Some(entry) = decode_record(salt, bytes.clone())
            {
                salvage.entries.push(entry);
                offset += bytes.len();
            } else {
                salvage.corrupt_bytes += 1;
                offset += 1;
            }
        }
        salvage
    }
}

/// Returns the bytes at `offset` if they are a plausible record. This avoids a checksum at most offsets.
fn find_record_candidate(file: &Bytes, offset: usize) -> Option<Bytes> {
    let header = RecordHeader::decode(&file[offset..])?;
    let end = offset + RECORD_HEADER_BYTES + header.envelope_bytes;
    let is_plausible = (1..MAX_TIMESTAMP_MILLIS).contains(&header.enqueued_at.0)
        && header.position.sub_log() <= SubLogId::MAX
        && end <= file.len()
        && Envelope::parse(file.slice(offset + RECORD_HEADER_BYTES..end)).is_ok();
    is_plausible.then(|| file.slice(offset..end))
}
