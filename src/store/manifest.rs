//! The manifest: the valid segments, their live entries, and where replay starts.
//!
//! The file is a CRC-32 followed by a protobuf [`Manifest`]. It is always replaced atomically.

use prost::Message;

use super::checksum::{CHECKSUM_BYTES, verify_checksum, write_checksum};
use super::dir::DataDir;
use super::error::{Corruption, IoContext, Result, StoreError};

const CHECKSUM_SALT: u32 = u32::from_be_bytes(*b"HMQM");

#[derive(Clone, Message)]
pub(super) struct Manifest {
    /// The journal's salt. The catalog stores it too, which detects files from different data directories.
    #[prost(fixed32, tag = 1)]
    pub salt: u32,
    /// Replay starts at `offset` in this journal file, where the frame numbered `frame` is. It skips the
    /// commits before `first_commit`.
    #[prost(uint64, tag = 2)]
    pub file: u64,
    #[prost(uint64, tag = 7)]
    pub offset: u64,
    #[prost(uint64, tag = 8)]
    pub frame: u64,
    #[prost(uint64, tag = 3)]
    pub first_commit: u64,
    /// The term of the last entry before that frame.
    #[prost(uint64, tag = 9)]
    pub previous_term: u64,
    /// The catalog includes this commit, and no later one before `first_commit` has edits.
    #[prost(uint64, tag = 10)]
    pub catalog_commit: u64,
    /// Every commit with a lower number was committed and fsynced when the manifest was written. No
    /// other one is reflected in `queues`.
    #[prost(uint64, tag = 4)]
    pub synced_commits: u64,
    #[prost(bool, tag = 5)]
    pub is_clean_shutdown: bool,
    #[prost(message, repeated, tag = 6)]
    pub queues: Vec<ManifestQueue>,
}

#[derive(Clone, Message)]
pub(super) struct ManifestQueue {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(message, repeated, tag = 2)]
    pub segments: Vec<ManifestSegment>,
    #[prost(message, repeated, tag = 3)]
    pub redeliveries: Vec<ManifestRedelivery>,
    /// For each sub-log, the first position that was never delivered.
    #[prost(uint64, repeated, tag = 4)]
    pub delivered_watermarks: Vec<u64>,
    /// For each sub-log, the first position that was never used.
    #[prost(uint64, repeated, tag = 5)]
    pub ends: Vec<u64>,
    #[prost(message, repeated, tag = 6)]
    pub dead_letters: Vec<ManifestDeadLetter>,
}

#[derive(Clone, Message)]
pub(super) struct ManifestSegment {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    #[prost(fixed32, tag = 2)]
    pub salt: u32,
    #[prost(uint64, tag = 3)]
    pub first: u64,
    #[prost(uint64, tag = 4)]
    pub end: u64,
    #[prost(uint64, tag = 5)]
    pub file_bytes: u64,
    #[prost(uint64, tag = 6)]
    pub record_count: u64,
    #[prost(uint64, tag = 7)]
    pub body_bytes: u64,
    #[prost(bool, tag = 8)]
    pub has_deadlines: bool,
    /// The unsettled persistent entries, in Roaring's portable format.
    #[prost(bytes = "vec", tag = 9)]
    pub live: Vec<u8>,
    /// The latest enqueue time of its records.
    #[prost(uint64, tag = 10)]
    pub last_enqueued_at: u64,
}

#[derive(Clone, Message)]
pub(super) struct ManifestRedelivery {
    #[prost(uint64, tag = 1)]
    pub position: u64,
    #[prost(uint32, tag = 2)]
    pub count: u32,
    #[prost(uint64, tag = 3)]
    pub retry_at: u64,
}

#[derive(Clone, Message)]
pub(super) struct ManifestDeadLetter {
    #[prost(uint64, tag = 1)]
    pub position: u64,
    #[prost(uint32, tag = 2)]
    pub count: u32,
    #[prost(uint64, tag = 3)]
    pub sequence: u64,
    #[prost(uint64, tag = 4)]
    pub reason: u64,
}

impl Manifest {
    pub fn read(dir: &DataDir) -> Result<Self> {
        let path = dir.manifest_path();
        let file = dir.disk.open(&path).with_read_context(&path)?;
        let mut bytes = vec![0; file.size().with_read_context(&path)? as usize];
        file.read_range(&path, &mut bytes, 0)?;
        let payload = verify_checksum(CHECKSUM_SALT, &bytes).ok_or_else(|| {
            StoreError::corrupt(&path, Corruption::FileChecksum { file_bytes: bytes.len() })
        })?;
        Self::decode(payload)
            .map_err(|source| StoreError::corrupt(&path, Corruption::ManifestEncoding(source)))
    }

    pub fn read_file_size(dir: &DataDir) -> Result<u64> {
        let path = dir.manifest_path();
        dir.disk.open(&path).and_then(|file| file.size()).with_read_context(&path)
    }

    /// Replaces the manifest atomically. Blocks until it is fsynced.
    pub fn write(&self, dir: &DataDir) -> Result<()> {
        let mut bytes = vec![0; CHECKSUM_BYTES];
        self.encode(&mut bytes).expect("a Vec grows to fit the encoding");
        write_checksum(CHECKSUM_SALT, &mut bytes);
        dir.replace_file(&dir.manifest_path(), &bytes)
    }
}
