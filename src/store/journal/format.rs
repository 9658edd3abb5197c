//! The journal's frames and entries. A frame is one write and one fsync. It starts on a block boundary, so
//! writing it cannot tear an earlier one.
//!
//! ```text
//! frame  crc u32 | entries' crc u32 | file u64 | number u64 | entries' bytes u64
//!        | first commit u64 | committed u64 | ends file u8 | entry ... | padding
//! entry  term u64 | records' bytes u64 | metadata bytes u32 | records | metadata
//! ```
//!
//! In format 1, a frame has only the first line of that header, followed by the records of one commit.

use std::path::PathBuf;

use byteorder::{BigEndian, ByteOrder, ReadBytesExt};
use bytes::Bytes;

use super::position::CommitNumber;
use super::records::split_off_bytes;
use crate::store::checksum::{verify_checksum, write_checksum};
use crate::store::dir::{DataDir, DataFormat};
use crate::store::error::{IoContext, RecordError, Result};

pub(in crate::store) const BLOCK_BYTES: usize = 4096;
pub(in crate::store) const FRAME_HEADER_BYTES: usize = 49;
const FORMAT_1_HEADER_BYTES: usize = 32;
const ENTRY_HEADER_BYTES: usize = 20;
/// The offset of the first entry's records in a frame.
pub(super) const RECORDS_OFFSET: usize = FRAME_HEADER_BYTES + ENTRY_HEADER_BYTES;

/// The records of one commit, which are replayed completely or not at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct JournalEntry {
    pub commit: CommitNumber,
    /// The Raft term in which it was proposed. A standalone broker repeats the previous entry's.
    pub term: u64,
    pub records: Bytes,
    /// Opaque to the store, and empty unless a cluster wrote the entry.
    pub metadata: Bytes,
}

#[derive(Clone, Copy)]
pub(in crate::store) struct FrameHeader {
    pub entries_crc: u32,
    pub file: u64,
    pub number: u64,
    pub entries_bytes: u64,
    /// Earlier frames' entries with this number or a higher one are superseded.
    pub first_commit: CommitNumber,
    /// No later frame supersedes the entries up to this one.
    pub committed: CommitNumber,
    /// Whether the next frame is at the start of the next file.
    pub ends_file: bool,
}

impl FrameHeader {
    pub fn get_size(format: DataFormat) -> usize {
        match format {
            DataFormat::V1 => FORMAT_1_HEADER_BYTES,
            DataFormat::V2 => FRAME_HEADER_BYTES,
        }
    }

    /// Decodes the header at the start of `bytes`, if its checksum is valid.
    pub fn decode(format: DataFormat, salt: u32, bytes: &[u8]) -> Option<Self> {
        let header = bytes.get(..Self::get_size(format))?;
        verify_checksum(salt, header)?;
        let read_u64 = |offset: usize| BigEndian::read_u64(&header[offset..]);
        let number = read_u64(16);
        let (first_commit, committed, ends_file) = match format {
            DataFormat::V1 => (number, number, false),
            DataFormat::V2 => (read_u64(32), read_u64(40), header[48] != 0),
        };
        Some(Self {
            entries_crc: BigEndian::read_u32(&header[4..8]),
            file: read_u64(8),
            number,
            entries_bytes: read_u64(24),
            first_commit: CommitNumber(first_commit),
            committed: CommitNumber(committed),
            ends_file,
        })
    }

    pub fn encode(&self, salt: u32) -> [u8; FRAME_HEADER_BYTES] {
        let mut header = [0; FRAME_HEADER_BYTES];
        BigEndian::write_u32(&mut header[4..8], self.entries_crc);
        let fields = [self.file, self.number, self.entries_bytes, self.first_commit.0, self.committed.0];
        BigEndian::write_u64_into(&fields, &mut header[8..48]);
        header[48] = self.ends_file.into();
        write_checksum(salt, &mut header);
        header
    }

    /// The frame's size in the file. `None` on overflow.
    pub fn padded_bytes(&self, format: DataFormat) -> Option<u64> {
        let header_bytes = Self::get_size(format) as u64;
        self.entries_bytes.checked_add(header_bytes)?.checked_next_multiple_of(BLOCK_BYTES as u64)
    }
}

pub(in crate::store) fn encode_entry_header(
    term: u64,
    records_bytes: usize,
    metadata_bytes: usize,
) -> [u8; ENTRY_HEADER_BYTES] {
    let mut header = [0; ENTRY_HEADER_BYTES];
    BigEndian::write_u64_into(&[term, records_bytes as u64], &mut header[..16]);
    BigEndian::write_u32(&mut header[16..], metadata_bytes as u32);
    header
}

/// Splits the `bytes` after a frame's header into its entries.
pub(super) fn decode_entries(
    format: DataFormat,
    first_commit: CommitNumber,
    bytes: &Bytes,
) -> Result<Vec<JournalEntry>, RecordError> {
    if format == DataFormat::V1 {
        return Ok(vec![JournalEntry { commit: first_commit, records: bytes.clone(), ..Default::default() }]);
    }
    let mut input = &bytes[..];
    let mut entries = Vec::new();
    let mut commit = first_commit;
    while !input.is_empty() {
        let term = input.read_u64::<BigEndian>()?;
        let records_bytes = input.read_u64::<BigEndian>()? as usize;
        let metadata_bytes = input.read_u32::<BigEndian>()? as usize;
        let records = bytes.slice_ref(split_off_bytes(&mut input, records_bytes)?);
        let metadata = bytes.slice_ref(split_off_bytes(&mut input, metadata_bytes)?);
        entries.push(JournalEntry { commit, term, records, metadata });
        commit = commit.next();
    }
    Ok(entries)
}

/// Format 1 alternates between two files.
pub(in crate::store) fn get_file_path(dir: &DataDir, format: DataFormat, file: u64) -> PathBuf {
    dir.journal_dir().join(match format {
        DataFormat::V1 => format!("{}.wal", file % 2),
        DataFormat::V2 => format!("{file:08}.wal"),
    })
}

/// Returns the numbers of the existing files of `format`, in ascending order.
pub(in crate::store) fn list_file_numbers(dir: &DataDir, format: DataFormat) -> Result<Vec<u64>> {
    let parse_number = |path: &PathBuf| {
        let number = path.file_stem()?.to_str()?.parse().ok()?;
        (*path == get_file_path(dir, format, number)).then_some(number)
    };
    let mut numbers = Vec::from_iter(dir.list_if_exists(&dir.journal_dir())?.iter().filter_map(parse_number));
    numbers.sort_unstable();
    Ok(numbers)
}

/// Removes the journal files of `format`, except the one numbered `retained_file`.
pub(in crate::store) fn remove_journal_files(
    dir: &DataDir,
    format: DataFormat,
    retained_file: Option<u64>,
) -> Result<()> {
    for file in list_file_numbers(dir, format)?.into_iter().filter(|file| Some(*file) != retained_file) {
        let path = get_file_path(dir, format, file);
        dir.disk.remove_file(&path).with_context("remove", &path)?;
    }
    Ok(())
}
