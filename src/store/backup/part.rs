//! The parts in which a backup is written to a directory or an archive, or sent to another node.

use prost::{Message, Oneof};

use crate::store::catalog::CatalogImage;
use crate::store::manifest::Manifest;
use crate::threads::{ClockReading, Timestamp};

#[derive(Message)]
pub(crate) struct BackupPart {
    #[prost(oneof = "PartKind", tags = "1, 2, 3, 4")]
    pub(super) kind: Option<PartKind>,
}

#[derive(Oneof)]
pub(super) enum PartKind {
    #[prost(message, tag = 1)]
    Catalog(CatalogImage),
    #[prost(message, tag = 2)]
    Chunk(FileChunk),
    /// The last part.
    #[prost(message, tag = 3)]
    Manifest(Manifest),
    /// Not sent to another node, which adopts the leader's time anyway.
    #[prost(message, tag = 4)]
    Clock(SavedClock),
}

#[derive(Message)]
pub(super) struct SavedClock {
    #[prost(uint64, tag = 1)]
    time: u64,
    #[prost(sint64, tag = 2)]
    offset_millis: i64,
}

/// The chunks of a file are consecutive parts. Every file has at least one.
#[derive(Message)]
pub(super) struct FileChunk {
    /// The queue of a segment, or `None` for a journal file.
    #[prost(uint64, optional, tag = 1)]
    pub queue_id: Option<u64>,
    #[prost(uint64, tag = 2)]
    pub file_number: u64,
    #[prost(uint64, tag = 3)]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = 4)]
    pub bytes: bytes::Bytes,
}

impl BackupPart {
    pub(super) fn from_clock(ClockReading { time, offset_millis }: ClockReading) -> Self {
        Self { kind: Some(PartKind::Clock(SavedClock { time: time.0, offset_millis })) }
    }

    #[cfg(feature = "cli")]
    pub(super) fn is_last(&self) -> bool {
        matches!(self.kind, Some(PartKind::Manifest(_)))
    }
}

impl SavedClock {
    pub fn to_reading(&self) -> ClockReading {
        ClockReading { time: Timestamp(self.time), offset_millis: self.offset_millis }
    }
}
