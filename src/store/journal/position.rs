//! Commit numbers, and locations in the journal.

use crate::store::dir::DataFormat;
use crate::store::manifest::Manifest;

/// The index of a journal entry. It starts at 1, so the default value is always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CommitNumber(pub u64);

impl CommitNumber {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// A boundary between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::store) struct JournalPosition {
    /// The file, the byte offset in it, and the number of the frame that follows.
    pub file: u64,
    pub offset: u64,
    pub frame: u64,
    /// One more than the last entry before this position. Every entry from this number on that is not
    /// superseded is after this position.
    pub commit: CommitNumber,
    pub previous_term: u64,
    /// The size of the preceding frames, since an arbitrary origin. It is not stored.
    pub total_bytes: u64,
}

impl JournalPosition {
    /// The start of a journal without entries, in `file`.
    pub fn first_in_file(file: u64) -> Self {
        Self { file, frame: 1, commit: CommitNumber(1), ..Self::default() }
    }

    /// Returns where `manifest` starts replay.
    pub fn from_manifest(manifest: &Manifest, format: DataFormat) -> Self {
        Self {
            file: manifest.file,
            offset: manifest.offset,
            frame: if format == DataFormat::V1 { manifest.first_commit } else { manifest.frame },
            commit: CommitNumber(manifest.first_commit),
            previous_term: manifest.previous_term,
            total_bytes: 0,
        }
    }

    /// Returns a manifest without queues that starts replay here.
    pub fn to_manifest(self, salt: u32) -> Manifest {
        Manifest {
            salt,
            file: self.file,
            offset: self.offset,
            frame: self.frame,
            first_commit: self.commit.0,
            previous_term: self.previous_term,
            ..Manifest::default()
        }
    }

    /// Returns the position after a frame of `frame_bytes` whose last entry has `last_commit` and `last_term`.
    pub(super) fn advance(self, frame_bytes: u64, last_commit: CommitNumber, last_term: u64) -> Self {
        Self {
            offset: self.offset + frame_bytes,
            frame: self.frame.saturating_add(1),
            commit: last_commit.next(),
            previous_term: last_term,
            total_bytes: self.total_bytes + frame_bytes,
            ..self
        }
    }

    /// Returns the start of the next file.
    pub fn rotate(self) -> Self {
        Self { file: self.file.saturating_add(1), offset: 0, ..self }
    }
}
